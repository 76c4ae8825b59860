"""Every node but the head: reports to it, and is part of whichever Ray it names."""

from __future__ import annotations

import contextlib
import threading
import time
import uuid

from pydantic import ValidationError

from davit.errors import DavitError, Failure, Fault, Refusal
from davit.launch import environment, protocol
from davit.launch.engine import EXIT_SECONDS
from davit.launch.network import ask, with_port
from davit.launch.node import JOINER, TICK, Node
from davit.launch.preflight import RELEASE_SECONDS, memory_in_the_way
from davit.launch.preparation import Preparation
from davit.launch.protocol import Orders
from davit.launch.ray_node import RayNode

RETRY_SECONDS = 3


def never_joined(head: str, seconds: int, reason: str) -> Failure:
    fix = (
        "start `davit serve` on the head, open the network between the nodes, "
        "or raise startup.joinTimeoutSeconds"
    )
    return Failure(Fault("--join", f"not admitted by {head} after {seconds} s: {reason}", fix))


class Joiner:
    def __init__(self, node: Node, host: str, port: int, pools: list[str]) -> None:
        self.node, self.host, self.port, self.ray = node, host, port, RayNode(node)
        self.report = protocol.Report(
            process=uuid.uuid4().hex,
            address=node.address.ip,
            pools=pools,
            software=protocol.software(node.env),
            settings=protocol.settings(node.values),
        )
        self._credential = protocol.credential(environment.ray_token(node.env))
        self._orders = Orders(note="it does not answer")
        self._heard = self._admitted = time.monotonic()
        self._generation: str | None = None
        self._ray_stopped = -float("inf")
        self._news = threading.Event()

    def run(self) -> None:
        self.node.server.start()
        heartbeat = threading.Thread(target=self._beat, daemon=True)
        heartbeat.start()
        try:
            self._follow(Preparation(self.node))
        except DavitError as error:
            self.report.trouble = self.node.console.clean(str(error.faults[0]).partition("\n")[0])
            raise
        finally:
            self.ray.stop()
            self.report.gone = True
            self._news.set()
            heartbeat.join(5)

    def _beat(self) -> None:
        while True:
            self._news.clear()
            is_last = self.report.gone
            try:
                self._orders, self._heard = self._exchange(), time.monotonic()
            except OSError as error:
                if time.monotonic() - self._heard > self.node.values.recovery.node_timeout_seconds:
                    self._orders = Orders(note=error.strerror or str(error))
            if is_last:
                return
            self._news.wait(protocol.HEARTBEAT_SECONDS / (1 if self.report.generation else 3))

    def _exchange(self) -> Orders:
        body, headers = self.report.model_dump_json().encode(), {"Authorization": self._credential}
        status, answer = ask(self.host, self.port, "/join", timeout=3, body=body, headers=headers)
        if status == protocol.WRONG_TOKEN:
            fault = ("RAY_AUTH_TOKEN", "differs from the head's", environment.TOKEN_FIX)
            return Orders(refusal=[fault])
        with contextlib.suppress(ValidationError):
            if status == 200:
                return Orders.model_validate_json(answer)
        raise OSError(f"what answers there is not a Davit head (status {status})")

    def _follow(self, preparation: Preparation) -> None:
        node, shutdown = self.node, self.node.values.shutdown
        leave_by = float("inf")
        while True:
            orders = self._orders
            if orders.refusal:
                raise Refusal(*(Fault(*fault) for fault in orders.refusal))
            if orders.ending == "failed":
                raise Failure(Fault("", f"The head gave up. {orders.note}"))
            if node.stopping and not self.report.leaving:
                self._tell(leaving=True)
                node.status.enter(JOINER, "draining")
                patience = shutdown.delay_seconds + shutdown.grace_seconds + EXIT_SECONDS
                leave_by = time.monotonic() + patience
            # The head drains its requests first, and then ends the generation.
            is_needed = self.report.generation and self.report.generation == orders.generation
            may_leave = not is_needed or node.hurried or time.monotonic() > leave_by
            if orders.ending or (self.report.leaving and may_leave):
                return
            if not self.report.leaving:
                self._tell(prepared=preparation.done())
                self._obey(orders)
                self._show(orders)
            time.sleep(TICK * (4 if is_needed and self.report.prepared else 1))

    def _tell(self, **news: object) -> None:
        for name, value in news.items():
            if getattr(self.report, name) != value:
                setattr(self.report, name, value)
                self._news.set()

    def _obey(self, orders: Orders) -> None:
        if self._generation and self._generation != orders.generation:
            self._leave_ray(None)
        since_stop = time.monotonic() - self._ray_stopped
        if orders.generation and not self._generation:
            if self.report.trouble and since_stop < RETRY_SECONDS:
                return
            if since_stop < RELEASE_SECONDS and memory_in_the_way(self.node, orders.gpus):
                return
            self._generation = orders.generation
            self.ray.start(orders.gpus, (orders.ray_host, orders.ray_port))
        try:
            if daemon := self.ray.dead_daemon():
                self._leave_ray(f"Ray's {daemon} died")
            elif self.ray.is_up():
                self._tell(generation=self._generation, trouble=None)
        except Failure as failure:
            self._leave_ray(f"Ray {failure.faults[0].message}")

    def _leave_ray(self, trouble: str | None) -> None:
        self._tell(generation=None, trouble=trouble)
        if trouble:
            self.node.console.say(trouble)
        self.ray.stop()
        self._generation, self._ray_stopped = None, time.monotonic()

    def _show(self, orders: Orders) -> None:
        node, head = self.node, with_port(self.host, self.port)
        if orders.gpus or (time.monotonic() - self._heard < 3 and orders.note.endswith("spare")):
            self._admitted = time.monotonic()
        if self.report.generation and self.report.prepared:
            if not node.status.engines[JOINER]["ready"]:
                node.console.say(f"Joined {head} as {node.address.ip}, with {orders.gpus} GPUs")
            node.status.enter(JOINER, "ready")
        elif orders.gpus:
            node.status.enter(JOINER, "waiting" if self.report.prepared else "preparing")
        else:
            node.status.enter(JOINER, "waiting")
            node.console.progress("head", f"Waiting for the head at {head}: {orders.note}")
            if time.monotonic() - self._admitted > node.values.startup.join_seconds:
                raise never_joined(head, node.values.startup.join_seconds, orders.note)


def idle(node: Node) -> None:
    """The layout fits on the head. Staying up keeps an orchestrator from restarting this node."""
    node.server.start()
    node.status.enter(JOINER, "ready")
    node.console.say("The layout fits on the head, so this node is idle")
    while True:
        node.pause(1)
