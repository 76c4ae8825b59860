"""Faults to inject into a serving replica, and the timing of its recovery."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from testbed.api import Traffic
from testbed.programs import until
from testbed.replica import Replica, ranks


def _far_worker(replica: Replica) -> psutil.Process:
    placed = ranks(replica.head.output).values()
    return psutil.Process(next(pid for address, pid in placed if address == replica.link.far))


def _kill_engine_core(replica: Replica) -> None:
    replica.head.named("VLLM::EngineCore").kill()


def _restart_head(replica: Replica) -> None:
    """As an orchestrator would, once the old one's processes are gone."""
    until(
        lambda: replica.joiner.output.rfind("Waiting") > replica.joiner.output.rfind("Joined"), ""
    )
    replica.start_head()


def _kill_warm_parent(replica: Replica) -> None:
    children = psutil.Process(replica.joiner.process.pid).children()
    next(each for each in children if "davit.launch.warm.parent" in each.cmdline()).kill()


def _kill_node(replica: Replica) -> None:
    replica.joiner.kill_family()


@dataclass(frozen=True)
class Fault:
    layout: str
    inject: Callable[[Replica], object]
    repair: Callable[[Replica], object] = lambda _: None
    """What the world does once Davit has noticed."""
    is_hang: bool = False


FAULTS = {
    "killed worker, TP": Fault("TP 3", lambda replica: _far_worker(replica).kill()),
    "killed engine core": Fault("TP 3", _kill_engine_core),
    "stopped worker": Fault("TP 3", lambda replica: _far_worker(replica).suspend(), is_hang=True),
    "killed worker, DP": Fault("DP 2", lambda replica: _far_worker(replica).kill()),
    "killed raylet": Fault("DP 2", lambda replica: replica.joiner.named("raylet").kill()),
    "killed warm parent": Fault("DP 2", _kill_warm_parent),
    "killed node": Fault("DP 2", _kill_node, Replica.start_joiner),
    "partition": Fault("DP 2", lambda r: r.link.cut(), lambda r: r.link.mend(), is_hang=True),
    "killed head": Fault("DP 2", lambda replica: replica.head.stop(signal.SIGKILL), _restart_head),
}


@dataclass(frozen=True)
class Outcome:
    unready: float
    """Seconds from the fault until the replica left the Service."""
    noticed: float
    """Seconds from the fault until Davit began the restart."""
    recovered: float
    """Seconds from then until an answer."""
    texts: set[str]


def suffer(replica: Replica, fault: Fault, key: str = "") -> Outcome:
    """Under steady requests."""

    def is_restarting() -> bool:
        gone = replica.head.process.poll() is not None
        return gone or replica.status()["engines"]["main"]["phase"] != "ready"

    with Traffic(key) as traffic:
        until(lambda: traffic.answers, "an answer before the fault")
        began = time.monotonic()
        fault.inject(replica)
        until(lambda: not replica.is_ready(), "the replica to leave the Service")
        unready = time.monotonic()
        until(is_restarting, "a restart")
        noticed = time.monotonic()
        fault.repair(replica)
        replica.await_ready()
        ready = time.monotonic()
        answered = until(lambda: traffic.first_answer_after(ready - 0.5), "an answer")
    texts = {text for _, _, text in traffic.answers}
    return Outcome(unready - began, noticed - began, answered - noticed, texts)
