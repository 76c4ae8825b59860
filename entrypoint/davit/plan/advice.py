"""Ways out of a refusal. Each is planned before it is offered."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from davit.plan.footprint import footprint_of
from davit.plan.memory import USEFUL_LENGTH
from davit.plan.problem import PACK_STRATEGY, Caps, Problem, Sizes, Subject
from davit.plan.search import (
    MOST_ADVISED_STAGES,
    Attempt,
    attempt,
    data_sizes,
    has_layout,
    is_hopeless,
    shapes,
)
from davit.plan.splitting import PARTITION
from davit.plan.words import MIB, counted, escaped, quantity, set_option

NEAREST = 3
USUAL_NODE = 8
NODE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)


@dataclass(frozen=True)
class Option:
    problem: Problem
    changes: dict[str, object]
    note: str = ""

    def then(self, problem: Problem, changes: dict[str, object], note: str = "") -> Option:
        return Option(problem, self.changes | changes, note or self.note)

    def with_engine(self, subject: Subject, changes: dict[str, object], note: str = "") -> Option:
        subjects = tuple(subject if s.key == subject.key else s for s in self.problem.subjects)
        prefix = f"colocated.{escaped(subject.name)}." if subject.key else ""
        named = {prefix + key: value for key, value in changes.items()}
        return self.then(replace(self.problem, subjects=subjects), named, note)

    @property
    def works(self) -> bool:
        return has_layout(self.problem)

    def __str__(self) -> str:
        return set_option(self.changes) + (f"  ({self.note})" if self.note else "")


def within_own_lengths(problem: Problem) -> Option:
    """Cuts each maxModelLen that vLLM would refuse as longer than the model's."""
    option = Option(problem, {})
    for subject in problem.subjects:
        shape = subject.model.shape
        allowed = subject.variables.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "").lower()
        longest = shape.longest_length if shape and shape.known else None
        if longest and (subject.length or 0) > longest and allowed not in ("1", "true"):
            shorter = replace(subject, length=longest)
            option = option.with_engine(shorter, {"model.maxModelLen": longest})
    return option


def ways_out(start: Option, failed: Attempt, may_grow: bool) -> list[str]:
    if not failed.faults:
        return [str(start)]
    found = [
        *_first(_switches(start)),
        *_first(_lengths(start, failed)),
        *_first(_caps(start, failed)),
        *itertools.islice(_layouts(start), NEAREST),
    ]
    if not found:
        found = _first(_loosened(start))
    capped = start.problem.main.caps != Caps()
    wants_gpus = failed.placement is None or (failed.sizings and not capped) or not found
    if wants_gpus:
        bases = [start] if found else [start, *_loosened(start)]
        # More GPUs seldom mend a cap, and finding that out takes a search for every count.
        bases = [base for base in bases if found or base.problem.main.caps == Caps()] or bases
        for option in _first(grown for base in bases for grown in _grown(base)):
            if not may_grow:
                return [*map(str, found), f"use {option.note}, and describe them under pools"]
            found.append(option)
    return list(map(str, found))


def _first(options: Iterable[Option]) -> list[Option]:
    return list(itertools.islice((option for option in options if option.works), 1))


def _switches(start: Option) -> Iterator[Option]:
    problem = start.problem
    if problem.strategy:
        yield start.then(replace(problem, strategy=None), {f"vllm.env.{PACK_STRATEGY}": None})
    if PARTITION in problem.main.variables:
        variables = {k: v for k, v in problem.main.variables.items() if k != PARTITION}
        even = replace(problem.main, variables=variables)
        yield start.with_engine(even, {f"vllm.env.{PARTITION}": None})
    shape = problem.main.model.shape
    if problem.expert or (shape and shape.experts):
        changes: dict[str, object] = {"parallelism.expert": str(not problem.expert).lower()}
        yield start.then(replace(problem, expert=not problem.expert), changes)


def _lengths(start: Option, failed: Attempt) -> Iterator[Option]:
    option = start
    for subject, sizing in zip(start.problem.subjects, failed.sizings, strict=False):
        if subject.length and 0 < sizing.safe_length < subject.length:
            length = sizing.safe_length
            length -= length % 1024 if length > 8192 else 0
            shorter = replace(subject, length=length)
            option = option.with_engine(shorter, {"model.maxModelLen": length})
    if option is not start:
        yield option


def _caps(start: Option, failed: Attempt) -> Iterator[Option]:
    """The least cap that holds a request; failing that, no caps."""
    if not failed.placement or not failed.sizings:
        return
    problem, option = start.problem, start
    card = min((pool.card for pool in failed.placement.eligible), key=lambda c: c.total_bytes)
    for subject, sizing in zip(problem.subjects, failed.sizings, strict=True):
        need, caps = footprint_of(subject, sizing.sizes, card, problem.release), subject.caps
        if not (sizing.faults and need) or caps.variable:
            continue
        least = need.cache.least_bytes(subject.length or min(need.own_length, USEFUL_LENGTH))
        if caps.kv_cache:
            most = (caps.limit or card.total_bytes) - need.expected
            cap = math.ceil(max(least, min(caps.kv_cache, most - MIB)) / MIB) * MIB
            changed = replace(subject, caps=replace(caps, kv_cache=cap))
            option = option.with_engine(changed, {"memory.kvCache": quantity(cap)})
        elif caps.limit and caps.limit <= card.total_bytes:
            cap = math.ceil((need.expected + least) / MIB + 1) * MIB
            changed = replace(subject, caps=replace(caps, limit=cap))
            option = option.with_engine(changed, {"memory.limit": quantity(cap)})
    for found in (option, _uncapped(start)):
        if found is not start:
            yield found


