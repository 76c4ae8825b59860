"""Compares a plan with the memory that is really free, just before the start."""

from __future__ import annotations

import math
from collections.abc import Sequence

from davit.errors import Fault, Refusal
from davit.facts.gpus import LiveGpu
from davit.plan.types import Engine, Plan
from davit.plan.words import MIB, quantity, set_option, size

LEAST_FREE = 0.5
"""An engine that takes whatever is free is refused below this part of what it planned on."""
NOTABLE = 0.9
HOLDERS_NAMED = 4


def _certain(engine: Engine) -> int:
    memory = engine.memory
    if memory is None or not memory.reliable:
        return 0
    cache = memory.kv_cache_bytes if memory.kv_cache_capped else memory.least_cache_bytes
    return memory.weights_bytes + memory.least_overhead_bytes + cache


def _required(engine: Engine, gpu: LiveGpu) -> int:
    """vLLM's own start-up check wants its share free, whether or not it will use it."""
    return max(_certain(engine), math.ceil(gpu.total_bytes * (engine.utilization or 0)))


def _planned(engine: Engine, gpu: LiveGpu) -> int:
    planned = min(engine.memory.budget_bytes, gpu.total_bytes) if engine.memory else 0
    return max(planned, _required(engine, gpu))


def check_free_memory(plan: Plan, gpus: Sequence[LiveGpu]) -> tuple[str, ...]:
    """Raises Refusal for the GPUs of this node that lack the memory; returns warnings."""
    faults, warnings = [], []
    for position, gpu in enumerate(gpus[: max(span.used for span in plan.spans)]):
        engines = [engine for engine in plan.engines if position < engine.gpus]
        required = sum(_required(engine, gpu) for engine in engines)
        planned = sum(_planned(engine, gpu) for engine in engines)
        greedy = any(engine.utilization is None for engine in engines)
        where, state = f"GPU {gpu.index} ({gpu.name})", _state(gpu)
        if gpu.free_bytes < required:
            message = f"{state}; the plan needs at least {size(required)}"
        elif greedy and gpu.free_bytes < LEAST_FREE * planned:
            message = f"{state}; without a byte cap, vLLM would take all that the others have left"
        else:
            if gpu.free_bytes < NOTABLE * planned:
                warnings.append(f"{where}: {state}; the plan counts on {size(planned)}.")
            continue
        faults.append(Fault(where, message, _fix(engines, gpu)))
    if faults:
        raise Refusal(*faults)
    return tuple(warnings)


def _state(gpu: LiveGpu) -> str:
    state = f"{size(gpu.free_bytes)} of {size(gpu.total_bytes)} is free"
    named = [f"{h.name} (pid {h.pid}) {size(h.used_bytes)}" for h in gpu.holders[:HOLDERS_NAMED]]
    rest = gpu.total_bytes - gpu.free_bytes - sum(h.used_bytes for h in gpu.holders[:HOLDERS_NAMED])
    if rest > 0.02 * gpu.total_bytes:
        others = "other processes" if named else "processes that cannot be seen from here"
        named.append(f"{others} {size(rest)}")
    return state + (f", and the rest is held by {', '.join(named)}" if named else "")


def _fix(engines: Sequence[Engine], gpu: LiveGpu) -> str:
    otherwise = "free the GPU, or choose others with CUDA_VISIBLE_DEVICES"
    memory = engines[0].memory
    if len(engines) > 1 or memory is None:
        return f"lower the caps to {size(gpu.free_bytes)} in all, {otherwise}"
    left = gpu.free_bytes - memory.weights_bytes
    cap = (
        max((left - memory.overhead_bytes) // MIB, math.ceil(memory.least_cache_bytes / MIB)) * MIB
    )
    if cap + memory.least_overhead_bytes > left:
        return f"no cap fits beside {size(memory.weights_bytes)} of weights: {otherwise}"
    changes: dict[str, object] = {"memory.kvCache": quantity(cap)}
    if "--gpu-memory-utilization" in engines[0].argv:
        changes |= {"memory.utilization": None, "memory.limit": None}
    option = set_option(changes)
    return f"{option} would fit (about {cap // memory.kv_bytes_per_token:,} tokens); or {otherwise}"
