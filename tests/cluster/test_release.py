"""One release's life, in order, on a real kubelet with the real KubeRay operator.

Only the GPUs and the Hub are simulated. Two replicas take every GPU that the node claims to have.
"""

import json

import pytest
import yaml

from tests.charts.tools import ROOT, until
from tests.cluster.node import GPUS
from tests.cluster.traffic import KEY, Traffic, complete, longest_answer

pytestmark = pytest.mark.cluster

SPACE = "models"
PATIENT = "--timeout=40m"
TWO = "--set=replicas=2"
FLAG = "--set=vllm.args.override-generation-config.max_new_tokens=14"


class Release:
    def __init__(self, plane, hub):
        self.plane = plane
        self.values = yaml.safe_load((ROOT / "examples/kind.yaml").read_text()) | {
            "image": {"repository": "localhost/davit", "tag": "test", "pullPolicy": "Never"},
            "hfToken": {"secretName": "secrets", "key": "hub"},
            "apiKey": {"secretName": "secrets", "key": "api"},
            "cache": {"size": "1Gi"},
            "extraEnv": [{"name": "HF_ENDPOINT", "value": hub.url}],
        }
        gpu = {"requests": {"cpu": "100m"}, "limits": {"nvidia.com/gpu": 1}}
        self.values["rehearsal"]["resources"] = gpu

    def apply(self, *flags, **options):
        done = self.plane.release(SPACE, self.values, PATIENT, *flags, **options)
        print(done.stdout)
        return done

    def helm(self, *arguments):
        said = self.plane.helm(SPACE, *arguments, PATIENT).stdout
        print(said)
        return said

    def pods(self, selector="ray.io/is-ray-node=yes"):
        return self.plane.get(SPACE, "pods", "-l", selector)

    def names(self, *selector):
        return {pod["metadata"]["name"] for pod in self.pods(*selector)}

    def ready(self, replica):
        pods = self.pods(f"ray.io/cluster={replica}")
        states = [status for pod in pods for status in pod["status"].get("containerStatuses", [])]
        return [status["ready"] for status in states] == [True, True]

    def head(self, replica):
        return self.pods(f"ray.io/cluster={replica},ray.io/node-type=head")[0]["status"]["podIP"]

    @property
    def service(self):
        return self.plane.get(SPACE, "service/q")["spec"]["clusterIP"]


@pytest.fixture(scope="module")
def release(plane, hub, box):
    plane.namespace(SPACE)
    cache = box / "cache"
    cache.mkdir(exist_ok=True)
    cache.chmod(0o777)
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteMany"],
        "hostPath": {"path": str(cache)},
    }
    secrets = {"metadata": {"name": "secrets", "namespace": SPACE}}
    plane.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "c"}, "spec": volume},
        {"apiVersion": "v1", "kind": "Secret", "stringData": {"hub": hub.token, "api": KEY}}
        | secrets,
    )
    return Release(plane, hub)


@pytest.fixture(autouse=True)
def logs_on_failure(request, plane):
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed > failed:
        print(plane.kubectl("get", "-n", SPACE, "pods,events", "-o", "wide").stdout)
        every = ("-l", "app.kubernetes.io/name=davit", "--all-containers", "--prefix", "--tail=60")
        print(plane.kubectl("logs", "-n", SPACE, *every, "--ignore-errors", check=False).stdout)


def test_a_bad_plan_is_refused_before_a_gpu_is_requested(plane, release):
    done = release.apply("--set=parallelism.tensor=2,apiKey.key=absent", check=False)
    assert done.returncode
    assert "parallelism.tensor" in done.stdout
    assert "has nothing under absent" in done.stdout
    assert not plane.get(SPACE, "rayclusters")
    release.helm("uninstall", "q")


def test_install_ends_with_a_model_that_answers(release):
    release.apply("--wait")
    status, body = complete(release.service)
    assert (status, "Paris" in body) == (200, True), body
    assert complete(release.service, key="wrong")[0] == 401
    assert len(release.pods()) == 2


