"""What a RayCluster and its pods say about a replica. Pure functions of their JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from davit.errors import Fault

Object = Mapping[str, Any]

REVISION = "davit/revision"
STUCK = {
    "ErrImagePull": "check image.repository, image.tag and imagePullSecrets",
    "ImagePullBackOff": "check image.repository, image.tag and imagePullSecrets",
    "ErrImageNeverPull": "load the image on every node, or change image.pullPolicy",
    "InvalidImageName": "check image.repository and image.tag",
    "CreateContainerConfigError": "check hfToken, apiKey, extraEnv and the security contexts",
    "CreateContainerError": "check extraVolumeMounts and the security contexts",
}
"""The reasons for a waiting container that time alone rarely cures, and the way out of each."""


def revision_of(pod: Object) -> str | None:
    """Of a pod, or of a pod template."""
    revision: str | None = pod.get("metadata", {}).get("annotations", {}).get(REVISION)
    return revision


def spec_revision(spec: Object) -> str | None:
    return revision_of(spec["headGroupSpec"]["template"])


@dataclass(frozen=True)
class Exit:
    """One end of a pod's Davit container."""

    identity: str
    pod: str
    of_head: bool
    fault: Fault


@dataclass(frozen=True)
class Replica:
    name: str
    cluster: Object
    pods: Sequence[Object]
    revision: str | None
    """The one that it should have."""

    @property
    def stale_spec(self) -> bool:
        return spec_revision(self.cluster["spec"]) != self.revision

    @property
    def stale_pods(self) -> list[Object]:
        """The head first, so that it is draining by the time its workers are told to stop."""
        stale = [pod for pod in self._staying if revision_of(pod) != self.revision]
        return sorted(stale, key=lambda pod: not _is_head(pod))

    @property
    def outdated(self) -> bool:
        return self.stale_spec or bool(self.stale_pods)

    @property
    def serving(self) -> bool:
        """The head is ready only while every rank can generate, so it speaks for the workers."""
        return any(_is_head(pod) and _condition(pod, "Ready", "True") for pod in self._staying)

    @property
    def status_url(self) -> str | None:
        """Of the up-to-date head, once it has an address."""
        head = next(filter(_is_head, self._current), None)
        if head is None or not (address := head["status"].get("podIP")):
            return None
        ports = head["spec"]["containers"][0]["ports"]
        port = next(port["containerPort"] for port in ports if port["name"] == "metrics")
        return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def exits(self) -> Iterator[Exit]:
        for pod in self._current:
            name = pod["metadata"]["name"]
            for container in pod["status"].get("containerStatuses", []):
                states = (container.get(key, {}) for key in ("lastState", "state"))
                for end in filter(None, (state.get("terminated") for state in states)):
                    if container["name"] == "davit":
                        identity = f"{pod['metadata']['uid']} {end.get('finishedAt')}"
                        yield Exit(identity, name, _is_head(pod), _exit_fault(pod, end))

    def stuck(self) -> Fault | None:
        """What keeps the pods from running, if waiting is unlikely to help."""
        if self.cluster["spec"].get("suspend"):
            return None
        namespace = self.cluster["metadata"]["namespace"]
        describe = f"kubectl describe -n {namespace} raycluster {self.name}"
        if failure := _condition(self.cluster, "ReplicaFailure", "True"):
            return Fault(self.name, f"KubeRay cannot make a pod: {failure['message']}", describe)
        if not self.pods:
            fix = f"install charts/davit-platform, or see that KubeRay watches here: {describe}"
            return Fault(self.name, "the KubeRay operator has made no pod", fix)
        for pod in self._current:
            for waiting in _waiting(pod):
                if waiting.get("reason") in STUCK:
                    message = f"{waiting['reason']}: {waiting.get('message', '')}"
                    return Fault(pod["metadata"]["name"], message, STUCK[waiting["reason"]])
        return None

    def progress(self) -> str:
        """What it is waiting for."""
        if self.cluster["spec"].get("suspend"):
            return "suspended, waiting in its queue"
        if len(self._current) < len(self.pods):
            return "draining the old pods"
        for pod in self._current:
            if unplaced := _condition(pod, "PodScheduled", "False"):
                return f"{pod['metadata']['name']} has no node: {unplaced.get('message', '')}"
        head = next(filter(_is_head, self._current), None)
        if head is None:
            return "waiting for KubeRay to make the pods"
        if head["status"].get("phase") != "Running":
            return "pulling the image and mounting volumes"
        return "starting the engine"

    @property
    def _staying(self) -> list[Object]:
        return [pod for pod in self.pods if not pod["metadata"].get("deletionTimestamp")]

    @property
    def _current(self) -> list[Object]:
        return [pod for pod in self._staying if revision_of(pod) == self.revision]


def _is_head(pod: Object) -> bool:
    return bool(pod["metadata"]["labels"].get("ray.io/node-type") == "head")


def _condition(thing: Object, kind: str, status: str) -> Object | None:
    conditions = thing.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def _waiting(pod: Object) -> Iterator[Object]:
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in pod["status"].get(key, []):
            yield container.get("state", {}).get("waiting", {})


def _exit_fault(pod: Object, end: Object) -> Fault:
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    if end.get("reason") == "OOMKilled":
        fix = "raise resources.limits.memory; /dev/shm counts against it"
        return Fault(name, "was killed for using too much of the node's memory", fix)
    said = end.get("message", "").strip().replace("\n", "\n    ")
    message = f"ended with status {end['exitCode']}" + (f":\n    {said}" if said else "")
    return Fault(name, message, f"its whole log: kubectl logs -n {namespace} {name} --previous")
