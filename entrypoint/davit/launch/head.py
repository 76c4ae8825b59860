"""Node 0: prepares, gathers the other nodes, and runs a supervisor for each engine."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from davit.errors import DavitError, Failure, Fault
from davit.launch.cluster import Cluster
from davit.launch.node import Node
from davit.launch.preparation import Preparation
from davit.launch.processes import Stopping
from davit.launch.supervisor import Supervisor


class Head:
    """Lives inside `with node`. On leaving, it tells the joiners how it ended."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.cluster = Cluster(node) if node.plan.uses_ray else None
        self.errors: dict[str, BaseException] = {}
        self._threads: list[threading.Thread] = []
        if not self.cluster:
            node.status.count_nodes(1, [node.address.ip])
        node.server.start()

    def __enter__(self) -> Head:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.node.signals = max(self.node.signals, 1)
        for thread in self._threads:
            thread.join()
        if self.cluster:
            failed = error is not None and not isinstance(error, Stopping)
            self.cluster.dismiss(self.node.console.clean(str(error)) if failed else None)

    def start(self) -> None:
        node, began = self.node, time.monotonic()
        node.console.say("Importing vLLM, and checking its patches and flags")
        preparation = Preparation(node)
        while not preparation.done():
            if self.cluster and preparation.flags_accepted():
                self.cluster.open()
                self.cluster.poll()
            node.pause()
        for engine in node.plan.engines:
            if fault := preparation.hopeless.get(engine.name):
                self._give_up(engine.name, Failure(fault))
                continue
            supervisor = Supervisor(node, engine, self.cluster, time.monotonic() - began)
            self._threads.append(threading.Thread(target=self._supervise, args=(supervisor,)))
            self._threads[-1].start()

    def _supervise(self, supervisor: Supervisor) -> None:
        try:
            supervisor.run()
        except Stopping:
            pass
        except Exception as error:
            self._give_up(supervisor.engine.name, error)

    def _give_up(self, name: str, error: Exception) -> None:
        self.node.status.enter(name, "failed")
        if len(self.errors) + 1 < len(self.node.plan.engines):
            self.node.console.say(f"{name}: {error}\nThe other engines go on.")
        self.errors[name] = error

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Raises Failure once every engine has given up."""
        while True:
            is_done = until()
            if len(self.errors) == len(self.node.plan.engines):
                self.raise_errors()
            if is_done:
                return
            self.node.pause()

    def is_settled(self) -> bool:
        """Every engine is ready or has given up."""
        phases = {name: state["phase"] for name, state in self.node.status.engines.items()}
        return all(phase == "ready" or name in self.errors for name, phase in phases.items())

    def raise_errors(self) -> None:
        faults: list[Fault] = []
        for error in self.errors.values():
            if not isinstance(error, DavitError):
                raise error
            faults += error.faults
        if faults:
            raise Failure(*faults)