def test_helm_test_asks_for_a_completion(release):
    said = release.helm("test", "q")
    assert "Succeeded" in said
    assert "Paris" in said


def test_no_secret_is_in_a_log_an_object_or_a_command_line(plane, hub, release):
    token = plane.kubectl("exec", "-n", SPACE, min(release.names()), "--", "printenv").stdout
    token = dict(line.partition("=")[::2] for line in token.splitlines())["RAY_AUTH_TOKEN"]
    seen = json.dumps(plane.get(SPACE, "pods,configmaps,rayclusters,events"))
    for name in release.names():
        seen += plane.kubectl("logs", "-n", SPACE, name, "--all-containers").stdout
        commands = ("sh", "-c", "cat /proc/[0-9]*/cmdline; true")
        seen += plane.kubectl("exec", "-n", SPACE, name, "--", *commands).stdout
    assert "raylet" in seen
    assert len(token) >= 32
    assert [secret for secret in (KEY, hub.token, token) if secret in seen] == []


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_bad_upgrade_is_refused_while_the_model_answers(release, helm):
    before = release.names()
    with Traffic(release.service) as traffic:
        done = release.apply("--set=parallelism.tensor=2", check=False, helm=helm)
    assert done.returncode
    assert "parallelism.tensor" in done.stdout
    assert release.names() == before
    assert traffic.answered
    assert traffic.lost == []


def test_a_second_replica_restarts_nothing_and_downloads_nothing(hub, release):
    before = release.names()
    hub.downloads.clear()
    release.apply(TWO)
    assert before < release.names()
    assert len(release.pods()) == GPUS
    assert "model.safetensors" not in hub.downloads


def test_an_upgrade_takes_effect_and_loses_no_request(release):
    before = release.names()
    assert longest_answer(release.service) == 16
    with Traffic(release.service) as traffic:
        release.apply(TWO, FLAG, "--wait")
    assert traffic.lost == []
    assert traffic.answered > 10
    assert not before & release.names()
    assert [longest_answer(release.head(name)) for name in ("q-0", "q-1")] == [14, 14]


def test_an_engine_that_cannot_start_leaves_a_replica_serving_and_rolls_back(release):
    serving = release.names("ray.io/cluster=q-1")
    with Traffic(release.service) as traffic:
        done = release.apply(TWO, "--set=vllm.args.chat-template=/no/such.jinja", check=False)
        assert done.returncode
        assert "/no/such.jinja" in done.stdout
        assert "still serving the old settings: q-1" in done.stdout
        release.helm("rollback", "q")
    assert traffic.lost == []
    assert release.names("ray.io/cluster=q-1") == serving
    assert longest_answer(release.head("q-0")) == 14


def test_a_deleted_worker_is_replaced_and_its_replica_returns(plane, release):
    (worker,) = release.names("ray.io/cluster=q-0,ray.io/node-type=worker")
    others = release.names() - {worker}
    plane.kubectl("delete", "pod", "-n", SPACE, worker)
    until(lambda: not release.ready("q-0"))
    until(lambda: release.ready("q-0"), 900, 2)
    assert "Paris" in complete(release.head("q-0"))[1]
    assert others < release.names()
    assert len(release.names()) == GPUS


def test_uninstall_leaves_only_the_cache(plane, release, box):
    release.helm("uninstall", "q")
    kinds = plane.kubectl("api-resources", "--namespaced", "--verbs=list", "-o", "name").stdout
    kinds = ",".join(kind for kind in kinds.split() if not kind.startswith("events"))

    def left():
        return {f"{thing['kind']}/{thing['metadata']['name']}" for thing in plane.get(SPACE, kinds)}

    not_the_charts = {"ConfigMap/kube-root-ca.crt", "ServiceAccount/default", "Secret/secrets"}
    until(lambda: left() - not_the_charts == {"PersistentVolumeClaim/q-cache"}, 300, 3)
    assert list((box / "cache").rglob("model.safetensors"))
