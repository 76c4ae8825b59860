"""What the planner decides. Everything here is frozen, and memory is per GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    tensor: int
    pipeline: int
    data: int
    gpus_used: int
    gpus_idle: int
    expert: bool = False
    data_local: int = 1
    """Data-parallel ranks that start on the head."""
    pack_strategy: str | None = None
    """vLLM's VLLM_RAY_DP_PACK_STRATEGY; None unless Ray places data-parallel ranks."""
    nodes_used: int = 1


@dataclass(frozen=True)
class Rank:
    data: int
    pipeline: int
    tensor: int


@dataclass(frozen=True)
class Node:
    """A node of the pools. Among equal nodes, Ray may choose others than the plan shows."""

    index: int
    pool: str
    gpus: int
    ranks: tuple[Rank, ...]


@dataclass(frozen=True)
class Span:
    """Consecutive nodes of one pool that use equally many GPUs."""

    pool: str
    nodes: int
    gpus: int
    used: int


@dataclass(frozen=True)
class PoolCard:
    """A pool, with its card resolved."""

    name: str
    gpu: str
    card_bytes: int
    nodes: int
    gpus_per_node: int


@dataclass(frozen=True)
class Memory:
    """One GPU of the tightest rank."""

    card_bytes: int
    budget_bytes: int
    """All that the engine is expected to take: weights, overhead and cache."""
    weights_bytes: int
    overhead_bytes: int
    kv_cache_bytes: int
    kv_bytes_per_token: int
    kv_cache_tokens: int
    kv_cache_capped: bool
    """The cache has a byte cap, so its size is exact and vLLM does not profile."""
    max_model_len: int
    full_length_requests: float
    weights_exact: bool
    """The sizes come from safetensors headers, not from the config alone."""
    least_cache_bytes: int = 0
    """The cache that one request of the required length takes."""
    least_overhead_bytes: int = 0
    """The part of the overhead that is beyond doubt."""
    reliable: bool = True
    """False for a rough estimate, on which nothing is refused."""


@dataclass(frozen=True)
class Engine:
    name: str
    model: str
    revision: str | None
    served_name: str
    port: int
    argv: tuple[str, ...]
    env: Mapping[str, str]
    memory: Memory | None
    utilization: float | None = None
    """The share of the card that vLLM's start-up check wants free; None if it wants none."""
    key: str = ""
    """What precedes this engine's keys in the values: "" or "colocated.NAME."."""
    gpus: int = 1
    """It runs on the first so many of the layout's GPUs."""


@dataclass(frozen=True)
class Plan:
    layout: Layout
    nodes: Sequence[Node]
    """Every node of the pools, the head first."""
    engines: tuple[Engine, ...]
    uses_ray: bool
    vllm_version: str
    warnings: tuple[str, ...]
    patches: tuple[str, ...]
    reasons: tuple[str, ...] = ()
    pools: tuple[PoolCard, ...] = ()
    """The head's pool first."""
    spans: tuple[Span, ...] = ()
    """`nodes` in short, however many there are."""
    scheduler_cap: int | None = None
    """The cache's bytes, where a scheduler's variable replaced the `memory` block."""

    @property
    def argv(self) -> tuple[str, ...]:
        return self.engines[0].argv

    @property
    def env(self) -> Mapping[str, str]:
        return self.engines[0].env

    @property
    def memory(self) -> Memory | None:
        return self.engines[0].memory
