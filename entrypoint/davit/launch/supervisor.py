"""Keeps one engine up: starts it, watches it, restarts it within bounds, and drains it."""

from __future__ import annotations

import time
from dataclasses import dataclass

import psutil

from davit.errors import Failure, Fault
from davit.launch.cluster import Cluster
from davit.launch.engine import EngineRun
from davit.launch.node import Node
from davit.launch.preflight import await_release
from davit.launch.processes import Stopping
from davit.plan.types import Engine

STABLE_SECONDS = 60
FIRST_BACKOFF, LONGEST_BACKOFF = 1, 60
CIRCUMSTANCES = ("engine", "GPU", "memory.utilization")
"""Keys of causes that, for settings which have served, lie in the state of the node."""
COMPILERS = {"nvcc", "cicc", "ptxas", "ninja", "cc1plus"}


@dataclass(frozen=True)
class Loss:
    reason: str
    fault: Fault


def backoff(earlier_restarts: int) -> int:
    """The first restart is at once: most faults are one of a kind."""
    doublings = min(earlier_restarts - 1, 10)
    return min(LONGEST_BACKOFF, FIRST_BACKOFF << doublings) if earlier_restarts else 0


class Supervisor:
    def __init__(self, node: Node, engine: Engine, cluster: Cluster | None, spent: float) -> None:
        """`spent` is the part of the first start's budget that the preparation took."""
        self.node, self.engine, self.cluster = node, engine, cluster
        self._spent = spent
        self._restarts = 0
        self._has_served = False

    def run(self) -> None:
        """Ends only with Stopping, or a DavitError that no restart would cure."""
        while True:
            if self.cluster:
                self._enter("waiting")
                self.cluster.form()
            self._enter("starting")
            self._say(f"Starting vLLM {self.node.plan.vllm_version} with {self.engine.model}")
            run = EngineRun(self.node, self.engine)
            try:
                loss = self._start(run) or self._serve(run)
                self._enter("restarting")
            finally:
                run.end()
            self._recover(loss)

    def _enter(self, phase: str) -> None:
        self.node.status.enter(self.engine.name, phase)

    def _say(self, text: str) -> None:
        is_alone = len(self.node.plan.engines) == 1
        self.node.console.say(text if is_alone else f"{self.engine.name}: {text}")

    def _node_loss(self) -> Loss | None:
        if self.cluster and (loss := self.cluster.loss()):
            return Loss(loss[0], Fault("pools", loss[1], "look at that node's log and network"))
        return None

    def _start(self, run: EngineRun) -> Loss | None:
        budget = self.node.values.startup.timeout_seconds
        deadline, self._spent = time.monotonic() + budget - self._spent, 0.0
        while run.health.verdict != "good":
            if loss := self._node_loss():
                return loss
            if run.child.ended.is_set():
                cause = run.cause()
                # What once started can start again, unless the output names a lasting cause.
                if cause.passing or (self._has_served and cause.fault.key.endswith(CIRCUMSTANCES)):
                    return Loss("exit", cause.fault)
                if loss := self._node_loss():
                    return loss
                raise Failure(cause.fault)
            if time.monotonic() > deadline:
                last = run.output[-1][-300:] if run.output else "nothing"
                message = f"the engine was not ready after {budget} s. It last printed: {last}"
                fault = Fault("startup.timeoutSeconds", message, "raise it, if it was progressing")
                if self._has_served:
                    return Loss("hang", fault)
                raise Failure(fault)
            self.node.pause()
        if not run.is_guarded():
            message = "this front end skips Davit's middleware, and leaves routes without the key"
            raise Failure(Fault("VLLM_API_KEY", message, "use vLLM's default front end"))
        return None

    def _serve(self, run: EngineRun) -> Loss:
        self._has_served, began = True, time.monotonic()
        self._enter("ready")
        scheme = "https" if run.health.client.tls else "http"
        host = self.node.site.api_host or self.node.address.ip
        self._say(f"Ready: {self.engine.served_name} at {scheme}://{host}:{self.engine.port}/v1")
        try:
            while not (loss := self._check(run)):
                if time.monotonic() - began > STABLE_SECONDS:
                    self._restarts = 0
                self.node.pause(0.2)
        except Stopping:
            self._drain(run)
            raise
        if loss.reason == "node-left":
            self._drain(run)
        return loss

    def _drain(self, run: EngineRun) -> None:
        self._enter("draining")
        self._say("Draining")
        run.drain()

    def _check(self, run: EngineRun) -> Loss | None:
        if loss := self._node_loss():
            return loss
        health, limit = run.health, self.node.values.recovery.hang_seconds
        if run.child.ended.is_set() or health.verdict == "dead":
            self._enter("restarting")
            fault = run.cause().fault
            return self._node_loss() or Loss("exit", fault)
        silence = time.monotonic() - (health.last_alive or 0)
        ready = health.verdict in ("good", "silent") and silence < max(limit / 3, 5)
        self.node.status.set_ready(self.engine.name, ready)
        if silence > limit and not self._is_compiling(silence):
            message = f"the engine completed no step for {limit} s: {health.detail}"
            fix = "if single steps really take that long, raise it"
            return Loss("hang", Fault("recovery.hangSeconds", message, fix))
        return None

    def _is_compiling(self, silence: float) -> bool:
        """A kernel that is built at its first use holds up a step for minutes."""
        try:
            names = {child.name() for child in psutil.Process().children(recursive=True)}
        except psutil.Error:
            return True  # one has just ended: look again
        return bool(names & COMPILERS) and silence < self.node.values.startup.timeout_seconds

    def _recover(self, loss: Loss) -> None:
        node, most = self.node, self.node.values.recovery.max_restarts
        if self.cluster:
            self.cluster.close()
        node.pause(0)
        delay = 0
        if loss.reason != "node-left":
            if self._restarts >= most:
                message = f"is {most}, and the engine has failed once more than that in a row"
                raise Failure(Fault("recovery.maxRestarts", message), loss.fault)
            delay, self._restarts = backoff(self._restarts), self._restarts + 1
        node.status.count_restart(self.engine.name, loss.reason)
        self._say(f"Restarting{f' in {delay} s' if delay else ''} after a fault. {loss.fault}")
        node.pause(delay)
        await_release(node, self.engine)
        node.clear_metrics()
