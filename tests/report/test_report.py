import json
import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from davit.report import OUTPUTS, render
from davit.values import load_values
from tests.plan.helpers import MODELS, model, plan_of, pool, sizes, values_for, write_model

AWKWARD = "a'b\"c $(touch x) `id` ``` <img src=x> [l](u) @team | {{ 7*7 }} *é*,😀"
CONTROL = "one\n# two\x1b[2J\u202e"


def report(output, name, *sets, **values):
    values = values_for(name, *sets, text=json.dumps(values, ensure_ascii=False))
    return render(plan_of(values), values, output)


def run_docker(script, folder):
    """The argument lists that a shell would hand to docker."""
    stub = 'docker() { printf "%s\\0" "$@"; printf "\\1"; }\n'
    environ = {"PATH": os.environ["PATH"], "DAVIT_HEAD": "10.0.0.1"}
    done = subprocess.run(
        ["bash", "-euc", stub + script], cwd=folder, env=environ, capture_output=True
    )
    assert done.returncode == 0 and not done.stderr
    return [call.split("\0")[:-1] for call in done.stdout.decode().split("\1")[:-1]]


def values_in(call):
    (text,) = (word for word in call if word.startswith("DAVIT_VALUES="))
    return load_values([], [], text=text.partition("=")[2])


def test_text_draws_nodes_ranks_and_memory():
    text = report("text", "llama-3.1-70b", pool(gpus=8, nodes=3), sizes(4, 2, 2))
    assert "0 (head)  a  H100-80GB  [■■■■ dp0 pp0 tp0-3] [■■■■ dp0 pp1 tp0-3]" in text
    assert "2         a  H100-80GB  □□□□□□□□ idle" in text
    assert "█" * 10 + "▒" in text and "8 of 24 GPUs will be idle" in text


def test_json_has_the_promised_fields():
    data = json.loads(report("json", "qwen3-8b", pool(gpus=8, nodes=3), sizes(8, 1, 2)))
    layout = {"tensor": 8, "pipeline": 1, "data": 2, "gpusUsed": 16, "gpusIdle": 8}
    assert data["layout"].items() >= layout.items()
    for key in ("weightsBytes", "kvCacheBytes", "kvBytesPerToken", "kvCacheTokens"):
        assert type(data["memory"][key]) is int
    assert data["argv"][:2] == ["vllm", "serve"] and data["patches"] and data["warnings"]
    assert data["env"] == {"VLLM_RAY_DP_PACK_STRATEGY": "strict"}


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_thousand_nodes_fit_on_a_few_screens(output):
    assert len(report(output, "qwen3-8b", pool(gpus=8, nodes=1000)).splitlines()) < 150


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_model_of_unknown_size(output):
    assert "cannot estimate" in " ".join(report(output, "s3://b/m", pool()).split())


def test_docker_gives_each_host_a_command_that_leads_to_the_same_plan(tmp_path):
    sets = (pool(gpus=8, nodes=2), pool(gpus=4, name="b"), "memory.limit=40Gi,image.tag=v1")
    calls = run_docker(report("docker", "qwen3-8b", *sets), tmp_path)
    join = ["serve", "--join", "10.0.0.1", "--pool"]
    ends = [call[call.index("davit:v1") + 1 :] for call in calls]
    assert ends == [["serve"], [*join, "a"], [*join, "b"]]
    for call in calls:
        assert "host" in call and "RAY_AUTH_TOKEN" in call
        assert plan_of(values_in(call)) == plan_of(values_for("qwen3-8b", *sets))


def test_docker_on_one_host_publishes_every_port(tmp_path):
    beside = f"colocated.b.model.name={model('qwen3-0.6b')}"
    (call,) = run_docker(report("docker", "qwen3-8b", pool(), beside), tmp_path)
    assert {"8000:8000", "8001:8001", "9400:9400"} <= set(call) and "host" not in call


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    "vllm",
    [
        {
            "env": {
                "HF_TOKEN": "s3cr3t",
                "AWS_SECRET_ACCESS_KEY": "s3cr3t",
                "VLLM_API_KEY": "s3cr3t",
            }
        },
        {"env": {"HTTPS_PROXY": "http://me:s3cr3t@proxy", "OTHER": "hf_s3cr3t" + "a" * 30}},
        {"args": {"kv-transfer-config": {"extra": {"redisPassword": "s3cr3t"}}}},
        {"args": {"otlp-traces-endpoint": "https://host/?api_key=s3cr3t", "my-token": "s3cr3t"}},
    ],
)
def test_secrets_are_never_printed(output, vllm):
    beside = {"b": {"model": {"name": model("qwen3-0.6b")}, "vllm": vllm}}
    assert "s3cr3t" not in report(output, "qwen3-8b", pool(), vllm=vllm)
    assert "s3cr3t" not in report(output, "qwen3-8b", pool(), colocated=beside)


def test_what_only_sounds_secret_is_shown():
    args = {"max-num-batched-tokens": 4321, "tokenizer": "org/tok", "ssl-keyfile": "/tls/key"}
    text = report("text", "qwen3-8b", pool(), vllm={"args": args, "env": {"HF_TOKEN_PATH": "/t"}})
    assert "hidden" not in text


@pytest.fixture
def awkward(tmp_path):
    folder = write_model(
        tmp_path / AWKWARD,
        MODELS["qwen3-8b"] | {"model_type": "new", "architectures": [CONTROL + AWKWARD]},
    )
    values = {
        "model": {"name": folder, "servedName": AWKWARD},
        "pools": {"a": {"gpu": AWKWARD, "gpuMemory": "80Gi"}},
        "vllm": {"args": {"chat-template": CONTROL + AWKWARD}, "env": {"A": CONTROL + AWKWARD}},
    }
    values = load_values([], [], text=json.dumps(values, ensure_ascii=False))
    return plan_of(values), values


def test_a_users_text_stays_text_in_json_and_the_terminal(awkward):
    assert json.loads(render(*awkward, "json"))["argv"] == list(awkward[0].argv)
    text = render(*awkward, "text")
    assert AWKWARD in text and text.replace("\n", "").isprintable()
    assert "\n# two" not in text


def test_a_users_text_stays_text_in_markdown(awkward):
    html = MarkdownIt().enable("table").render(render(*awkward, "markdown"))
    assert not any(tag in html for tag in ("<img", "<a ", "<em>", "<h1"))
    assert html.count("<pre>") == 1 and html.count("<td") == 7 + 4 + 8


def test_a_users_text_stays_text_in_a_shell(awkward, tmp_path):
    (call,) = run_docker(render(*awkward, "docker"), tmp_path)
    assert plan_of(values_in(call)) == awkward[0]
    assert not (tmp_path / "x").exists()


def test_planning_imports_nothing_heavy():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from davit.cli import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "plan",
        "--set",
        f"model.name={model('qwen3-8b')},{pool()}",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "tensor 1" in done.stdout
    assert not {"torch", "vllm", "ray", "transformers", "huggingface_hub"} & set(
        done.stderr.split()
    )
