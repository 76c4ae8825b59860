"""Chooses the sizes that the values leave at `auto`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from davit.errors import Fault
from davit.plan import splitting
from davit.plan.memory import USEFUL_LENGTH, Room, Sizing
from davit.plan.placement import Placement, capacity, place, too_few_gpus
from davit.plan.problem import Problem, Sizes, Subject
from davit.plan.sharing import size_engines

GOOD_LENGTH = 32768
"""With no maxModelLen, `auto` adds pipeline stages to reach this length, but no greater one."""
MOST_TENSOR = 256
MOST_STAGES = 64
MOST_ADVISED_STAGES = 16


@dataclass
class Attempt:
    sizes: Sizes
    placement: Placement | None = None
    sizings: list[Sizing] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    @property
    def spare(self) -> int:
        return min(sizing.spare for sizing in self.sizings)

    def holds(self, problem: Problem, length: int | None) -> bool:
        """Whether every engine safely fits its given length, or else this one, or else its own."""
        return not self.faults and all(
            sizing.safe_length >= wanted_length(subject, length)
            for subject, sizing in zip(problem.subjects, self.sizings, strict=True)
        )


def wanted_length(subject: Subject, at_most: int | None) -> int:
    shape = subject.model.shape
    own = (shape and shape.default_length) or USEFUL_LENGTH
    return subject.length or min(own, at_most or own)


def attempt(problem: Problem, sizes: Sizes) -> Attempt:
    faults = splitting.splitting_faults(problem.main, sizes, problem.release)
    placement = place(problem, sizes)
    if isinstance(placement, Fault):
        return Attempt(sizes, faults=[placement, *faults])
    if faults:
        return Attempt(sizes, placement, faults=faults)
    cards = sorted((pool.card for pool in placement.eligible), key=lambda card: card.total_bytes)
    sizings = size_engines(problem, sizes, Room(cards[0], cards[-1].total_bytes, problem.release))
    return Attempt(sizes, placement, sizings, [f for sizing in sizings for f in sizing.faults])


def tensor_sizes(problem: Problem) -> list[int]:
    shape, most = problem.main.model.shape, min(problem.gpus, MOST_TENSOR)
    # What is unknown about a model is least likely to clash with a power of two.
    options = range(1, most + 1) if shape and shape.known else [2**n for n in range(9)]
    return [t for t in options if t <= most and not any(splitting.tensor_faults(problem.main, t))]


def shapes(problem: Problem) -> list[tuple[int, int]]:
    """Tensor and pipeline sizes, the preferred first."""
    model, node = problem.main.model, problem.pools[0].gpus
    gpus = problem.gpus // (problem.data or 1)
    tensors = [problem.tensor] if problem.tensor else tensor_sizes(problem)
    within = [t for t in tensors if t <= node or problem.tensor]
    if model.weights is None:  # nothing says what fits, so a whole node comes first
        within.reverse()
    first = problem.pipeline or 1
    found = [(t, first) for t in within]
    if problem.pipeline is None:
        most = min(MOST_STAGES, len(model.shape.layers) if model.shape else MOST_STAGES)
        # Sizes that divide every node keep every tensor group on one node.
        for t in sorted(within, key=lambda t: (any(p.gpus % t for p in problem.pools), -t)):
            found += [(t, p) for p in range(2, min(most, gpus // t) + 1)]
    found += [(t, first) for t in tensors if t not in within]
    return [(t, p) for t, p in found if t * p <= gpus]


def data_sizes(problem: Problem, tensor: int, pipeline: int) -> list[int]:
    """As many ranks as fit, then fewer: experts or a pool of smaller cards may rule some out."""
    if problem.data:
        return [problem.data]
    world, head, shape = tensor * pipeline, problem.pools[0], problem.main.model.shape
    most = capacity(problem, world)
    options = {most, min(most, head.gpus // world) or 1}
    if shape and shape.experts:
        most = min(most, max(1, max(shape.experts, shape.expert_width) // tensor))
        options = {_with_whole_experts(problem, tensor, pipeline, most >> n) for n in range(12)}
    return sorted(options, reverse=True)


def _with_whole_experts(problem: Problem, tensor: int, pipeline: int, most: int) -> int:
    shape = problem.main.model.shape
    assert shape is not None
    for data in range(min(most, shape.experts // tensor) if problem.expert else most, 1, -1):
        if problem.expert or shape.expert_width % (tensor * data) == 0:
            sizes = Sizes(tensor, pipeline, data, problem.expert)
            if not any(splitting.expert_faults(problem.main, sizes, problem.release)):
                return data
    return 1


def _given_faults(problem: Problem) -> list[Fault]:
    """What is wrong with the given sizes, whatever the others become."""
    least = Sizes(problem.tensor or 1, problem.pipeline or 1, problem.data or 1, problem.expert)
    faults = [too_few_gpus(problem, least)] if least.gpus > problem.gpus else []
    return faults + splitting.splitting_faults(problem.main, least, problem.release)


def is_hopeless(problem: Problem, tensor: int, pipeline: int) -> bool:
    """A quick test that spares the full one: the weights alone, evenly spread, are too many."""
    model, world = problem.main.model, tensor * pipeline
    if not (model.reliable and model.weights):
        return False
    experts = model.weights.expert_total
    data = problem.data or max(1, problem.gpus // world)
    held = (model.weights.total - experts + experts / data) / world - model.offload_bytes
    return held > (problem.main.caps.limit or max(p.card.total_bytes for p in problem.pools))


def has_layout(problem: Problem) -> bool:
    """Whether `solve` would find a safe layout, by a shorter search that may miss one."""
    return not _given_faults(problem) and any(
        attempt(problem, Sizes(tensor, pipeline, data, problem.expert)).holds(problem, 1)
        for tensor, pipeline in shapes(problem)
        if pipeline <= (problem.pipeline or MOST_ADVISED_STAGES)
        if not is_hopeless(problem, tensor, pipeline)
        for data in data_sizes(problem, tensor, pipeline)[:2]
    )


class _Attempts:
    """Tries each candidate once, and only when it is reached."""

    def __init__(self, problem: Problem) -> None:
        self.problem, every = problem, shapes(problem)
        longest = dict(every)  # kept in any case, so that a refusal has the closest miss to show
        self.shapes = [
            (t, p) for t, p in every if p in (1, longest[t]) or not is_hopeless(problem, t, p)
        ]
        self.made: dict[tuple[int, int], list[Attempt]] = {}

    def each(self, *, first_stage_count_only: bool = False) -> Iterator[Attempt]:
        problem = self.problem
        for tensor, pipeline in self.shapes:
            crosses = tensor > problem.pools[0].gpus and not problem.tensor
            if first_stage_count_only and (crosses or pipeline != (problem.pipeline or 1)):
                continue
            if (tensor, pipeline) not in self.made:
                self.made[tensor, pipeline] = [
                    attempt(problem, Sizes(tensor, pipeline, data, problem.expert))
                    for data in data_sizes(problem, tensor, pipeline)
                ]
            yield from self.made[tensor, pipeline]


def _holds_unaided(problem: Problem, sizes: Sizes, length: int | None) -> bool:
    """Whether a model with experts would fit without slicing them over other nodes' ranks.

    That slicing makes almost anything fit, but is not a reason to choose a smaller rank, unless
    the user asked for it by giving the data size or expert parallelism.
    """
    shape, on_node = problem.main.model.shape, max(1, problem.pools[0].gpus // sizes.world)
    if problem.expert or problem.data or not (shape and shape.experts) or sizes.data <= on_node:
        return True
    data = _with_whole_experts(problem, sizes.tensor, sizes.pipeline, on_node)
    return attempt(problem, sizes._replace(data=data)).holds(problem, length)


def solve(problem: Problem) -> Attempt:
    """The best layout, or the one that comes closest, with its faults."""
    if faults := _given_faults(problem):
        return Attempt(Sizes(problem.tensor or 1, problem.pipeline or 1, 1), faults=faults)
    attempts = _Attempts(problem)
    for length in (None, GOOD_LENGTH, USEFUL_LENGTH):
        for found in attempts.each(first_stage_count_only=length is None):
            if found.holds(problem, length) and _holds_unaided(problem, found.sizes, length):
                return found
    tried = list(attempts.each())
    if safe := next((found for found in tried if found.holds(problem, USEFUL_LENGTH)), None):
        return safe
    sized = [found for found in tried if found.sizings]
    return max(sized, key=lambda found: (not found.faults, found.spare), default=tried[0])
