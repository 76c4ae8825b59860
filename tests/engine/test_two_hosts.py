"""`serve` and `serve --join` in separate network namespaces, with data parallelism across them."""

import contextlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from testbed import api
from testbed.faults import FAULTS, suffer
from testbed.programs import Census
from testbed.replica import DAVIT, LAYOUTS, TOKEN, Replica, ranks, write_values
from tests.engine.helpers import client, davit, greedy_texts

pytestmark = pytest.mark.engine
SECRETS = {"VLLM_API_KEY": "the-key-of-this-test", "HF_TOKEN": "the-hub-token-of-this-test"}
KEY = SECRETS["VLLM_API_KEY"]


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    census = Census()
    args = {"dtype": "float32", "api-server-count": 2}
    own = {"vllm": {"args": args, "env": {"SET_IN_VALUES": "yes"}}}
    replica = Replica(write_values(tmp_path_factory.mktemp("two"), LAYOUTS["DP 2"], own), SECRETS)
    try:
        replica.start_joiner()
        replica.joiner.expect("Waiting for the head")
        replica.start_head()
        replica.await_ready()
        yield replica
    finally:
        replica.close()
    assert census.newcomers() == []


def test_each_host_runs_its_rank_and_both_answer(replica, reference):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(greedy_texts, [KEY] * 3)) == [[reference, reference]] * 3
    placed = {rank: address for rank, (address, _) in ranks(replica.head.output).items()}
    assert placed == {(0, 0, 0): replica.link.near, (1, 0, 0): replica.link.far}
    counters = re.findall(
        r"^vllm:generation_tokens_total\S+ (\S+)", api.get("/metrics", 8000)[1], re.M
    )
    assert [float(count) > 0 for count in counters] == [True, True]
    assert "ordinary way" not in replica.head.output + replica.joiner.output


def test_each_node_has_its_own_address_and_interface_and_the_values_variables(replica):
    env = replica.joiner.named("raylet").environ()
    names = ("VLLM_HOST_IP", "GLOO_SOCKET_IFNAME", "SET_IN_VALUES", "VLLM_NO_USAGE_STATS")
    assert [env[name] for name in names] == [replica.link.far, "far0", "yes", "1"]


def test_no_secret_is_in_a_command_line_or_a_log(replica):
    seen = [replica.head.output, replica.joiner.output]
    for program in replica.programs:
        for process in program.family():
            with contextlib.suppress(psutil.Error):
                seen += process.cmdline()
        raylet = " ".join(program.named("raylet").cmdline())
        folder = re.search(r"--log_dir=(\S+)", raylet)[1]
        logs = subprocess.check_output(["grep", "-rah", "", folder], text=True, errors="replace")
        assert "VLLM_ENGINE_READY_TIMEOUT_S" in logs  # a copied variable does show up there
        seen.append(logs)
    assert [secret for secret in (TOKEN, *SECRETS.values()) if secret in "\n".join(seen)] == []


@pytest.mark.parametrize("token", ["", "another-token"])
def test_ray_turns_away_a_client_without_the_token(replica, token):
    code = "print(len(ray._raylet.GcsClient(address=head).get_all_node_info(timeout=20)))"
    assert replica.in_ray(code).stdout.split() == ["2"]
    refused = replica.in_ray(code, token)
    assert refused.returncode != 0
    assert "auth" in refused.stderr.lower()


@pytest.mark.parametrize(
    ("options", "env", "key"),
    [
        ([], {"RAY_AUTH_TOKEN": "another-token"}, "RAY_AUTH_TOKEN: differs"),
        (["--set", "model.maxModelLen=512"], {}, "model: differs"),
        ([], {"DAVIT_PATCHES_OFF": "dp-dead-worker"}, "software: differs"),
    ],
)
def test_a_joiner_that_differs_is_refused(replica, options, env, key):
    where = ["--join", f"{replica.link.near}:9400", "--set", "statusPort=9401"]
    argv = [*replica.link.enter, *DAVIT, "serve", "-f", replica.values, *where, *options]
    done = subprocess.run(argv, env=os.environ | replica.env | env, capture_output=True, text=True)
    assert (done.returncode, key in done.stderr) == (2, True), done.stderr
    assert replica.is_ready()


def test_doctor_reaches_every_node(replica):
    done = davit("doctor", "--join", replica.link.near, env=replica.env)
    assert done.returncode == 0, done.stdout
    assert f"reached a node at {replica.link.far}" in done.stdout
    assert "reached Ray's head" in done.stdout


def test_a_killed_worker_is_replaced(replica):
    workers = [psutil.Process(pid) for _, pid in ranks(replica.head.output).values()]
    assert suffer(replica, FAULTS["killed worker, DP"], KEY).texts == {" Paris."}
    assert not any(worker.is_running() for worker in workers)
    assert replica.placement_groups() == 2
    assert 'davit_restarts_total{engine="main",reason="exit"} 1.0' in api.get("/metrics")[1]


def test_a_joiner_that_is_told_to_stop_waits_for_the_heads_streams(replica):
    ask = {
        "model": api.MODEL,
        "prompt": "Count: 1, 2,",
        "temperature": 0,
        "max_tokens": 60,
        "stream": True,
    }
    streams = [client(KEY).completions.create(**ask, extra_body={"ignore_eos": True}) for _ in "ab"]
    for stream in streams:
        next(stream)
    replica.joiner.process.terminate()
    assert [list(stream)[-1].choices[0].finish_reason for stream in streams] == ["length"] * 2
    assert replica.joiner.process.wait(120) == 0
    replica.head.expect(r"was told to stop[\s\S]*Waiting: 1 of 2 nodes, 1 of 2 GPUs")
    assert replica.head.stop() == 0
