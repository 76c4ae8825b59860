"""When a rollout waits, and when it gives up. tests/charts runs it on a real API server."""

import socket

import pytest

from davit.errors import Failure, Refusal
from davit.kube.rollout import Order, Rollout
from davit.launch.status import Status, StatusServer


def spec(revision):
    annotations = {"davit/revision": revision}
    return {"headGroupSpec": {"template": {"metadata": {"annotations": annotations}}}}


def pod(revision, kind="head", ready=False, conditions=(), **container):
    metadata = {
        "name": f"{kind}-{revision}",
        "uid": f"{kind}-{revision}",
        "namespace": "n",
        "labels": {"ray.io/node-type": kind},
        "annotations": {"davit/revision": revision},
    }
    status = {
        "phase": "Running",
        "podIP": "127.0.0.1",
        "conditions": [{"type": "Ready", "status": str(ready)}, *conditions],
        "containerStatuses": [{"name": "davit", **container}],
    }
    ports = [{"name": "metrics", "containerPort": 1}]
    return {"metadata": metadata, "spec": {"containers": [{"ports": ports}]}, "status": status}


def ended(when, **more):
    return {"terminated": {"exitCode": 1, "finishedAt": when, **more}}


class Script:
    """An API whose replicas show their lists of pods in turn, and then stay at the last."""

    def __init__(self, revisions, **scripts):
        self.clusters = {
            name: {"metadata": {"namespace": "n"}, "spec": spec(revision)}
            for name, revision in zip(scripts, revisions, strict=True)
        }
        self.scripts, self.changed, self.deleted = scripts, [], []

    def cluster(self, name):
        return self.clusters.get(name)

    def pods(self, name):
        script = self.scripts[name]
        held = self.clusters[name]["spec"]["headGroupSpec"] != spec("new")["headGroupSpec"]
        return script[0] if held or len(script) == 1 else script.pop(0)

    def set_spec(self, name, new):
        self.clusters[name]["spec"] = new
        self.changed.append(name)

    def delete_pod(self, pod):
        self.deleted.append(pod["metadata"]["name"])

    def roll(self, wait=True, urls=(), timeout=60):
        order = Order("n", list(self.scripts), spec("new"), dict(urls), {}, wait, timeout)
        Rollout(self, order, poll=0, patience=0.01).run()


OLD, NEW, STARTING = [pod("old", ready=True)], [pod("new", ready=True)], [pod("new")]


def test_a_replica_that_serves_nobody_goes_first():
    api = Script(["old", "old"], a=[OLD, NEW], b=[[pod("old")], NEW])
    api.roll()
    assert api.changed == ["b", "a"]


def test_the_head_is_told_to_stop_before_its_workers():
    old = [pod("old", "worker"), *OLD]
    api = Script(["old"], a=[old, old, NEW])
    api.roll()
    assert api.deleted == ["head-old", "worker-old"]


def test_a_retry_does_not_go_past_the_replica_that_failed():
    api = Script(["new", "old"], a=[STARTING], b=[OLD])
    with pytest.raises(Failure, match=r"(?s)starting the engine.*old settings: b"):
        api.roll(timeout=0.01)
    assert api.changed == api.deleted == []


def test_a_broken_replica_does_not_hold_up_a_change_that_restarts_nothing(capsys):
    Script(["new"], a=[STARTING]).roll(wait=False, timeout=0)
    assert capsys.readouterr().out == ""


def test_only_an_exit_that_is_new_counts():
    before = [pod("new", lastState=ended("1"))]
    Script(["new"], a=[*[before] * 5, NEW]).roll()
    after = [pod("new", lastState=ended("1"), state=ended("2", reason="OOMKilled"))]
    with pytest.raises(Failure, match=r"raise resources\.limits\.memory"):
        Script(["new"], a=[*[before] * 5, after]).roll()


def test_a_worker_may_be_refused_twice():
    turns = [[*STARTING, pod("new", "worker", state=ended(n, message="differs"))] for n in "123"]
    Script(["new"], a=[*[STARTING] * 3, *turns[:2], NEW]).roll()
    with pytest.raises(Failure, match=r"worker-new: ended with status 1:\s+differs"):
        Script(["new"], a=[*[STARTING] * 3, *turns]).roll()


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        ([], "install charts/davit-platform"),
        ([pod("new", state={"waiting": {"reason": "ImagePullBackOff"}})], "imagePullSecrets"),
    ],
)
def test_what_waiting_cannot_cure_ends_it_early(pods, said):
    with pytest.raises(Failure, match=said):
        Script(["new"], a=[pods]).roll(timeout=float("inf"))


def test_a_queue_and_the_scheduler_get_the_whole_time():
    unplaced = {"type": "PodScheduled", "status": "False", "message": "Insufficient gpu"}
    with pytest.raises(Failure, match=r"not ready after .* has no node: Insufficient gpu"):
        Script(["new"], a=[[pod("new", conditions=[unplaced])]]).roll(timeout=0.05)
    api = Script(["new"], a=[[]])
    api.clusters["a"]["spec"]["suspend"] = True
    with pytest.raises(Failure, match=r"not ready after .* waiting in its queue"):
        api.roll(timeout=0.05)


def test_ready_pods_are_not_enough():
    closed = "http://127.0.0.1:1"
    with pytest.raises(Failure, match="the Service does not answer"):
        Script(["new"], a=[NEW]).roll(urls={"main": closed})


def test_colocated_engines_are_read_from_the_heads_status():
    status, head = Status(["main", "small"]), pod("new", ready=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = StatusServer(listener, status)
        server.start()
        head["spec"]["containers"][0]["ports"][0]["containerPort"] = listener.getsockname()[1]
        urls = dict.fromkeys(status.engines, "")
        status.enter("main", "ready")
        with pytest.raises(Failure, match="not ready after"):
            Script(["old"], a=[[head]]).roll(wait=False, urls=urls, timeout=0.01)
        status.enter("small", "failed")
        with pytest.raises(Failure, match="engine small cannot start"):
            Script(["old"], a=[[head]]).roll(wait=False, urls=urls)
        status.enter("small", "ready")
        Script(["old"], a=[[head]]).roll(wait=False, urls=urls)
        server.shutdown()


def test_an_order_from_another_version_is_refused():
    with pytest.raises(Refusal, match="same version of the chart and the image"):
        Order.of({"namespace": "n"})
