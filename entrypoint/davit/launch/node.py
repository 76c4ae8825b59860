"""What the head and the joiners have in common: a scratch folder, children, probes and signals."""

from __future__ import annotations

import contextlib
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from davit.errors import Refusal
from davit.facts import Facts
from davit.facts.gpus import LiveGpu
from davit.launch import environment, network, protocol
from davit.launch.console import Console
from davit.launch.processes import Family, Stopping
from davit.launch.status import Status, StatusServer
from davit.launch.warm import client, steps
from davit.launch.warm.handle import WarmParent
from davit.plan import Plan
from davit.values import Values

JOINER = "node"
LONGEST_FOLDER = 22
"""Ray puts sockets below it, and their paths may have 107 bytes."""
METRICS = "PROMETHEUS_MULTIPROC_DIR"
TICK = 0.05


@dataclass(frozen=True)
class Site:
    """How the machine differs between a real launch and a rehearsal."""

    read_gpus: Callable[[], Sequence[LiveGpu]] | None
    """None where the GPUs are simulated, and so are whatever the pools say."""
    api_host: str | None = None
    warm_steps: tuple[str, ...] = ()
    loads_model: bool = True
    confine: Callable[[], None] | None = None


@dataclass(frozen=True)
class Launch:
    """Everything that is settled before a node starts anything."""

    values: Values
    facts: Facts
    plan: Plan
    environ: Mapping[str, str]


class Node:
    def __init__(
        self, launch: Launch, site: Site, address: network.Address, console: Console, *, head: bool
    ) -> None:
        self.values, self.facts, self.plan = launch.values, launch.facts, launch.plan
        self.site, self.address, self.console, self.is_head = site, address, console, head
        self.environ = launch.environ
        self.signals = 0
        self.status = Status([engine.name for engine in self.plan.engines] if head else [JOINER])
        self.status_host = address.ip if address.is_loopback else ""
        self.own_variables: dict[str, str] = {}
        """Those that no engine's `vllm.env` may change."""
        self._warm: WarmParent | None = None
        self._exits = contextlib.ExitStack()

    @property
    def stopping(self) -> bool:
        return self.signals > 0

    @property
    def hurried(self) -> bool:
        """A second signal means: do not wait for requests."""
        return self.signals > 1

    def pause(self, seconds: float = TICK) -> None:
        """Sleeps, or raises Stopping."""
        deadline = time.monotonic() + seconds
        while not self.stopping:
            if time.monotonic() >= deadline:
                return
            time.sleep(min(TICK, seconds))
        raise Stopping

    def python(self) -> list[str]:
        """The start of a command that will import vLLM."""
        if not self._warm:
            return [sys.executable]
        self._warm.ensure()
        return self._warm.python

    @property
    def is_warm(self) -> bool:
        return self._warm is not None

    def __enter__(self) -> Node:
        with contextlib.ExitStack() as exits:
            self._listen(exits)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, self._on_signal)
                    # The process ends with the node: a late signal must not change its status.
                    exits.callback(signal.signal, number, signal.SIG_IGN)
            self.folder = _scratch_folder()
            self.family = Family(self.folder, self.site.confine)
            exits.callback(self.family.close)
            self._set_variables()
            self._warm_up()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._exits.close()
        return kind is Stopping

    def _on_signal(self, *_: object) -> None:
        self.signals += 1

    def _listen(self, exits: contextlib.ExitStack) -> None:
        port = self.values.status_port
        if fault := network.port_fault("statusPort", self.status_host, port):
            raise Refusal(fault)
        listener = exits.enter_context(network.listen(self.status_host, port))
        self.server = StatusServer(listener, self.status)
        if not self.site.api_host:
            note = Path(tempfile.gettempdir(), "davit-status-port")  # for the image's health check
            with contextlib.suppress(OSError):
                note.unlink(missing_ok=True)
                with note.open("x") as file:
                    file.write(str(port))

    def _set_variables(self) -> None:
        cards = tuple(pool.gpu for pool in self.plan.pools) if self.site.read_gpus else ()
        keeps = self.values.startup.compile_cache
        self.cache = environment.cache_folder(self.environ, cards) if keeps else None
        if keeps and not self.cache:
            self.console.say("The compile cache cannot be written: set DAVIT_CACHE_DIR to keep one")
        self.env = environment.node_environment(
            self.values, self.plan, self.environ, self.address, self.folder, self.cache
        )
        if self.plan.uses_ray and self.is_head:
            self.env["RAY_ADDRESS"] = network.with_port(self.address.ip, self.values.ray.port)
        if self.is_head and _has_many_servers(self.plan) and METRICS not in self.env:
            # vLLM would set it itself, but after the warm parent's imports have read it.
            self.env[METRICS] = str(self.folder / "metrics")
            self.clear_metrics()
        self.status.about["software"] = protocol.software(self.env)
        ours = ("PYTHONPATH", "VLLM_HOST_IP", "VLLM_CONFIG_ROOT", "RAY_ADDRESS")
        self.own_variables = {name: self.env[name] for name in ours if name in self.env}
        for variables in (self.env, *(engine.env for engine in self.plan.engines)):
            self.console.hide(environment.secrets_of(variables).values())

    def clear_metrics(self) -> None:
        """The servers add up their counters through files, which must not outlive them."""
        folder = self.folder / "metrics"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)

    def _warm_up(self) -> None:
        has_ranks = self.is_head or self.plan.uses_ray
        if not (self.values.startup.warm_parent and self.site.loads_model and has_ranks):
            return
        wanted = steps.steps(
            head=self.is_head,
            uses_ray=self.plan.uses_ray,
            architectures=[each.model.architecture for each in self.facts.engines.values()],
            extra=self.site.warm_steps,
        )
        self._warm = WarmParent(self.family, self.folder, self.env, wanted, self.console.relay)
        self.env[client.SOCKET] = str(self._warm.socket)
        self._warm.ensure()


def _has_many_servers(plan: Plan) -> bool:
    count = dict(pairwise(plan.argv)).get("--api-server-count", "1")
    return len(plan.engines) == 1 and count != "1"


def _scratch_folder() -> Path:
    base = tempfile.gettempdir()
    return Path(
        tempfile.mkdtemp(prefix="davit-", dir=base if len(base) <= LONGEST_FOLDER else "/tmp")
    )
