"""Each ends with a clear message, no traceback of Davit's and no process: `davit` checks those."""

import json
import shutil
import signal
import socket
from pathlib import Path

import huggingface_hub
import psutil
import pytest

from testbed.api import MODEL
from testbed.programs import Census, Program, until
from testbed.replica import DAVIT, LAYOUTS, TOKEN, write_values
from tests.engine.helpers import davit

pytestmark = pytest.mark.engine
SIMULATED = {"DAVIT_REHEARSAL": "1", "RAY_AUTH_TOKEN": TOKEN}
GOOD = f"model: {{name: {MODEL}}}\npools: {{a: {{gpu: L4}}}}\n"


@pytest.mark.parametrize("command", ["serve", "rehearse"])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "values.yaml"),
        ("model: [", "line"),
        (GOOD + "paralelism: {}", "parallelism"),
        (GOOD + "port: [1]", "port"),
        (GOOD + "parallelism: {tensor: 3}", "3 GPUs"),
        (GOOD.replace(MODEL, "nobody/nothing"), "nobody/nothing"),
    ],
)
def test_bad_values_are_refused(tmp_path, command, text, said):
    if text:
        (tmp_path / "values.yaml").write_text(text)
    done = davit(command, "-f", tmp_path / "values.yaml", env=SIMULATED)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_every_port_in_use_is_named_at_once(tmp_path):
    values = write_values(tmp_path, LAYOUTS["DP 2"])
    ports = [socket.create_server(("", port)) for port in (8000, 9400, 6379)]
    done = davit("serve", "-f", values, env=SIMULATED)
    for each in ports:
        each.close()
    assert done.returncode == 2
    for said in ("port: 8000 is in use by", "statusPort: 9400", "ray.port: 6379"):
        assert said in done.stderr


@pytest.mark.parametrize(
    ("options", "env", "said"),
    [
        ([], {}, "shows 0 NVIDIA GPUs"),
        ([], {"DAVIT_REHEARSAL": "1"}, "RAY_AUTH_TOKEN: is not set"),
        (
            [],
            {"DAVIT_REHEARSAL": "1", "RAY_AUTH_TOKEN_PATH": "/no/such"},
            "/no/such cannot be read",
        ),
        (["--address", "192.0.2.1"], SIMULATED, "not an IP address of this host"),
        (["--join", "http://head/"], SIMULATED, "is not HOST or HOST:PORT"),
        (["--pool", "b"], SIMULATED, "there is no pool b"),
    ],
)
def test_a_host_that_cannot_serve_is_refused(tmp_path, options, env, said):
    bare = {"CUDA_VISIBLE_DEVICES": "", "RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": "", **env}
    done = davit("-f", write_values(tmp_path, LAYOUTS["DP 2"]), *options, env=bare)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_a_node_that_never_joins(tmp_path):
    values = write_values(tmp_path, LAYOUTS["DP 2"], {"startup": {"joinTimeoutSeconds": 2}})
    (tmp_path / "token").write_text(TOKEN + "\n")
    env = {"DAVIT_REHEARSAL": "1", "RAY_AUTH_TOKEN_PATH": str(tmp_path / "token")}
    done = davit("serve", "-f", values, env=env)
    assert done.returncode == 1
    assert "after 2 s there are 1 of 2 nodes, 1 of 2 GPUs" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("head", ["127.0.0.1", "no-such-head.invalid"])
def test_a_head_that_never_comes(tmp_path, head):
    values = write_values(tmp_path, LAYOUTS["DP 2"], {"startup": {"joinTimeoutSeconds": 1}})
    done = davit("serve", "-f", values, "--join", f"{head}:9999", env=SIMULATED)
    assert done.returncode == 1
    assert f"not admitted by {head}" in done.stderr


def test_vllms_own_parser_refuses_before_ray_starts(tmp_path):
    own = {"vllm": {"args": {"scheduling-policy": "random"}}}
    values = write_values(tmp_path, LAYOUTS["DP 2"], own)
    program = Program([*DAVIT, "serve", "-f", str(values)], SIMULATED, tmp_path / "log")
    names = set()

    def ended():
        names.update(each.info["name"] for each in psutil.process_iter(["name"]))
        return program.process.poll() is not None

    until(ended, "the refusal")
    assert program.process.returncode == 2
    assert "vllm.args: vLLM refuses them: argument --scheduling-policy" in program.output
    assert "gcs_server" not in names


def test_damaged_weights_end_at_once_with_the_cause_last(tmp_path):
    config = huggingface_hub.hf_hub_download(MODEL, "config.json")
    folder = shutil.copytree(config.removesuffix("config.json"), tmp_path / "model")
    with (folder / "model.safetensors").open("r+b") as weights:
        weights.truncate(1_000_000)
    done = davit("rehearse", "--once", "--set", f"model.name={folder}")
    assert done.returncode == 1
    theirs, ours = done.stderr.split("Failed:\n")
    assert "SafetensorError" in theirs
    assert "Restarting" not in theirs
    assert ours.startswith("- model.name: a file of weights is damaged")


def test_what_cannot_be_simulated_is_refused(tmp_path):
    config = json.loads(Path(huggingface_hub.hf_hub_download(MODEL, "config.json")).read_text())
    config["quantization_config"] = {"quant_method": "awq", "bits": 4, "group_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = davit("rehearse", "--set", f"model.name={tmp_path}")
    assert done.returncode == 2
    assert "cannot simulate quantized weights" in done.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_a_signal_during_the_start_leaves_nothing(tmp_path, number, status):
    census, values = Census(), write_values(tmp_path, LAYOUTS["DP 2"])
    program = Program([*DAVIT, "rehearse", "-f", str(values)], {}, tmp_path / "log")
    until(lambda: len(census.newcomers()) >= 7, "both nodes' children")
    assert program.stop(number) == status
    until(lambda: not census.newcomers(), "the children to end", 60)
    assert "Traceback" not in program.output
