"""The chart against a real kube-apiserver and etcd, with KubeRay's real CRD."""

import pytest

from tests.charts.control_plane import ControlPlane
from tests.charts.tools import HELMS, ONE_GPU, TWO_NODES, render

TERM = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
EVERYTHING = {
    "model": {"name": "Qwen/Qwen3-8B", "maxModelLen": 1048576},
    "replicas": 2,
    "pools": {
        "H100_sxm": {
            "gpu": "H100-80GB",
            "nodes": 2,
            "gpusPerNode": 8,
            "nodeSelector": {"generation": 4},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}
                }
            },
            "resources": {"limits": {"memory": 549755813888, "cpu": 64}},
            "rdma": {"resource": "rdma/ib", "count": 8},
            "podAnnotations": {"k8s.v1.cni.cncf.io/networks": "ib0"},
        },
        "mig": {"gpuMemory": "40Gi", "gpuResource": "nvidia.com/mig-3g.40gb", "shmSize": "2Gi"},
    },
    "colocated": {"small": {"model": {"name": "Qwen/Qwen3-0.6B"}}},
    "imagePullSecrets": [{"name": "registry"}],
    "hfToken": {"secretName": "hub"},
    "apiKey": {"secretName": "key"},
    "cache": {"size": "1Ti", "storageClass": "files"},
    "service": {"type": "LoadBalancer", "port": 80, "annotations": {"internal": True}},
    "ingress": {"enabled": True, "className": "x", "host": "a.example", "tlsSecretName": "tls"},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "scheduling": {"kueueQueue": "gpus"},
    "podDisruptionBudget": {"enabled": True},
    "monitoring": {"dashboard": {"enabled": True}},
    "extraEnv": [{"name": "NCCL_IB_GID_INDEX", "value": 3}],
    "extraEnvFrom": [{"secretRef": {"name": "s3"}}],
    "extraVolumes": [{"name": "templates", "configMap": {"name": "templates"}}],
    "extraVolumeMounts": [{"name": "templates", "mountPath": "/templates"}],
    "podLabels": {"team": 7},
    "commonLabels": {"billed": True},
}
CASES = {
    "one GPU": (ONE_GPU, "q"),
    "rehearsal": ({**TWO_NODES, "rehearsal": {"enabled": True}}, "true"),
    "everything": (EVERYTHING, "8b.release-with-the-longest-name-that-helm-accepts-53"),
}


@pytest.mark.parametrize("helm", HELMS)
@pytest.mark.parametrize("case", CASES)
def test_it_installs_and_every_pod_is_restricted(plane, namespace, case, helm):
    values, name = CASES[case]
    manifest = render(values, "-n", namespace, release=name, helm=helm)
    plane.release(namespace, values, "--no-hooks", name=name, helm=helm)
    assert len(plane.get(namespace, "rayclusters")) == values.get("replicas", 1)

    plane.apply(*manifest, flags=["--force-conflicts", "--warnings-as-errors"])
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {**pod["metadata"], "name": f"pod-{index}", "namespace": namespace},
            "spec": pod["spec"],
        }
        for index, pod in enumerate(manifest.templates())
    ]
    created = plane.apply(*pods, flags=["--warnings-as-errors"]).stdout.splitlines()
    assert len(created) == len(pods) >= 5


def test_those_checks_can_fail(plane, namespace):
    values = {**ONE_GPU, "affinity": {"nodeAfinity": {}}, "securityContext": {"runAsUser": 0}}
    manifest = render(values, "-n", namespace)
    assert "nodeAfinity" in plane.apply(manifest.one("RayCluster"), check=False).stdout
    assert "violates PodSecurity" in plane.apply(manifest.one("Pod"), check=False).stdout


def test_the_hooks_have_no_rights_beyond_their_release(plane, namespace):
    manifest = render(ONE_GPU, "-n", namespace)
    assert not manifest.all("ClusterRole") + manifest.all("ClusterRoleBinding")
    plane.apply(*manifest)

    def can(account, *what, where=namespace):
        user = f"--as=system:serviceaccount:{namespace}:{account}"
        return not plane.kubectl("auth", "can-i", user, "-n", where, *what, check=False).returncode

    assert can("q-rollout", "update", "rayclusters/q-0")
    assert not can("q-rollout", "update", "rayclusters/other-0")
    assert not can("q-rollout", "delete", "pods", where="default")
    assert not can("q-rollout", "create", "pods")
    assert not can("q-wait", "get", "secrets")
    assert not can("q", "list", "pods")
    for pod in (*manifest.nodes(), manifest.hook("q-plan"), manifest.one("Pod")):
        assert pod["spec"]["automountServiceAccountToken"] is False


def test_uninstall_keeps_the_cache_and_a_new_install_takes_it_over(plane, namespace):
    values = {**ONE_GPU, "cache": {"size": "1Gi"}}
    plane.release(namespace, values, "--no-hooks")
    plane.helm(namespace, "uninstall", "q")
    (claim,) = plane.get(namespace, "pvc,rayclusters,services,networkpolicies")
    assert "deletionTimestamp" not in claim["metadata"]
    plane.release(namespace, values, "--no-hooks")
    assert plane.get(namespace, "pvc/q-cache")["metadata"]["uid"] == claim["metadata"]["uid"]


def test_a_cluster_without_the_operators_is_told_what_to_install(tmp_path):
    values = {**ONE_GPU, "monitoring": {"podMonitor": {"enabled": True}}}
    with ControlPlane(tmp_path) as bare:
        for helm in HELMS:
            said = bare.release("default", values, helm=helm, check=False).stdout
            assert "helm install davit-platform" in said
            assert "monitoring.podMonitor.enabled: this cluster has no PodMonitor" in said
        assert not bare.get("default", "jobs,secrets")


def test_the_notes_say_when_the_model_is_open(plane, namespace):
    def notes(**more):
        said = plane.release(namespace, {**ONE_GPU, **more}, "--dry-run=server").stdout
        return said.partition("NOTES:")[2]

    assert "open to every pod" in notes()
    assert "from outside the cluster" in notes(ingress={"enabled": True})
    closed = notes(apiKey={"secretName": "key"})
    assert f"Qwen/Qwen3-8B: http://q.{namespace}.svc:8000/v1" in closed
    assert "open" not in closed
