"""What one engine needs on each GPU of each stage, before any cap."""

from __future__ import annotations

from dataclasses import dataclass

from davit.facts.cards import Card
from davit.facts.release import Release
from davit.plan.cache import Cache, cache_of
from davit.plan.overhead import Overhead, batch_of, overhead_of
from davit.plan.problem import Sizes, Subject
from davit.plan.splitting import stage_weights, stages

FALLBACK_LENGTH = 2048
"""What vLLM assumes where the config gives no length."""


@dataclass(frozen=True)
class Footprint:
    weights: list[int]
    overheads: list[Overhead]
    cache: Cache
    own_length: int

    @property
    def expected(self) -> int:
        return max(w + o.total for w, o in zip(self.weights, self.overheads, strict=True))

    @property
    def certain(self) -> int:
        return max(w + o.certain for w, o in zip(self.weights, self.overheads, strict=True))


def footprint_of(subject: Subject, sizes: Sizes, card: Card, release: Release) -> Footprint | None:
    shape = subject.model.shape
    if shape is None or subject.model.weights is None:
        return None
    parts = stages(subject, shape, sizes.pipeline)
    cache = cache_of(subject, shape, sizes, parts, batch_of(subject, card, release), release)
    if cache is None:
        return None
    return Footprint(
        stage_weights(subject, sizes, release),
        [overhead_of(subject, shape, sizes, card, release, layers) for layers in parts],
        cache,
        shape.default_length or FALLBACK_LENGTH,
    )
