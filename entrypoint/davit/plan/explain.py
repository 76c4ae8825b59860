"""Why a layout was chosen, and what is doubtful about it."""

from __future__ import annotations

from collections.abc import Iterator

from davit.facts.release import PINNED
from davit.plan.placement import Placement, capacity
from davit.plan.problem import Problem
from davit.plan.search import Attempt, attempt, data_sizes, tensor_sizes
from davit.plan.words import counted, size


def reasons(problem: Problem, chosen: Attempt, placement: Placement) -> Iterator[str]:
    sizes = chosen.sizes
    yield f"Tensor {sizes.tensor}: {_why_tensor(problem, chosen)}."
    if problem.pipeline or sizes.pipeline > 1:
        why = "as given" if problem.pipeline else "the fewest stages that fit"
        yield f"Pipeline {sizes.pipeline}: {why}."
    most = capacity(problem, sizes.world)
    why = f"as many ranks of {counted(sizes.world, 'GPU')} as the pools hold"
    if sizes.data < most:
        why = f"the pools have GPUs for {most:,} ranks, but the model does not fit or divide so"
    yield f"Data {sizes.data:,}: {'as given' if problem.data else why}."
    shape = problem.main.model.shape
    if shape and shape.experts and sizes.tensor * sizes.data > 1:
        how = "The experts are dealt out" if sizes.expert else "Each expert is sliced"
        yield f"{how} over tensor x data = {sizes.tensor * sizes.data:,} GPUs."
    yield {
        "strict": f"Ray puts {counted(placement.local, 'data-parallel rank')} on a node (strict).",
        "fill": "Ray fills each node with as many data-parallel ranks as it holds (fill).",
        "span": "Ray spreads each data-parallel rank over whole nodes (span).",
        None: f"Ray spreads the one rank over {placement.nodes_used} nodes."
        if placement.nodes_used > 1
        else "It all fits on one node, so vLLM starts without Ray.",
    }[placement.strategy]


def _why_tensor(problem: Problem, chosen: Attempt) -> str:
    sizes, memory = chosen.sizes, chosen.sizings[0].memory
    if problem.tensor:
        return "as given"
    if problem.gpus == 1:
        return "there is one GPU"
    if problem.main.model.weights is None:
        return "a whole node, because the model's size is unknown"
    smaller = [t for t in tensor_sizes(problem) if t < sizes.tensor]
    if not chosen.holds(problem, 1):
        return "it leaves the most memory"
    if sizes.pipeline > 1 and not problem.pipeline:
        return "the model needs several stages, and each takes as much of a node as it can"
    if memory is None:
        return "the smallest at which the weights leave room for a cache"
    why = f"the smallest that safely holds the weights and {memory.max_model_len:,} tokens"
    if smaller:
        data = data_sizes(problem, smaller[-1], sizes.pipeline)[0]
        other = attempt(problem, sizes._replace(tensor=smaller[-1], data=data))
        if other.holds(problem, memory.max_model_len):
            why += " without counting on other nodes to hold its experts"
        elif other.sizings and (worse := other.sizings[0].memory):
            why += (
                f"; at {smaller[-1]}, {size(worse.weights_bytes)} of weights would leave "
                f"{size(worse.kv_cache_bytes)} of cache"
            )
    return why


def layout_warnings(problem: Problem, chosen: Attempt, placement: Placement) -> Iterator[str]:
    sizes = chosen.sizes
    if idle := problem.gpus - sizes.gpus:
        hint = ""
        if problem.data and capacity(problem, sizes.world) > sizes.data:
            hint = " With parallelism.data at auto, more of them may be used."
        elif idle >= sizes.gpus and len(problem.pools) == 1 < problem.pools[0].nodes:
            hint = " For more copies, describe fewer nodes and set replicas."
        yield f"{idle:,} of {problem.gpus:,} GPUs will be idle.{hint}"
    if placement.splits(sizes.tensor):
        yield (
            f"Tensor parallelism of {sizes.tensor} runs across nodes, so every layer waits on the "
            "network. Without InfiniBand or the like, pipeline stages are faster."
        )
    shape = problem.main.model.shape
    if shape and shape.experts and placement.strategy and not sizes.expert:
        yield (
            "The data-parallel ranks share their experts across nodes, so every expert layer waits "
            "on the network. For independent copies, describe fewer nodes and set replicas."
        )
    cards = {pool.card for pool in placement.eligible}
    if len(cards) > 1:
        smallest = min(cards, key=lambda card: (card.total_bytes, card.name))
        yield (
            f"The pools have mixed cards ({', '.join(sorted(card.name for card in cards))}). Ray "
            f"may use any, so memory is planned for the smallest, the {smallest.name}, and the "
            "slowest sets the pace of its group."
        )
    for subject, sizing in zip(problem.subjects[1:], chosen.sizings[1:], strict=True):
        if sizing.sizes.gpus < sizes.gpus:
            yield (
                f"colocated.{subject.name} cannot be split as {sizes}, so it runs on the first "
                f"{counted(sizing.sizes.gpus, 'GPU')} only."
            )
    if problem.release.is_newer_than_known:
        yield f"vLLM {problem.release.version} is newer than {PINNED}, whose rules were used."
    if variable := problem.main.caps.variable:
        yield f"{variable} replaces the memory block with a cache of that size."
