"""Every example is rendered, and planned from what the chart's planner Job would read."""

import json

import pytest
import yaml

from davit.facts import gather
from davit.kube.preflight import preflight
from davit.plan import make_plan
from davit.values import load_values
from tests.charts.tools import HELMS, ROOT, TOOLS, render, run

EXAMPLES = ROOT / "examples"
KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
)
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536}
SHAPES = {
    "Qwen/Qwen3-0.6B": ("qwen3", (28, 1024, 3072, 16, 8, 128, 151936, 40960), {}),
    "Qwen/Qwen3-8B": ("qwen3", (36, 4096, 12288, 32, 8, 128, 151936, 40960), {}),
    "Qwen/Qwen3-235B-A22B-Instruct-2507": (
        "qwen3_moe",
        (94, 4096, 12288, 64, 4, 128, 151936, 262144),
        EXPERTS,
    ),
    "mistralai/Mistral-Small-3.2-24B-Instruct-2506": (
        "mistral",
        (40, 5120, 32768, 32, 8, 128, 131072, 131072),
        {},
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", (30, 576, 1536, 9, 3, 64, 49152, 8192), {}),
}
GPUS_USED = {
    "one-gpu.yaml": 1,
    "shared-gpu.yaml": 1,
    "qwen3-235b-tp8-dp2.yaml": 16,
    "mistral-small-tp16.yaml": 16,
    "uneven-pools.yaml": 12,
    "kind.yaml": 2,
}


@pytest.fixture(scope="module")
def environ(tmp_path_factory):
    """A Hub cache that holds only the models' shapes."""
    cache = tmp_path_factory.mktemp("hub")
    for name, (kind, numbers, more) in SHAPES.items():
        folder = cache / f"models--{name.replace('/', '--')}"
        config = {"model_type": kind, "torch_dtype": "bfloat16", **more}
        config |= zip(KEYS, numbers, strict=True)
        for path, text in (("refs/main", "0"), ("snapshots/0/config.json", json.dumps(config))):
            (folder / path).parent.mkdir(parents=True)
            (folder / path).write_text(text)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def plan_of(manifest, environ):
    text = manifest.hook("q-plan")["metadata"]["annotations"]["davit/values"]
    values = load_values([], [], text=text)
    return make_plan(values, gather(values, environ))


def test_no_example_is_left_out():
    names = {path.name for path in EXAMPLES.glob("*.yaml")}
    assert names - {"demo.yaml", "production.yaml"} == GPUS_USED.keys()


@pytest.mark.parametrize("name", GPUS_USED)
def test_the_chart_gives_the_plan_its_nodes(name, environ):
    text = (EXAMPLES / name).read_text()
    manifest = render(text)
    assert manifest == render(text, helm="helm3")
    plan = plan_of(manifest, environ)
    assert (plan.layout.gpus_used, plan.layout.gpus_idle) == (GPUS_USED[name], 0)
    assert all(engine.memory for engine in plan.engines)
    head = manifest.nodes()[0]["spec"]["containers"][0]
    assert {"name": "DAVIT_POOL", "value": plan.nodes[0].pool} in head["env"]
    groups = manifest.one("RayCluster")["spec"].get("workerGroupSpecs", [])
    assert 1 + sum(group["replicas"] for group in groups) == len(plan.nodes)
    ports = [port["port"] for port in manifest.one("Service")["spec"]["ports"]]
    assert ports == [engine.port for engine in plan.engines]


@pytest.mark.parametrize("name", [name for name in GPUS_USED if name != "shared-gpu.yaml"])
def test_the_examples_are_short(name):
    """Counted in block style, one key a line, without comments."""
    lines = yaml.safe_dump(yaml.safe_load((EXAMPLES / name).read_text())).splitlines()
    assert len(lines) <= (6 if name == "one-gpu.yaml" else 12)


def test_the_production_overlay(environ, tmp_path):
    manifest = render({}, "-f", EXAMPLES / "one-gpu.yaml", "-f", EXAMPLES / "production.yaml")
    file = tmp_path / "values.json"
    file.write_text(manifest.hook("q-plan")["metadata"]["annotations"]["davit/values"])
    secrets = {"HF_TOKEN": "hunter2", "VLLM_API_KEY": "hunter2"}
    report = preflight(file, environ | secrets)
    assert "Qwen/Qwen3-8B" in report
    assert "hunter2" not in report


def test_the_gitops_examples(environ):
    application = yaml.safe_load((EXAMPLES / "argocd/application.yaml").read_text())
    _, release = yaml.safe_load_all((EXAMPLES / "flux/release.yaml").read_text())
    values = release["spec"]["values"]
    assert values == application["spec"]["source"]["helm"]["valuesObject"]
    assert plan_of(render(values), environ).layout.gpus_used == 1

    checks = yaml.safe_load((EXAMPLES / "flux/health.yaml").read_text())["spec"]["healthChecks"]
    clusters = render(values, release=release["metadata"]["name"]).all("RayCluster")
    assert [c["name"] for c in checks[1:]] == [c["metadata"]["name"] for c in clusters]


def test_the_workflows_lint():
    files = (ROOT / ".github/workflows/release.yml", EXAMPLES / "github/plan.yml")
    assert run(TOOLS / "linters/bin/actionlint", *files).stdout == ""


def test_the_packaged_chart_renders_the_same(tmp_path):
    run(HELMS["helm4"], "package", ROOT / "charts/davit", "--destination", tmp_path)
    text = (EXAMPLES / "one-gpu.yaml").read_text()
    assert render(text, chart=next(tmp_path.glob("*.tgz"))) == render(text)