def _uncapped(start: Option) -> Option:
    option = start
    note = "Davit divides the card" if len(start.problem.subjects) > 1 else ""
    for subject in start.problem.subjects:
        caps = subject.caps
        given = {"utilization": caps.utilization, "limit": caps.limit, "kvCache": caps.kv_cache}
        changes: dict[str, object] = {f"memory.{key}": None for key in given if given[key]}
        if changes and not caps.variable:
            option = option.with_engine(replace(subject, caps=Caps()), changes, note)
    return option


def _automatic(start: Option) -> Option:
    names = [name for name in ("tensor", "pipeline", "data") if getattr(start.problem, name)]
    free = replace(start.problem, tensor=None, pipeline=None, data=None)
    return start.then(free, {f"parallelism.{name}": "auto" for name in names})


def _without_needless_expert(start: Option) -> Option:
    shape = start.problem.main.model.shape
    if start.problem.expert and shape and not shape.experts:
        return start.then(replace(start.problem, expert=False), {"parallelism.expert": "false"})
    return start


def _unbounded(start: Option) -> Option:
    option = start
    for subject in start.problem.subjects:
        if subject.length:
            option = option.with_engine(replace(subject, length=None), {"model.maxModelLen": None})
    return option


def _loosened(start: Option) -> Iterator[Option]:
    """Gives up the user's choices one after another, for when no single change is enough."""
    steps: list[Callable[[Option], Option]] = [
        _without_needless_expert,
        _automatic,
        _uncapped,
        _unbounded,
    ]
    option = start
    for step in steps:
        before, option = option, step(option)
        if option.changes != before.changes:
            yield option
    if option.problem.strategy or PARTITION in option.problem.main.variables:
        yield from _switches(option)


def _layouts(start: Option) -> Iterator[Option]:
    """The layouts that work, nearest to the given one first."""
    problem = start.problem
    given = (problem.tensor, problem.pipeline, problem.data)
    if not any(given):
        return
    free = _automatic(start).problem

    def distance(sizes: Sizes) -> tuple[bool, float, int, int]:
        pairs = zip(sizes[:3], given, strict=True)
        away = sum(abs(math.log2(size / wish)) for size, wish in pairs if wish)
        crosses = sizes.tensor > max(problem.pools[0].gpus, problem.tensor or 0)
        return crosses, round(away, 6), sizes.pipeline, sizes.tensor

    candidates = []
    for tensor, pipeline in shapes(free):
        if is_hopeless(free, tensor, pipeline) or pipeline > MOST_ADVISED_STAGES:
            continue
        options = data_sizes(free, tensor, pipeline)
        kept = problem.data and problem.data <= options[0]
        for data in dict.fromkeys([problem.data or 0, options[0]] if kept else options[:1]):
            candidates.append(Sizes(tensor, pipeline, data, problem.expert))
    seen = set()
    for sizes in sorted(candidates, key=distance):
        if sizes.tensor not in seen and attempt(problem, sizes).holds(problem, USEFUL_LENGTH):
            seen.add(sizes.tensor)
            fixed = replace(problem, tensor=sizes.tensor, pipeline=sizes.pipeline, data=sizes.data)
            names = ("parallelism.tensor", "parallelism.pipeline", "parallelism.data")
            changes: dict[str, object] = dict(zip(names, sizes[:3], strict=True))
            yield start.then(fixed, changes, counted(sizes.gpus, "GPU"))


def _grown(start: Option) -> Iterator[Option]:
    """More of the head pool's GPUs: first on its one node, then on more nodes."""
    problem, head = start.problem, start.problem.pools[0]
    widths = [n for n in (2, 4, USUAL_NODE) if n > head.gpus] if head.nodes == 1 else []
    width = max([head.gpus, *widths])
    given = (problem.tensor or 1) * (problem.pipeline or 1) * (problem.data or 1)
    counts = sorted({*NODE_COUNTS, min(math.ceil(given / width), NODE_COUNTS[-1])})
    pools = [replace(head, gpus=gpus) for gpus in widths]
    if len(problem.subjects) == 1:  # colocated engines stay on one node
        pools += [replace(head, gpus=width, nodes=nodes) for nodes in counts if nodes > head.nodes]
    key = f"pools.{escaped(head.name)}"
    for pool in pools:
        changes: dict[str, object] = {}
        if pool.nodes != head.nodes:
            changes[f"{key}.nodes"] = pool.nodes
        if pool.gpus != head.gpus:
            changes[f"{key}.gpusPerNode"] = pool.gpus
        larger = replace(problem, pools=(pool, *problem.pools[1:]))
        yield start.then(larger, changes, counted(larger.gpus, "GPU"))
