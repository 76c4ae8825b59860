"""Where vLLM will put the ranks. Works on pools, so its cost does not grow with the nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from davit.errors import Fault
from davit.facts import PoolFacts
from davit.plan.problem import PACK_STRATEGY, Problem, Sizes
from davit.plan.types import Node, Rank, Span
from davit.plan.words import counted

STRATEGIES = ("strict", "fill", "span")


@dataclass(frozen=True)
class Placement:
    spans: tuple[Span, ...]
    eligible: tuple[PoolFacts, ...]
    """The pools that Ray may choose from; it does not prefer larger cards."""
    local: int
    strategy: str | None = None

    @property
    def nodes_used(self) -> int:
        return sum(span.nodes for span in self.spans if span.used)

    def splits(self, tensor: int) -> bool:
        """Whether a tensor group may lie on more than one node, whichever nodes Ray picks."""
        if self.nodes_used == 1 or self.strategy in ("strict", "fill"):
            return False
        return any(pool.gpus % tensor for pool in self.eligible)


def _filled(pools: Sequence[PoolFacts], takes: Sequence[int], gpus: int) -> tuple[Span, ...]:
    """Goes through the nodes in order; each node of a pool takes so many GPUs."""
    spans = []
    for pool, take in zip(pools, takes, strict=True):
        full = min(pool.nodes, gpus // take) if take else 0
        gpus -= full * take
        part = int(bool(take and gpus and full < pool.nodes))
        counts = ((full, take), (part, gpus), (pool.nodes - full - part, 0))
        spans += [Span(pool.name, nodes, pool.gpus, used) for nodes, used in counts if nodes]
        gpus -= part * gpus
    return tuple(spans)


def _ways(problem: Problem, world: int) -> Iterator[tuple[str, int, list[int]]]:
    """Each strategy and local size that vLLM accepts, with the GPUs a node of each pool gives."""
    pools, node = problem.pools, problem.pools[0].gpus
    allowed = (problem.strategy,) if problem.strategy in STRATEGIES else STRATEGIES
    if world > node:
        if "span" in allowed and world % node == 0 and all(pool.gpus == node for pool in pools):
            yield "span", 1, [node] * len(pools)
        return
    for local in range(node // world, 0, -1):
        if "strict" in allowed:
            yield "strict", local, [local * world * (pool.gpus >= local * world) for pool in pools]
        if "fill" in allowed and local == node // world and not problem.deep_ep:
            yield "fill", local, [pool.gpus // world * world for pool in pools]


def _held(problem: Problem, takes: Sequence[int]) -> int:
    return sum(pool.nodes * take for pool, take in zip(problem.pools, takes, strict=True))


def capacity(problem: Problem, world: int) -> int:
    """How many data-parallel ranks of `world` GPUs the pools hold."""
    on_head = max(problem.pools[0].gpus // world, int(world <= problem.gpus))
    if problem.release.hangs_with_ray_dp:
        return on_head
    return max([on_head, *(_held(problem, takes) // world for *_, takes in _ways(problem, world))])


def place(problem: Problem, sizes: Sizes) -> Placement | Fault:
    pools = problem.pools
    whole_nodes = [pool.gpus for pool in pools]
    if sizes.gpus > problem.gpus:
        return too_few_gpus(problem, sizes)
    if sizes.gpus <= pools[0].gpus:
        return Placement(_filled(pools, whole_nodes, sizes.gpus), pools[:1], sizes.data)
    if sizes.data == 1:
        return Placement(_filled(pools, whole_nodes, sizes.gpus), pools, 1)
    if problem.release.hangs_with_ray_dp:
        message = f"vLLM {problem.release.version} hangs with data-parallel ranks on several nodes"
        return Fault("parallelism.data", message + "; 0.22.1 does not")
    for strategy, local, takes in _ways(problem, sizes.world):
        if _held(problem, takes) >= sizes.gpus:
            eligible = tuple(pool for pool, take in zip(pools, takes, strict=True) if take)
            return Placement(_filled(pools, takes, sizes.gpus), eligible, local, strategy)
    return _unpackable(problem, sizes)


def too_few_gpus(problem: Problem, sizes: Sizes) -> Fault:
    named = [name for name in ("tensor", "pipeline", "data") if getattr(sizes, name) > 1]
    return Fault(
        ", ".join(f"parallelism.{name}" for name in named),
        f"{sizes} needs {sizes.gpus:,} GPUs, but the pools have {problem.gpus:,}",
    )


def _unpackable(problem: Problem, sizes: Sizes) -> Fault:
    node, rank = problem.pools[0].gpus, f"a data-parallel rank of {counted(sizes.world, 'GPU')}"
    key = f"vllm.env.{PACK_STRATEGY}"
    if problem.strategy == "fill" and problem.deep_ep:
        return Fault(key, "vLLM refuses fill with DeepEP, which needs equal ranks on every node")
    if problem.strategy in STRATEGIES and (problem.strategy == "span") != (sizes.world > node):
        return Fault(key, f"{problem.strategy} cannot place {rank} on nodes of {node}")
    if sizes.world > node:
        return Fault(
            "parallelism.data",
            f"{rank} is larger than a node of {node}, and vLLM spreads several such ranks only "
            "over whole nodes that all have the same number of GPUs",
        )
    how = "with equally many on each node " if problem.deep_ep or problem.strategy else ""
    return Fault(
        "parallelism.data",
        f"{rank} must lie within one node, and {how}the pools hold "
        f"{capacity(problem, sizes.world):,} of them, not {sizes.data:,}",
    )


class Nodes(Sequence[Node]):
    """Every node with its ranks, made when asked for."""

    def __init__(self, spans: Sequence[Span], sizes: Sizes) -> None:
        self.spans, self.sizes = tuple(spans), sizes

    def __len__(self) -> int:
        return sum(span.nodes for span in self.spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nodes) and (self.spans, self.sizes) == (other.spans, other.sizes)

    def __repr__(self) -> str:
        return f"Nodes({self.spans}, {self.sizes!r})"

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        index = offset = range(len(self))[index]
        first = 0
        for span in self.spans:
            first += min(offset, span.nodes) * span.used
            if offset < span.nodes:
                break
            offset -= span.nodes
        tensor, world = self.sizes.tensor, self.sizes.world
        gpus = range(first, first + span.used)
        ranks = tuple(Rank(gpu // world, gpu % world // tensor, gpu % tensor) for gpu in gpus)
        return Node(index, span.pool, span.gpus, ranks)
