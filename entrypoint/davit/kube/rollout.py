"""Brings a release's replicas to new settings one at a time, on the GPUs they already have."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from davit.errors import Failure, Fault, Refusal
from davit.kube.ask import is_up, phases
from davit.kube.replica import Replica, spec_revision

if TYPE_CHECKING:
    from davit.kube.api import Api

WORKER_EXITS = 3
"""A new worker can meet the old head as it drains, and be refused; that is not yet a failure."""


@dataclass(frozen=True)
class Order:
    """What the chart asks of the Job."""

    namespace: str
    clusters: Sequence[str]
    spec: Mapping[str, Any]
    urls: Mapping[str, str]
    """Each engine's address on the Service."""
    needs: Mapping[str, str]
    """Resource and name of what the new pods need and Helm may not have made yet."""
    wait: bool
    """Whether to wait also for the replicas that need no change."""
    timeout_seconds: float
    """For one replica."""

    @classmethod
    def of(cls, data: Any) -> Order:
        keys = ("namespace", "clusters", "spec", "urls", "needs", "wait", "timeoutSeconds")
        if missing := [key for key in keys if not isinstance(data, dict) or key not in data]:
            fix = "use the same version of the chart and the image"
            raise Refusal(Fault("order", f"lacks {', '.join(missing)}", fix))
        return cls(*(data[key] for key in keys))


class Rollout:
    """Keeps no state of its own, so a Job that is run again carries on where the last one ended."""

    def __init__(self, api: Api, order: Order, poll: float = 1, patience: float = 120) -> None:
        self._api = api
        self._order = order
        self._poll = poll
        self._patience = patience
        self._said = ""

    def run(self) -> None:
        for resource, name in self._order.needs.items():
            if not self._api.exists(resource, name):
                self._say(f"Nothing is changed until Helm has made {resource}/{name}.")
                return
        try:
            self._roll()
            if self._order.wait:
                for name in self._order.clusters:
                    self._await(name)
                self._await_service()
        except Failure as failure:
            raise Failure(*failure.faults, *self._aftermath()) from None

    def _roll(self) -> None:
        while outdated := [replica for replica in self._replicas() if replica.outdated]:
            # One that serves nobody costs nothing to replace, and may be what this change mends.
            replica = min(outdated, key=lambda replica: replica.serving)
            if replica.serving:
                for other in self._replicas():
                    if not other.outdated:
                        self._await(other.name)
            if replica.stale_spec:
                self._api.set_spec(replica.name, self._order.spec)
            self._say(f"{replica.name}: changing to revision {replica.revision}")
            self._await(replica.name)

    def _await(self, name: str) -> None:
        """Replaces the replica's stale pods, and returns once all its engines are ready."""
        started = unstuck = time.monotonic()
        # An end from before may have had a cause, such as a Secret, that has since been mended.
        seen = {end.identity for end in self._existing(name).exits()}
        exits: Counter[str] = Counter()
        while True:
            replica = self._existing(name)
            if replica.stale_spec:
                fix = "let one upgrade end before the next, then upgrade again"
                raise Failure(Fault(name, "was changed by something else meanwhile", fix))
            # At every turn: the operator may have made a pod from the spec it had cached.
            for pod in replica.stale_pods:
                self._api.delete_pod(pod)
            if self._engines_ready(replica) and replica.serving and not replica.outdated:
                self._say(f"{name}: ready")
                return
            for end in replica.exits():
                if end.identity not in seen:
                    seen.add(end.identity)
                    exits[end.pod] += 1
                    if end.of_head or exits[end.pod] >= WORKER_EXITS:
                        raise Failure(end.fault)
            now, stuck = time.monotonic(), replica.stuck()
            if stuck is None:
                unstuck = now
            elif now - unstuck > self._patience:
                raise Failure(stuck)
            if now - started > self._order.timeout_seconds:
                message = f"not ready after {now - started:.0f} s: {replica.progress()}"
                fix = "if it only needs longer, raise hooks.scheduleTimeoutSeconds"
                raise Failure(stuck or Fault(name, message, fix))
            self._say(f"{name}: {stuck.message if stuck else replica.progress()}")
            time.sleep(self._poll)

    def _engines_ready(self, replica: Replica) -> bool:
        """The pod speaks for a lone engine. With more, it stays up when one has given up."""
        if len(self._order.urls) <= 1:
            return True
        found = phases(url) if (url := replica.status_url) else {}
        if failed := [engine for engine, phase in found.items() if phase == "failed"]:
            head = f"ray.io/cluster={replica.name},ray.io/node-type=head"
            fix = f"the cause is in: kubectl logs -n {self._order.namespace} -l {head} --tail=-1"
            raise Failure(Fault(replica.name, f"engine {', '.join(failed)} cannot start", fix))
        return all(found.get(engine) == "ready" for engine in self._order.urls)

    def _await_service(self) -> None:
        deadline = time.monotonic() + self._patience
        for engine, url in self._order.urls.items():
            while not is_up(f"{url}/health"):
                if time.monotonic() > deadline:
                    message = "the replicas are ready, but the Service does not answer"
                    fix = "check the namespace's own NetworkPolicies, or set hooks.wait to false"
                    raise Failure(Fault(url, message, fix))
                time.sleep(self._poll)
            self._say(f"{engine} answers at {url}")

    def _aftermath(self) -> list[Fault]:
        try:
            kept = [r.name for r in self._replicas() if r.outdated and r.serving]
        except Failure:
            return []
        if not kept:
            return []
        message = f"the rollout has stopped; still serving the old settings: {', '.join(kept)}"
        return [Fault("", message, "helm rollback, or upgrade again with the fault mended")]

    def _replicas(self) -> list[Replica]:
        """Those that exist: Helm makes new ones after the first Job."""
        return [replica for name in self._order.clusters if (replica := self._replica(name))]

    def _replica(self, name: str) -> Replica | None:
        cluster = self._api.cluster(name)
        if cluster is None:
            return None
        return Replica(name, cluster, self._api.pods(name), spec_revision(self._order.spec))

    def _existing(self, name: str) -> Replica:
        if replica := self._replica(name):
            return replica
        raise Failure(Fault(name, "this RayCluster was deleted", "upgrade again to make it anew"))

    def _say(self, line: str) -> None:
        if line != self._said:
            print(time.strftime("%H:%M:%S"), line, flush=True)
        self._said = line
