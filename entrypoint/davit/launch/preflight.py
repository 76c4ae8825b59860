"""What this host must have before anything starts. None of it needs vLLM imported."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence

from davit.errors import Fault, Refusal
from davit.facts.gpus import LiveGpu
from davit.facts.release import installed_version
from davit.launch import environment
from davit.launch.network import port_fault
from davit.launch.node import Node
from davit.plan import Plan, shm_bytes
from davit.plan.live import check_free_memory
from davit.plan.types import Engine, PoolCard
from davit.plan.words import size

RELEASE_SECONDS = 60
"""How long a driver may take to free a killed process's memory."""
INSTALL = "pip install 'vllm-davit[engine]'"


def require(package: str) -> None:
    if not installed_version(package):
        raise Refusal(Fault(package, "is not installed, and Davit needs it to serve", INSTALL))


def shm_fault(plan: Plan) -> Fault | None:
    needed = shm_bytes(plan)
    try:
        stat = os.statvfs("/dev/shm")
        free = stat.f_bavail * stat.f_frsize if stat.f_blocks else needed  # no blocks: no limit
    except OSError:
        free = 0
    if free >= needed:
        return None
    gib = math.ceil(2 * needed / 2**30)
    fix = f"add --shm-size={gib}g to docker run, or raise the chart's shmSize"
    return Fault("/dev/shm", f"has {size(free)} free, and this layout needs {size(needed)}", fix)


def fitting_pools(
    plan: Plan, gpus: Sequence[LiveGpu] | None, named: str | None, *, head: bool
) -> list[PoolCard]:
    """The pools that this host could be a node of, likeliest first."""
    pools = list(plan.pools)
    if named and named not in (names := [pool.name for pool in pools]):
        raise Refusal(Fault("--pool", f"there is no pool {named}", f"use {' or '.join(names)}"))
    if head and named and named != pools[0].name:
        fix = "start this node with --join, and the head on a node of that pool"
        raise Refusal(Fault("--pool", f"the head belongs in pool {pools[0].name}", fix))
    pools = pools[:1] if head else [pool for pool in pools if named in (None, pool.name)]
    if gpus is None:
        return pools
    fitting = [pool for pool in pools if pool.gpus_per_node <= len(gpus)]
    if not fitting:
        least = min(pools, key=lambda pool: pool.gpus_per_node)
        fix = "lower it; in a container, check --gpus and CUDA_VISIBLE_DEVICES"
        if not gpus:
            fix = "check `nvidia-smi` and docker's --gpus; `davit rehearse` needs no GPU"
        message = f"is {least.gpus_per_node}, but this host shows {len(gpus)} NVIDIA GPUs"
        raise Refusal(Fault(f"pools.{least.name}.gpusPerNode", message, fix))

    def distance(pool: PoolCard) -> tuple[float, int]:
        mismatch = abs(pool.card_bytes / gpus[0].total_bytes - 1)
        return round(mismatch, 1), len(gpus) - pool.gpus_per_node

    best = min(map(distance, fitting))
    return sorted((pool for pool in fitting if distance(pool)[0] == best[0]), key=distance)


def check_host(node: Node, pool: str | None) -> list[PoolCard]:
    """Raises Refusal with every fault. Returns the pools that this host fits."""
    plan, values = node.plan, node.values
    faults: list[Fault | None] = []
    pools: list[PoolCard] = []
    gpus = node.site.read_gpus() if node.site.read_gpus else None
    try:
        pools = fitting_pools(plan, gpus, pool, head=node.is_head)
        if gpus and (node.is_head or plan.uses_ray):
            for warning in check_free_memory(plan, gpus[: pools[0].gpus_per_node]):
                node.console.say(f"Warning: {warning}")
    except Refusal as refusal:
        faults += refusal.faults
    if plan.uses_ray:
        try:
            require("ray")
            environment.ray_token({**node.environ, **values.vllm.env})
        except Refusal as refusal:
            faults += refusal.faults
    if node.site.loads_model:
        faults.append(shm_fault(plan))
    faults.append(port_fault("statusPort", node.status_host, values.status_port))
    if node.is_head and node.site.loads_model:
        host = node.site.api_host or ""
        faults += [port_fault(f"{engine.key}port", host, engine.port) for engine in plan.engines]
    if node.is_head and plan.uses_ray:
        faults.append(port_fault("ray.port", "", values.ray.port))
    if any(faults):
        raise Refusal(*filter(None, faults))
    return pools


def memory_in_the_way(node: Node, count: int) -> Refusal | None:
    try:
        if node.site.read_gpus:
            check_free_memory(node.plan, node.site.read_gpus()[:count])
    except Refusal as refusal:
        return refusal
    return None


def await_release(node: Node, engine: Engine) -> None:
    """Waits for a killed engine's port and memory. If they stay taken, vLLM has the last word."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while time.monotonic() < deadline:
        fault = port_fault(f"{engine.key}port", node.site.api_host or "", engine.port)
        # Beside other engines, the plan's memory is never all free.
        if not fault and len(node.plan.engines) == 1:
            refusal = memory_in_the_way(node, node.plan.pools[0].gpus_per_node)
            fault = refusal.faults[0] if refusal else None
        if not fault:
            return
        node.console.progress("release", f"Waiting for {fault.key} to be freed")
        node.pause(0.2)
