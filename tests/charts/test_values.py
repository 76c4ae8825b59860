"""The chart and the entrypoint read the same values in the same way."""

import json
import re
import shutil

import pytest
import yaml

from davit import __version__
from davit.plan.checks import ports_of
from davit.values import Values, load_values
from davit.values.kubernetes import KubernetesValues
from tests.charts.tools import CHART, HELMS, ONE_GPU, ROOT, TWO_NODES, given, render, template

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())


def read(pod):
    return load_values([], [], text=pod["metadata"]["annotations"]["davit/values"])


def test_the_copy_of_the_defaults_is_current():
    copy = json.loads((CHART / "files/defaults.json").read_text())
    assert copy == DEFAULTS, "run `make chart-defaults`"


def test_the_charts_defaults_are_the_entrypoints():
    chart = load_values([], [], text=json.dumps({**DEFAULTS, **ONE_GPU}))
    plain = load_values([], ["shutdown.delaySeconds=5"], text=json.dumps(ONE_GPU))
    assert chart.model_dump() == plain.model_dump()


def test_every_engine_value_reaches_the_pods():
    theirs = Values.model_fields.keys() - KubernetesValues.model_fields.keys() - {"replicas"}
    keys = {Values.model_fields[name].alias for name in theirs}
    values = {key: {} for key in keys - DEFAULTS.keys()} | TWO_NODES
    for pod in render(values).nodes():
        assert given(pod, "values").keys() == keys


def test_the_versions_agree():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    platform = yaml.safe_load((ROOT / "charts/davit-platform/Chart.yaml").read_text())
    assert {c[key] for c in (chart, platform) for key in ("version", "appVersion")} == {__version__}
    (operator,) = platform["dependencies"]
    assert f"ray-operator@v{operator['version']}\n" in (ROOT / "mk/kube.mk").read_text()
    image = dict(re.findall(r"^ARG (\w+)=(.*)", (ROOT / "Dockerfile").read_text(), re.M))
    assert chart["annotations"]["rayVersion"] == image["RAY_VERSION"]
    pins = f'"vllm=={image["VLLM_VERSION"]}", "ray[default]=={image["RAY_VERSION"]}"'
    assert pins in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize("helm", HELMS)
def test_values_survive_helm(helm):
    text = """
        model: {name: Qwen/Qwen3-8B, maxModelLen: 1048576, revision: "1.10"}
        pools: {a: {gpu: H200, gpusPerNode: "8"}, gone: null}
        memory: {kvCache: 21474836480}
        port: "8080"
        shutdown: {delaySeconds: 0}
        vllm:
          args:
            chat-template: "{{ bos }} $(HOME) $$ <'é🙂\\">\\n\\t# x"
            hf-overrides: {rope_scaling: null, theta: 10000000, eps: 0.0000001}
            enable-prefix-caching: false
          env: {SIZE: 4294967296, EMPTY: ""}
        colocated:
          b: {model: {name: x/b}}
          a: {model: {name: x/a}}
          c: {model: {name: x/c}, port: 8081}
    """
    direct, manifest = load_values([], [], text=text), render(text, helm=helm)
    for pod in (*manifest.nodes(), manifest.hook("q-plan")):
        through = read(pod)
        for section in ("model", "pools", "memory", "vllm", "shutdown"):
            assert getattr(through, section) == getattr(direct, section)
        assert ports_of(through) == ports_of(direct) == [8080, 8082, 8083, 8081]
    assert [p["port"] for p in manifest.one("Service")["spec"]["ports"]] == ports_of(direct)


@pytest.mark.parametrize("helm", HELMS)
def test_null_means_the_default(helm):
    nulls = dict.fromkeys(DEFAULTS) | ONE_GPU | {"hooks": {"plan": None}}
    assert render(nulls, helm=helm) == render(ONE_GPU, helm=helm)


def test_a_quoted_false_is_not_taken_for_true():
    assert "want null or boolean" in template(ONE_GPU, "--set-string=ingress.enabled=false").stderr


@pytest.mark.parametrize(
    ("setting", "restarts"),
    [
        ("vllm.args.max-num-seqs=8", True),
        ("image.tag=new", True),
        ("pools.h100.nodes=3", True),
        ("podAnnotations.restart=1", True),
        ("apiKey.secretName=key", True),
        ("replicas=3,podDisruptionBudget.enabled=true", False),
        ("service.type=NodePort,service.port=80,ingress.enabled=true", False),
        ("networkPolicy.enabled=false,monitoring.rules.enabled=true", False),
        ("commonLabels.team=a,hooks.keepFailed=true,serviceAccount.annotations.a=b", False),
    ],
)
def test_only_what_affects_the_pods_restarts_them(setting, restarts):
    changed = render(TWO_NODES, f"--set={setting}")
    assert (changed.revision() != render(TWO_NODES).revision()) == restarts
    assert given(changed.hook("q-rollout"), "order")["spec"] == changed.all("RayCluster")[0]["spec"]


def test_a_new_chart_version_alone_restarts_nothing(tmp_path):
    file = shutil.copytree(CHART, tmp_path / "davit") / "Chart.yaml"
    file.write_text(re.sub(r"(?m)^version: .*", "version: 9.9.9", file.read_text()))
    assert render(TWO_NODES, chart=file.parent).revision() == render(TWO_NODES).revision()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("paralelism.tensor=2", "paralelism"),
        ("pools.l40s.nodeSelectr.a=b", "nodeSelectr"),
        ("pools.l40s.nodes=0", "nodes"),
        ("replicas=many", "replicas"),
        ("replicas=2e0", "replicas: the chart cannot count"),
        ("pools.l40s.gpusPerNode=08", "pools.l40s.gpusPerNode: the chart cannot count"),
        ("model.name=null", "name"),
        ("pools.l40s=null", "pools: the chart must be told"),
        ("cache.size=1Gi,cache.existingClaim=a", "cache: existingClaim and size"),
        ("cache.storageClass=a", "cache.size: is needed"),
        ("httpRoute.enabled=true", "httpRoute.parentRefs"),
        ("podDisruptionBudget.enabled=true", "set replicas to 2"),
        ("colocated.a.model.name=b,service.port=8001", "colocated.a.port: 8001"),
        ("vllm.env.HF_TOKEN=hunter2", "hfToken.secretName"),
        ("vllm.args.api_key=hunter2", "apiKey.secretName"),
        ("colocated.a.model.name=b,colocated.a.vllm.env.VLLM_API_KEY=hunter2", "apiKey.secretName"),
        ("extraEnv[0].name=HF_TOKEN,extraEnv[0].value=hunter2", "hfToken.secretName"),
        ("extraEnv[0].name=RAY_AUTH_MODE,extraEnv[0].value=disabled", "the chart's to decide"),
        (r"podLabels.app\.kubernetes\.io/name=x", "selects by app.kubernetes.io/name"),
    ],
)
def test_bad_values_are_refused(setting, said):
    done = template(ONE_GPU, f"--set={setting}")
    assert done.returncode
    assert said in done.stderr
    assert "hunter2" not in done.stderr
