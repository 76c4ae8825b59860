"""The replica's nodes as the head sees them: gathers them into Ray, and notices a loss.

Every restart of the engine gets a new Ray, a generation. That frees placement groups and kills
stuck workers on every node, whatever state the old one was in.
"""

from __future__ import annotations

import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Literal

from davit.errors import Failure, Fault
from davit.launch import environment, protocol
from davit.launch.node import Node
from davit.launch.ray_node import RayNode
from davit.launch.roster import Member, Roster

RAY_TRIES = 3
FAREWELL_SECONDS = 5
STRAGGLER_SECONDS = 10
"""After a restart, how long to wait for nodes that the layout can do without."""


class Cluster:
    def __init__(self, node: Node) -> None:
        self.node, self.ray = node, RayNode(node)
        self._pools = {pool.name: pool for pool in node.plan.pools}
        self._head_pool = node.plan.pools[0]
        self._planned = sum(pool.nodes for pool in self._pools.values())
        self._needed = Counter({self._head_pool.name: -1})
        for span in node.plan.spans:
            self._needed[span.pool] += span.nodes if span.used else 0
        self._serving: dict[str, Member] = {}
        self._opened = 0.0
        self._has_formed = False
        self._ray_failures = 0
        head = protocol.Report(
            process="head",
            address=node.address.ip,
            pools=[],
            software=protocol.software(node.env),
            settings=protocol.settings(node.values),
        )
        seats = {
            name: (pool.nodes - (pool is self._head_pool), pool.gpus_per_node)
            for name, pool in self._pools.items()
        }
        patience = node.values.recovery.node_timeout_seconds
        self.roster = Roster(head, environment.ray_token(node.env), seats, patience)
        node.server.on_join = self.roster.on_join
        node.status.about["ray"] = node.address.ip, node.values.ray.port
        self._members()

    def _members(self) -> dict[str, Member]:
        members = self.roster.members()
        self.node.status.count_nodes(self._planned, [self.node.address.ip, *members])
        return members

    def open(self) -> None:
        """Starts a generation, unless one is open. Call `poll` until joiners are let in."""
        if not self._opened:
            self._opened = time.monotonic()
            self.ray.start(self._head_pool.gpus_per_node)

    def poll(self) -> dict[str, Member]:
        """The joiners that are in this generation and ready for an engine."""
        if not self.roster.orders.generation and self._is_ray_up():
            self.roster.orders = protocol.Orders(
                generation=uuid.uuid4().hex,
                ray_host=self.node.address.ip,
                ray_port=self.node.values.ray.port,
            )
        generation = self.roster.orders.generation
        members = self._members()
        return {
            address: member
            for address, member in members.items()
            if generation
            and member.report.generation == generation
            and member.report.prepared
            and not (member.report.leaving or member.report.trouble)
        }

    def _is_ray_up(self) -> bool:
        """Ray gives itself a fixed 30 s to start, which a busy node can miss."""
        try:
            if is_up := self.ray.is_up():
                self._ray_failures = 0
        except Failure as failure:
            self._ray_failures += 1
            if self._ray_failures == RAY_TRIES:
                raise
            self.node.console.say(f"Trying again. Ray {failure.faults[0].message}")
            self.ray.stop()
            self.ray.start(self._head_pool.gpus_per_node)
            return False
        return is_up

    def form(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Waits for the nodes. Raises Failure at the deadline."""
        self.open()
        while not self._is_enough(ready := self.poll()):
            if self.ray.dead_daemon():
                self.close()
                self.open()
            meanwhile()
            self._wait_for_more(len(ready))
            self.node.pause()
        self.node.console.say(f"Joined: {self._tally(ready)}")
        self.roster.forget_complaints()
        self._serving, self._has_formed = ready, True

    def _is_enough(self, ready: dict[str, Member]) -> bool:
        if len(ready) + 1 == self._planned:
            return True
        may_do_without = self._has_formed and time.monotonic() - self._opened > STRAGGLER_SECONDS
        return may_do_without and not self._needed - Counter(m.pool for m in ready.values())

    def _tally(self, members: dict[str, Member]) -> str:
        gpus = sum(self._pools[member.pool].gpus_per_node for member in members.values())
        all_gpus = sum(pool.nodes * pool.gpus_per_node for pool in self._pools.values())
        return (
            f"{len(members) + 1} of {self._planned} nodes, "
            f"{gpus + self._head_pool.gpus_per_node} of {all_gpus} GPUs"
        )

    def _wait_for_more(self, ready: int) -> None:
        members, startup = self.roster.members(), self.node.values.startup
        troubles = [f"{at}: {m.report.trouble}" for at, m in members.items() if m.report.trouble]
        details = "".join(f"; {text}" for text in (*troubles, *self.roster.complaints()))
        is_short = len(members) + 1 < self._planned
        if not is_short:
            details += f"; {len(members) - ready} still preparing"
        self.node.console.progress("nodes", f"Waiting: {self._tally(members)}{details}")
        # A node that is here but slow has its own deadline for its download.
        limit = startup.join_seconds + (0 if is_short or troubles else startup.timeout_seconds)
        if time.monotonic() - self._opened > limit:
            raise Failure(
                Fault(
                    "pools",
                    f"after {limit} s there are {self._tally(members)}{details}",
                    f"run `davit serve --join {self.node.address.ip}` with the same values on "
                    "every other node, lower the pools' nodes, or raise startup.joinTimeoutSeconds",
                )
            )

    def loss(self) -> tuple[Literal["node-lost", "node-left"], str] | None:
        """What has happened to a node that the running engine may have ranks on."""
        if daemon := self.ray.dead_daemon():
            return "node-lost", f"Ray's {daemon} died on the head"
        members = self._members()
        for address, was in self._serving.items():
            now = members.get(address)
            if now is None or now.report.process != was.report.process:
                return "node-lost", f"node {address} is gone"
            if now.report.trouble or now.report.generation != was.report.generation:
                return "node-lost", f"node {address}: {now.report.trouble or 'it left Ray'}"
            if now.report.leaving:
                return "node-left", f"node {address} was told to stop"
        return None

    def close(self) -> None:
        self.roster.orders = protocol.Orders(note="the head is restarting Ray")
        self._serving, self._opened = {}, 0.0
        self.ray.stop()

    def dismiss(self, cause: str | None) -> None:
        """Tells the joiners to end as the head does."""
        self.roster.orders = protocol.Orders(
            ending="failed" if cause else "stopped", note=cause or ""
        )
        deadline = time.monotonic() + FAREWELL_SECONDS
        while self.roster.members() and time.monotonic() < deadline:
            time.sleep(0.05)
