"""`davit doctor`: looks at this node and its replica, and changes nothing."""

from __future__ import annotations

import json
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import davit
from davit.errors import Fault, Refusal
from davit.facts import gather
from davit.facts.gpus import LiveGpu
from davit.facts.release import Release, installed_version
from davit.launch import environment, network, preflight, protocol
from davit.launch.serve import Role
from davit.plan import SHM_PER_ENGINE, SHM_PER_WORKER, Plan, make_plan
from davit.plan.live import check_free_memory
from davit.plan.words import size
from davit.values import Values
from davit.values.runtime import RuntimeValues
from davit_patches.status import survey

CONNECT_SECONDS = 3


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""

    def __str__(self) -> str:
        text = f"{self.state:<8}{self.check:<10}{self.detail}"
        return f"{text}\n{'':<18}Fix: {self.fix}" if self.fix else text


def _failed(check: str, *faults: Fault) -> list[Finding]:
    return [Finding(check, "failed", f"{f.key}: {f.message}", f.fix) for f in faults]


def _software() -> Iterator[Finding]:
    vllm, ray = installed_version("vllm"), installed_version("ray")
    try:
        preflight.require("vllm")
        Release.named(vllm or "")
        yield Finding("versions", "ok", f"Davit {davit.__version__}, vLLM {vllm}, Ray {ray}")
    except Refusal as refusal:
        yield from _failed("versions", *refusal.faults)
    if not ray:
        yield Finding("versions", "warning", "without Ray, only one node works", preflight.INSTALL)
    statuses = survey()
    for status in statuses:
        if status.state == "broken":
            fix = f"to go on without it, add {status.id} to DAVIT_PATCHES_OFF"
            yield Finding("patches", "failed", f"{status.id}: {status.detail}", fix)
    active = [status.id for status in statuses if status.state == "active"]
    yield Finding("patches", "ok", f"active: {', '.join(active) or 'none'}")


def _gpus(gpus: Sequence[LiveGpu] | None) -> Iterator[Finding]:
    if gpus is None:
        yield Finding("gpus", "ok", "simulated")
    elif not gpus:
        fix = "check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and docker's --gpus"
        yield Finding("gpus", "failed", "NVML shows no GPU", fix)
    for gpu in gpus or ():
        held = "".join(f"; {h.name} (pid {h.pid}) has {size(h.used_bytes)}" for h in gpu.holders)
        free = f"{size(gpu.free_bytes)} of {size(gpu.total_bytes)} free"
        state: Any = "ok" if gpu.free_bytes > 0.9 * gpu.total_bytes else "warning"
        yield Finding("gpus", state, f"{gpu.index}: {gpu.name}, {free}{held}")


def _room(plan: Plan | None, gpus: Sequence[LiveGpu] | None, role: Role) -> Iterator[Finding]:
    """Whether an engine could start here now."""
    free = shutil.disk_usage("/dev/shm").free
    if plan and (fault := preflight.shm_fault(plan)):
        yield from _failed("/dev/shm", fault)
    elif not plan and free < SHM_PER_ENGINE + SHM_PER_WORKER:
        yield Finding("/dev/shm", "failed", f"{size(free)} free", "docker run --shm-size=16g")
    else:
        yield Finding("/dev/shm", "ok", f"{size(free)} free")
    if plan and gpus:
        try:
            preflight.fitting_pools(plan, gpus, role.pool, head=False)
            check_free_memory(plan, gpus)
            yield Finding("memory", "ok", "the plan fits what is free")
        except Refusal as refusal:
            yield from _failed("memory", *refusal.faults)


def _reach(what: str, host: str, port: int) -> Finding:
    where = f"{what} at {network.with_port(host, port)}"
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        fix = "check that it runs, and open every TCP port between the nodes"
        return Finding("network", "failed", f"cannot reach {where}: {error}", fix)
    return Finding("network", "ok", f"reached {where}")


def _status(host: str, port: int) -> dict[str, Any] | None:
    try:
        status = json.loads(network.ask(host, port, "/status", timeout=CONNECT_SECONDS)[1])
    except (OSError, ValueError):
        return None
    return status if isinstance(status, dict) and "engines" in status else None


def _replica(status: dict[str, Any], port: int, env: Mapping[str, str]) -> Iterator[Finding]:
    for name, engine in status["engines"].items():
        state: Any = "ok" if engine["ready"] else "warning"
        state = "failed" if engine["phase"] == "failed" else state
        yield Finding("engine", state, f"{name}: {engine['phase']}, {engine['restarts']} restarts")
    nodes = status["nodes"]
    if nodes.get("joined") != nodes.get("planned"):
        detail = f"{nodes['joined']} of {nodes['planned']} have joined"
        yield Finding("nodes", "failed", detail, "the head's log says why the others are missing")
    if status["software"] != protocol.software(env):
        detail = f"this node has {protocol.software(env)}; the head has {status['software']}"
        yield Finding("versions", "failed", detail, "run the same image on every node")
    for address in status["addresses"]:
        yield _reach("a node", address, port)
    if status["ray"]:
        yield _reach("Ray's head", *status["ray"])


def examine(
    values: Values | None, environ: Mapping[str, str], role: Role, gpus: Sequence[LiveGpu] | None
) -> Iterator[Finding]:
    """`gpus` is None where they are simulated."""
    yield from _software()
    yield from _gpus(gpus)
    host, port = network.split_port(role.join) if role.join else (None, None)
    port = port or (values or RuntimeValues.model_validate({})).status_port
    env = {**environ, **(values.vllm.env if values else {})}
    plan = address = None
    try:
        address = network.own_address(role.address, host)
        yield Finding("address", "ok", f"{address.ip} on {address.interface}")
        plan = make_plan(values, gather(values, environ, gpus=gpus)) if values else None
        if host or (plan and plan.uses_ray):
            environment.ray_token(env)
    except Refusal as refusal:
        yield from _failed("plan" if address else "address", *refusal.faults)
    except OSError as error:
        yield Finding("network", "failed", f"no route to {host}: {error}", "check --join")
    status = _status(host or (address.ip if address else "127.0.0.1"), port)
    # A running engine holds the memory that a start would need.
    yield from _room(None if status else plan, gpus, role)
    if status:
        yield from _replica(status, port, env)
    elif host:
        fix = "start `davit serve` there, and open every TCP port between the nodes"
        detail = f"no head answers at {network.with_port(host, port)}"
        yield Finding("network", "failed", detail, fix)
