"""One engine's `vllm serve` command and variables."""

from __future__ import annotations

import math
from typing import Any

from davit.facts import Facts
from davit.facts.flags import flag_words
from davit.plan.memory import Sizing, is_extensible
from davit.plan.placement import Placement
from davit.plan.problem import PACK_STRATEGY, Subject
from davit.plan.types import Engine
from davit.values import Colocated, Values

RANKS_PER_SERVER = 4
MOST_SERVERS = 8
"""vLLM would start an API server, a process of over 1 GB, for every data-parallel rank."""


def _length(subject: Subject, sizing: Sizing, facts: Facts) -> int | str | None:
    if subject.length:
        return subject.length
    if facts.release.fits_length:
        return "auto"
    shape, memory = subject.model.shape, sizing.memory
    shortened = shape and memory and memory.max_model_len < (shape.default_length or 0)
    return memory.max_model_len if memory and shortened else None


def _layout_flags(sizing: Sizing, placement: Placement, facts: Facts) -> dict[str, Any]:
    sizes = sizing.sizes
    flags: dict[str, Any] = {"tensor-parallel-size": sizes.tensor}
    if sizes.pipeline > 1:
        flags["pipeline-parallel-size"] = sizes.pipeline
    if sizes.data > 1:
        flags["data-parallel-size"] = sizes.data
    if placement.strategy:
        flags["data-parallel-size-local"] = placement.local
        flags["data-parallel-backend"] = "ray"
        flags["data-parallel-address"] = facts.head_address
    if placement.nodes_used > 1:
        flags["distributed-executor-backend"] = "ray"
    if sizes.expert:
        flags["enable-expert-parallel"] = True
    if sizes.data > 1:
        flags["api-server-count"] = min(MOST_SERVERS, math.ceil(sizes.data / RANKS_PER_SERVER))
    return flags


def engine_of(
    subject: Subject,
    given: Values | Colocated,
    sizing: Sizing,
    placement: Placement,
    port: int,
    values: Values,
    facts: Facts,
) -> Engine:
    location, served = subject.model.location, given.model.served_name or given.model.name
    flags = {
        "revision": given.model.revision,
        "served-model-name": served if served != location else None,
        "port": port,
        **_layout_flags(sizing, placement, facts),
        "max-model-len": _length(subject, sizing, facts),
        "gpu-memory-utilization": sizing.share,
        "kv-cache-memory-bytes": sizing.cache_cap,
        **dict(sorted(subject.args.items())),
    }
    words = [
        w for name, value in flags.items() if value is not None for w in flag_words(name, value)
    ]
    env = values.vllm.env | given.vllm.env
    if placement.strategy:
        env[PACK_STRATEGY] = placement.strategy
    checked = sizing.cache_cap or not is_extensible(subject, facts.release)
    return Engine(
        name=subject.name,
        model=location,
        revision=given.model.revision,
        served_name=served,
        port=port,
        argv=("vllm", "serve", location, *words),
        env=dict(sorted(env.items())),
        memory=sizing.memory,
        utilization=(sizing.share or facts.release.default_share) if checked else None,
        key=subject.key,
        gpus=sizing.sizes.gpus,
    )
