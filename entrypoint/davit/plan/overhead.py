"""The memory that is neither weights nor cache. docs/planner.md gives the measured error."""

from __future__ import annotations

from dataclasses import dataclass

from davit.facts.cards import Card
from davit.facts.model import count_argument
from davit.facts.release import Release
from davit.facts.shape import Shape
from davit.plan.problem import Sizes, Subject
from davit.plan.words import GIB

DOUBT = int(1.5 * GIB)
"""How far the estimate may be off. Nothing within this margin is refused."""
LIBRARIES = 0.25 * GIB
"""What cuBLAS and the attention kernels allocate outside PyTorch."""
CONTEXT = int(0.5 * GIB)
"""The CUDA context, which exists before vLLM starts to measure."""
COLLECTIVES, NVLINK_COLLECTIVES = 0.45 * GIB, 1.85 * GIB
"""NCCL's buffers; from Hopper on, also those of the fused all-reduce."""
BYTES_PER_LOGIT, BYTES_PER_SORTED_LOGIT = 12, 35
"""The sampler's float32 copies of a full batch of logits, beside the logits themselves."""
GRAPHS, GRAPHS_PER_LAYER, GRAPHS_OF_EXPERTS = 0.35 * GIB, 0.015 * GIB, 0.55 * GIB
LARGEST_GRAPH = 512
MOST_EXPERT_TOKENS = 65536
"""Experts see the tokens of every data-parallel rank; the estimate stops growing here."""


@dataclass(frozen=True)
class Batch:
    requests: int
    tokens: int


@dataclass(frozen=True)
class Overhead:
    profiled: int
    """What vLLM's trial run finds."""
    graphs: int
    certain: int

    @property
    def total(self) -> int:
        return self.profiled + self.graphs + CONTEXT


def _is_large(card: Card) -> bool:
    return card.total_bytes >= 70 * GIB and "a100" not in card.name.lower()


def batch_of(subject: Subject, card: Card, release: Release) -> Batch:
    """vLLM's defaults depend on the card."""
    requests, tokens = (1024, 8192) if _is_large(card) else (256, 2048)
    if card.total_bytes >= 160 * GIB and release.batches_more_on_large_cards:
        tokens = 16384
    if subject.args.get("enable-chunked-prefill") is False:
        tokens = max(tokens, subject.length or 0)
    tokens = count_argument(subject.args, "max-num-batched-tokens") or tokens
    return Batch(min(count_argument(subject.args, "max-num-seqs") or requests, tokens), tokens)


def overhead_of(
    subject: Subject, shape: Shape, sizes: Sizes, card: Card, release: Release, layers: range
) -> Overhead:
    batch, number = batch_of(subject, card, release), subject.model.dtype_bytes
    hidden_states = batch.tokens * shape.hidden * number
    peak = 4 * hidden_states + 3 * batch.tokens * shape.mlp_width // sizes.tensor * number
    if layers.stop == len(shape.layers) and not subject.model.pooling:
        per_logit = number + (BYTES_PER_SORTED_LOGIT if release.sorts_logits else BYTES_PER_LOGIT)
        peak = max(peak, 2 * hidden_states + batch.requests * shape.vocabulary * per_logit)
    profiled = LIBRARIES + peak
    certain = max(0, profiled - DOUBT) * (1 if release.is_measured else 0.5)
    if shape.experts:
        slices = 1 if sizes.expert else sizes.tensor * sizes.data
        width = max(shape.hidden, 2 * shape.expert_width // slices)
        tokens = min(batch.tokens * sizes.data, MOST_EXPERT_TOKENS)
        profiled += 2 * tokens * shape.experts_per_token * width * number
    if sizes.tensor > 1 or (shape.experts and sizes.data > 1):
        fused = _is_large(card) and not release.sorts_logits
        profiled += NVLINK_COLLECTIVES if fused else COLLECTIVES
    graphs = GRAPHS + GRAPHS_PER_LAYER * len(layers) + GRAPHS_OF_EXPERTS * bool(shape.experts)
    graphs *= min(1, 0.25 + 2 * batch.requests / LARGEST_GRAPH)
    eager = subject.args.get("enforce-eager")
    return Overhead(int(profiled), 0 if eager else int(graphs), int(certain))
