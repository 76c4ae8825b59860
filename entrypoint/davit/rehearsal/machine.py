"""The simulated machine: its cards, its addresses, and what it cannot do."""

from __future__ import annotations

import contextlib
import ipaddress
import math
from collections.abc import Callable
from pathlib import Path

import psutil

from davit.errors import Fault, Refusal
from davit.facts import Facts
from davit.facts.gpus import LiveGpu, card_bytes
from davit.facts.release import PINNED
from davit.launch.node import Launch, Site
from davit.plan import Plan
from davit.plan.words import size
from davit.rehearsal import CACHE_CEILING, DEFAULT_CACHE_BYTES, GPU_COUNT, SWITCH
from davit.values import Pool

DEFAULT_CARD = "H100-80GB"
PLACEMENT_ONLY = "add --placement-only, which tries the layout on real Ray and loads no weights"
MIB = 2**20
# RAM as measured on vLLM 0.35.0, rounded up.
RAY_NODE_BYTES, PARENT_BYTES, PROCESS_BYTES = 350 * MIB, 1000 * MIB, 300 * MIB


def default_gpus() -> list[LiveGpu]:
    """For values with no pools."""
    total = card_bytes(Pool.model_validate({"gpu": DEFAULT_CARD}))
    return [LiveGpu(0, "GPU-simulated", DEFAULT_CARD, total, total)]


def address(index: int, plan: Plan) -> str:
    """Ray takes 127.0.0.1 to mean the machine's outer address, so its nodes start at .2."""
    return str(ipaddress.ip_address("127.0.0.2") + index) if plan.uses_ray else "127.0.0.1"


def site(
    *,
    api_host: str | None = None,
    loads_model: bool = True,
    confine: Callable[[], None] | None = None,
) -> Site:
    return Site(None, api_host, ("davit.rehearsal.worker",), loads_model, confine)


def _cache_bytes(plan: Plan) -> int:
    """An uncapped cache must still hold one request of the length that the values ask for."""
    least = [engine.memory.least_cache_bytes for engine in plan.engines if engine.memory]
    return max([DEFAULT_CACHE_BYTES, *(math.ceil(1.1 * each) for each in least)])


def simulated(launch: Launch) -> Launch:
    plan = launch.plan
    ours = {SWITCH: "1", GPU_COUNT: str(plan.pools[0].gpus_per_node)}
    defaults = {"OMP_NUM_THREADS": "1", CACHE_CEILING: str(_cache_bytes(plan))}
    environ = {**defaults, **launch.environ, **ours}
    environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray would hold the simulated GPUs against it
    return Launch(launch.values, launch.facts, plan, environ)


def check_release(facts: Facts) -> None:
    if not facts.release.is_pinned:
        message = f"is {facts.release.version}, and the simulated GPUs need {PINNED}"
        raise Refusal(Fault("vllm", message, "pip install 'vllm-davit[engine]'"))


def model_faults(facts: Facts) -> list[Fault]:
    """What the config shows. The platform checks the rest, when vLLM has read its flags."""
    faults = []
    for key, engine in facts.engines.items():
        model, shape = engine.model, engine.model.shape
        asked = {
            "quantized weights": model.quantization,
            "a quantized KV cache": model.cache_dtype_bytes < 2,
            "expert layers": shape and shape.experts,
            "a latent (MLA) cache": shape and shape.latent,
            "state-space layers": shape and any(layer.kind == "state" for layer in shape.layers),
            "pooling": model.pooling,
        }
        if missing := ", ".join(name for name, present in asked.items() if present):
            message = f"a rehearsal cannot simulate {missing}"
            faults.append(Fault(f"{key}model.name", message, PLACEMENT_ONLY))
    return faults


def available_bytes() -> int:
    """The host's free RAM, or this container's limit if that is less."""
    limits = [psutil.virtual_memory().available]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def memory_faults(plan: Plan, *, placement_only: bool) -> list[Fault]:
    nodes = len(plan.nodes) if plan.uses_ray else 1
    needed = nodes * RAY_NODE_BYTES + PARENT_BYTES
    if not placement_only:
        needed += (nodes - 1) * PARENT_BYTES
        for engine in plan.engines:
            needed += (engine.gpus + plan.layout.data + 1) * PROCESS_BYTES
            if memory := engine.memory:
                cache = memory.kv_cache_bytes if memory.kv_cache_capped else _cache_bytes(plan)
                needed += engine.gpus * (memory.weights_bytes + cache)
    if needed <= (available := available_bytes()):
        return []
    message = (
        f"rehearsing {plan.layout.gpus_used} GPUs on {nodes} nodes takes about {size(needed)} of "
        f"RAM, and this machine has {size(available)} free"
    )
    return [Fault("pools", message, "rehearse fewer nodes" if placement_only else PLACEMENT_ONLY)]
