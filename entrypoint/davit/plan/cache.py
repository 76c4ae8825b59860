"""How vLLM cuts the KV cache into blocks, and how many of them a request takes."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from davit.facts.model import count_argument
from davit.facts.release import Release
from davit.facts.shape import Kind, LayerCache, Shape
from davit.plan.overhead import Batch
from davit.plan.problem import Sizes, Subject
from davit.plan.splitting import round_up

LATENT_BLOCK = 64
"""The latent-attention kernels' block, on every release."""


@dataclass(frozen=True)
class Group:
    """Layers that share a block table."""

    kind: Kind
    window: int
    block_size: int
    layers: Sequence[int]


@dataclass(frozen=True)
class Cache:
    release: Release
    groups: tuple[Group, ...]
    block_bytes: tuple[int, ...]
    """For each stage."""
    token_bytes: tuple[int, ...]
    tokens_in_flight: int
    state_blocks: int

    def request_blocks(self, length: int) -> int:
        return sum(self._group_blocks(group, length) for group in self.groups)

    def _group_blocks(self, group: Group, length: int) -> int:
        if group.kind == "state":
            return self.state_blocks
        sliding = group.kind == "sliding"
        if group.kind != "full":
            length = min(length, group.window - sliding + self.tokens_in_flight)
        return math.ceil(length / group.block_size) + sliding

    def least_blocks(self, length: int) -> int:
        return self.request_blocks(length) + self.release.reserves_a_block

    def least_bytes(self, length: int) -> int:
        return self.least_blocks(length) * max(self.block_bytes)

    def blocks(self, available: Sequence[int]) -> int:
        """Every stage gets as many blocks as the poorest."""
        pairs = zip(available, self.block_bytes, strict=True)
        return max(0, min(room // block for room, block in pairs if block))

    def longest(self, blocks: int, at_most: int) -> int:
        return bisect.bisect_right(range(1, at_most + 1), blocks, key=self.least_blocks)

    def tokens(self, blocks: int, length: int) -> int:
        """The figure in vLLM's "GPU KV cache size" line."""
        if self.release.counts_tokens_by_request:
            return int(blocks / self.request_blocks(length) * length)
        return blocks // len(self.groups) * min(group.block_size for group in self.groups)


def _token_bytes(layer: LayerCache, tensor: int, number: int) -> int:
    return max(1, layer.heads // tensor) * layer.width * number + layer.extra_bytes


def cache_of(
    subject: Subject,
    shape: Shape,
    sizes: Sizes,
    stages: Sequence[range],
    batch: Batch,
    release: Release,
) -> Cache | None:
    """None for a model that keeps nothing for each token."""
    args, model = subject.args, subject.model
    costs = [_token_bytes(layer, sizes.tensor, model.cache_dtype_bytes) for layer in shape.layers]
    if not any(costs):
        return None
    block = count_argument(args, "block-size")
    block = block or (LATENT_BLOCK if shape.latent else release.block_size)
    state = max(layer.state for layer in shape.layers) * model.dtype_bytes // sizes.tensor
    if state:  # attention's blocks grow until one is as large as a recurrent layer's state
        block = round_up(math.ceil(state / max(costs)), block)
    groups = _groups(shape, costs, block, bool(args.get("disable-hybrid-kv-cache-manager")))
    token_bytes = [sum(costs[layers.start : layers.stop]) for layers in stages]
    block_bytes = [block * cost for cost in token_bytes]
    if len(groups) > 1:
        widest = [max(sum(i in layers for i in g.layers) for g in groups) for layers in stages]
        block_bytes = [block * max(costs) * count for count in widest]
        if not release.counts_tokens_by_request:
            token_bytes = [size * len(groups) // block for size in block_bytes]
    batches = 1
    if release.reserves_for_batches_in_flight:
        batches = sizes.pipeline + (args.get("async-scheduling") is not False)
    checkpoints = args.get("enable-prefix-caching", release.caches_recurrent_prefixes)
    return Cache(
        release,
        groups,
        tuple(block_bytes),
        tuple(token_bytes),
        tokens_in_flight=batches * batch.tokens,
        state_blocks=2 if checkpoints else 1,
    )


def _groups(shape: Shape, costs: Sequence[int], block: int, as_full: bool) -> tuple[Group, ...]:
    """Layers of different kinds are dealt into groups of equal size, padded if need be."""
    kinds: dict[tuple[Kind, int], list[int]] = defaultdict(list)
    mixed = len({(layer.kind, layer.window) for layer in shape.layers}) > 1
    for index, layer in enumerate(shape.layers):
        if layer.kind != "none":
            windowless = as_full and mixed and layer.window
            kinds[("full", 0) if windowless else (layer.kind, layer.window)].append(index)
    fewest, most = min(map(len, kinds.values())), max(map(len, kinds.values()))
    size = most if most < 1.5 * fewest else fewest
    groups = []
    for (kind, window), layers in kinds.items():
        cost, count = costs[layers[0]], math.ceil(len(layers) / size)
        stretch = max(costs) // cost if len(kinds) > 1 and cost and not max(costs) % cost else 1
        groups += [Group(kind, window, block * stretch, layers[i::count]) for i in range(count)]
    return tuple(groups)
