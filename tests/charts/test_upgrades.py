"""Real Helm, API server and rollout. The operator and the kubelet are stand-ins."""

import pytest

from tests.charts.stand_in import CRASH, StandIn
from tests.charts.tools import HELMS, TWO_NODES, given, until

VALUES = {**TWO_NODES, "replicas": 2, "hooks": {"plan": False}}


@pytest.fixture
def cluster(plane, namespace):
    with StandIn(plane, namespace) as stand_in:
        yield stand_in


def flags(cluster):
    """The engine flags of every pod, by replica."""
    found = {}
    for pod in cluster.pods():
        replica = pod["metadata"]["labels"]["ray.io/cluster"]
        found.setdefault(replica, []).append(given(pod, "values")["vllm"]["args"])
    return found


def names(cluster, replica=""):
    return {name for p in cluster.pods() if (name := p["metadata"]["name"]).startswith(replica)}


@pytest.mark.parametrize("helm", HELMS)
def test_a_failed_replica_stops_the_rollout_and_rolls_back(plane, namespace, cluster, helm):
    plane.release(namespace, VALUES, helm=helm)
    cluster.fewest_serving, untouched = 2, names(cluster, "q-1")

    done = plane.release(namespace, VALUES, "--set=vllm.args.crash=1", helm=helm, check=False)
    assert done.returncode
    (failure,) = cluster.failures
    assert CRASH in failure
    assert "still serving the old settings: q-1" in failure
    assert flags(cluster) == {"q-0": [{"crash": 1}] * 2, "q-1": [{}] * 2}
    assert names(cluster, "q-1") == untouched
    assert cluster.fewest_serving == 1

    plane.kubectl("delete", "pod", "-n", namespace, *untouched)
    until(lambda: flags(cluster).get("q-1") == [{}] * 2)
    cluster.started.clear()

    plane.helm(namespace, "rollback", "q", "1", helm=helm)
    assert flags(cluster) == {"q-0": [{}] * 2, "q-1": [{}] * 2}
    assert cluster.started == ["q-0"]


@pytest.mark.parametrize("helm", HELMS)
def test_changes_reach_the_pods_one_replica_at_a_time(plane, namespace, cluster, helm):
    plane.release(namespace, VALUES, helm=helm)
    cluster.fewest_serving = 2
    cluster.started.clear()
    plane.release(namespace, VALUES, "--set=vllm.args.seed=1", helm=helm)
    assert flags(cluster) == {"q-0": [{"seed": 1}] * 2, "q-1": [{"seed": 1}] * 2}
    assert cluster.started == ["q-0", "q-1"]

    # New pods need the claim, so here Helm writes first, over what the first Job wrote above.
    more = "--set=vllm.args.seed=2,cache.size=1Gi"
    plane.release(namespace, VALUES, more, helm=helm)
    assert flags(cluster) == {"q-0": [{"seed": 2}] * 2, "q-1": [{"seed": 2}] * 2}
    assert cluster.started == ["q-0", "q-1"] * 2
    assert cluster.fewest_serving == 1

    plane.release(namespace, VALUES, more, "--set=replicas=3,ingress.enabled=true", helm=helm)
    assert cluster.started == ["q-0", "q-1"] * 2 + ["q-2"]


def test_a_misspelt_kubernetes_field_restarts_nothing(plane, namespace, cluster):
    plane.release(namespace, VALUES)
    before = names(cluster)
    done = plane.release(namespace, {**VALUES, "affinity": {"nodeAfinity": {}}}, check=False)
    assert done.returncode
    assert "nodeAfinity" in cluster.failures[0]
    assert names(cluster) == before


def test_kueue_keeps_its_say_over_suspension(plane, namespace, cluster):
    plane.release(namespace, VALUES)
    patch = ("--type=merge", "-p", '{"spec": {"suspend": false}}')
    plane.kubectl("patch", "-n", namespace, "raycluster/q-0", *patch)
    plane.release(namespace, VALUES, "--set=vllm.args.seed=1")
    assert plane.get(namespace, "raycluster/q-0")["spec"]["suspend"] is False
