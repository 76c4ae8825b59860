"""The planner's input: values and facts joined, in a form that advice can vary."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from davit.facts import Facts, PoolFacts, engines_of
from davit.facts.model import ModelFacts
from davit.facts.release import Release
from davit.values import Values

PACK_STRATEGY = "VLLM_RAY_DP_PACK_STRATEGY"


class Sizes(NamedTuple):
    tensor: int
    pipeline: int
    data: int
    expert: bool = False

    @property
    def world(self) -> int:
        """GPUs of one data-parallel rank."""
        return self.tensor * self.pipeline

    @property
    def gpus(self) -> int:
        return self.world * self.data

    def __str__(self) -> str:
        return f"tensor {self.tensor} x pipeline {self.pipeline} x data {self.data}"


@dataclass(frozen=True)
class Caps:
    utilization: float | None = None
    limit: int | None = None
    kv_cache: int | None = None
    variable: str | None = None
    """The scheduler's variable, if the cache's size comes from it."""


@dataclass(frozen=True)
class Subject:
    """One engine to be planned."""

    name: str
    key: str
    model: ModelFacts
    args: Mapping[str, Any]
    variables: Mapping[str, str]
    length: int | None
    caps: Caps

    @property
    def cache_key(self) -> str:
        return self.caps.variable or f"{self.key}memory.kvCache"


@dataclass(frozen=True)
class Problem:
    release: Release
    pools: tuple[PoolFacts, ...]
    subjects: tuple[Subject, ...]
    tensor: int | None
    pipeline: int | None
    data: int | None
    expert: bool
    strategy: str | None

    @property
    def main(self) -> Subject:
        return self.subjects[0]

    @property
    def gpus(self) -> int:
        return sum(pool.nodes * pool.gpus for pool in self.pools)

    @property
    def deep_ep(self) -> bool:
        backend = self.main.args.get("all2all-backend") or self.main.variables.get(
            "VLLM_ALL2ALL_BACKEND"
        )
        return backend in ("deepep_high_throughput", "deepep_low_latency")


def problem_of(values: Values, facts: Facts) -> Problem:
    subjects = []
    for name, key, engine in engines_of(values):
        caps = Caps(engine.memory.utilization, engine.memory.limit, engine.memory.kv_cache)
        if facts.scheduler_cap and not key:
            caps = Caps(kv_cache=facts.scheduler_cap[1], variable=facts.scheduler_cap[0])
        known = facts.engines[key]
        args, length = known.arguments.values, engine.model.max_model_len
        subjects.append(Subject(name, key, known.model, args, known.variables, length, caps))
    wish = values.parallelism
    tensor, pipeline, data = (
        None if size == "auto" else size for size in (wish.tensor, wish.pipeline, wish.data)
    )
    strategy = values.vllm.env.get(PACK_STRATEGY)
    return Problem(
        facts.release, facts.pools, tuple(subjects), tensor, pipeline, data, wish.expert, strategy
    )
