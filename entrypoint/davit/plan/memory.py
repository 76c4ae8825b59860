"""Turns one engine's caps into a cache size and vLLM's flags, and says whether it fits."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from davit.errors import Fault
from davit.facts.cards import Card
from davit.facts.release import Release
from davit.plan.footprint import Footprint
from davit.plan.overhead import DOUBT
from davit.plan.problem import Sizes, Subject
from davit.plan.types import Memory
from davit.plan.words import MIB, counted, size

SHORTEST_LENGTH = 64
"""With no maxModelLen, a cache that cannot hold this many tokens counts as none."""
USEFUL_LENGTH = 2048
RISKY_SHARE = 0.95
UNLOADED_MARGIN = 1.25
"""An unknown architecture's files may hold tensors that vLLM does not load."""
UNSIZED_FILL = 0.6
"""Where only the weights' size is known, `auto` lets them take this much of a card."""


@dataclass
class Sizing:
    sizes: Sizes
    memory: Memory | None = None
    share: float | None = None
    """For --gpu-memory-utilization."""
    cache_cap: int | None = None
    """For --kv-cache-memory-bytes."""
    safe_length: int = 0
    """The longest request that fits with the margin of doubt to spare."""
    spare: int = 0
    """Bytes left once one request is cached; negative if there are too few."""
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Room:
    """The cards that an engine may land on, and how it shares them."""

    card: Card
    largest_bytes: int
    release: Release
    shared: bool = False
    allowance: int | None = None
    """For a colocated engine without a cap: its part of what the others leave."""


def is_extensible(subject: Subject, release: Release) -> bool:
    """Whether vLLM would size an uncapped cache from what is free after warm-up."""
    args = subject.args
    wanted = args.get("enable-extensible-kv-cache", True) and not args.get("enable-elastic-ep")
    return release.sizes_after_warmup and bool(wanted)


def _share(count: int, room: Room) -> float:
    return min(1.0, max(0.0001, math.floor(count / room.largest_bytes * 10_000) / 10_000))


def _budget(subject: Subject, room: Room) -> tuple[int, str, str]:
    """The bytes that the engine may use, the key that decides them, and their name."""
    caps, total, key = subject.caps, room.card.total_bytes, subject.key
    card = f"the {size(total)} of the {room.card.name}"
    if caps.limit:
        return min(caps.limit, total), f"{key}memory.limit", f"the limit of {size(caps.limit)}"
    if caps.utilization and (room.shared or not caps.kv_cache):
        count = int(caps.utilization * total)
        return count, f"{key}memory.utilization", f"{size(count)}, {caps.utilization:g} of {card}"
    if room.allowance is not None:
        return room.allowance, f"{key}memory", f"the {size(room.allowance)} that the others leave"
    if caps.kv_cache:
        return total, subject.cache_key, card
    if is_extensible(subject, room.release):
        return total, f"{key}model.name", card
    share = room.release.default_share
    count = int(share * total)
    return count, f"{key}model.name", f"{size(count)}, vLLM's default {share:g} of {card}"


def size_engine(subject: Subject, sizes: Sizes, need: Footprint | None, room: Room) -> Sizing:
    caps, model = subject.caps, subject.model
    budget = _budget(subject, room)[0]
    result = Sizing(sizes, share=caps.utilization, cache_cap=caps.kv_cache)
    for key, count in (
        (f"{subject.key}memory.limit", caps.limit),
        (subject.cache_key, caps.kv_cache),
    ):
        if count and count > room.card.total_bytes:
            card = f"the {size(room.card.total_bytes)} of the {room.card.name}"
            result.faults.append(Fault(key, f"{size(count)} is more than {card}"))
    if model.weights and model.weights.exact and not (model.shape and model.shape.known):
        # Its layout is a guess, but the bytes in its files are not.
        least = model.weights.total // sizes.gpus - model.offload_bytes
        if least > UNLOADED_MARGIN * room.card.total_bytes and not model.quantization:
            gpus = counted(sizes.gpus, "GPU")
            message = f"its {size(model.weights.total)} of weights exceed the memory of {gpus}"
            result.faults.append(Fault(f"{subject.key}model.name", message))
    bounded = bool(caps.limit) or room.shared
    if need:
        _size_cache(result, subject, need, room, derive=bounded and model.reliable)
    else:
        weights = model.weights.total // sizes.world if model.weights else 0
        result.spare = budget - weights
        result.safe_length = 2**40 if weights <= UNSIZED_FILL * budget else 0
    if result.cache_cap and (room.shared or not caps.utilization):
        # vLLM still wants this share free as it starts, so it covers only what is certain.
        weights = min(need.weights) if need and model.reliable else 0
        result.share = _share(weights + result.cache_cap, room)
    elif bounded:
        result.share = _share(budget, room)
    if room.shared and not result.cache_cap:
        result.warnings.append(
            f"{subject.key}memory: without a reliable estimate this engine gets a share, not a "
            f"byte cap, and may be charged for engines that start with it; set {subject.cache_key}."
        )
    if (
        (caps.utilization or 0) >= RISKY_SHARE
        and not result.cache_cap
        and not room.release.counts_graphs
    ):
        result.warnings.append(
            f"{subject.key}memory.utilization: this release captures CUDA graphs on top of the "
            f"share, and some models run out of memory at {RISKY_SHARE} or more."
        )
    return result


def _size_cache(
    result: Sizing, subject: Subject, need: Footprint, room: Room, derive: bool
) -> None:
    cache, release, budget = need.cache, room.release, _budget(subject, room)[0]
    required = subject.length or min(need.own_length, SHORTEST_LENGTH)
    full_length = subject.length or need.own_length
    whole = derive or bool(result.cache_cap) or is_extensible(subject, release)
    overheads = [
        o.total if whole else o.profiled + o.graphs * release.counts_graphs for o in need.overheads
    ]
    left = [budget - w - o for w, o in zip(need.weights, overheads, strict=True)]
    at_best = [budget - w - o.certain for w, o in zip(need.weights, need.overheads, strict=True)]
    if derive and not result.cache_cap:
        useful = cache.least_bytes(subject.length or min(need.own_length, USEFUL_LENGTH))
        result.cache_cap = max(min(left) // MIB * MIB, min(useful, min(at_best)), 1)
    cap = result.cache_cap
    available = [cap] * len(left) if cap else left
    blocks = cache.blocks(available)
    longest = cache.longest(blocks, full_length)
    least = cache.least_bytes(required)
    result.spare = min(left) - (subject.caps.kv_cache or least)
    if cap:
        fits = min(left) >= cap
        result.safe_length = longest if fits else 0
        if fits and subject.caps.kv_cache and not subject.length and longest >= required:
            result.safe_length = full_length  # the user chose the cache, and so the length
        stage = min(range(len(left)), key=left.__getitem__)
    else:
        margin = min(DOUBT, max(overheads) // 2)
        result.safe_length = cache.longest(cache.blocks([n - margin for n in left]), full_length)
        stage = min(range(len(left)), key=lambda i: left[i] / (cache.block_bytes[i] or 1))
    length = subject.length or max(longest, required)
    if not subject.length and not release.fits_length and not cap:
        length = max(result.safe_length, min(length, USEFUL_LENGTH))
    cache_bytes = max(0, available[stage])
    weights = need.weights[stage]
    # Near the margin the estimate gives way, so that the parts add up to no more than the budget.
    overhead = max(0, min(overheads[stage], budget - weights - cache_bytes))
    result.memory = Memory(
        card_bytes=room.card.total_bytes,
        budget_bytes=weights + overhead + cache_bytes,
        weights_bytes=weights,
        overhead_bytes=overhead,
        kv_cache_bytes=cache_bytes,
        kv_bytes_per_token=max(cache.token_bytes) if cap else cache.token_bytes[stage],
        kv_cache_tokens=cache.tokens(blocks, length),
        kv_cache_capped=bool(cap),
        max_model_len=length,
        full_length_requests=round(blocks / cache.request_blocks(length), 2),
        weights_exact=bool(subject.model.weights and subject.model.weights.exact),
        least_cache_bytes=least,
        least_overhead_bytes=need.overheads[stage].certain,
        reliable=subject.model.reliable,
    )
    fault = _shortage(subject, need, room, result.memory, at_best, required)
    if fault and subject.model.reliable:
        result.faults = result.faults or [fault]
    elif fault:
        result.warnings.append(f"{fault.key}: by a rough estimate, {fault.message}.")
    elif result.safe_length < required:
        _, key, allowed = _budget(subject, room)
        result.warnings.append(
            f"{key}: memory is tight. {size(weights)} of weights, an estimated "
            f"{size(overheads[stage])} of overhead and {size(cap or least)} of cache leave little "
            f"or nothing of {allowed}. A lower max-num-seqs, or enforce-eager, cuts the overhead."
        )
    elif length < full_length:
        result.warnings.append(
            f"{subject.key}model.maxModelLen: the cache holds requests of "
            f"{'' if cap else 'about '}{length:,} tokens, fewer than the model's own "
            f"{full_length:,}; longer ones will be rejected."
        )


def _shortage(
    subject: Subject, need: Footprint, room: Room, memory: Memory, at_best: list[int], length: int
) -> Fault | None:
    """What fails even if the overhead is as small as it can be."""
    cache, cap = need.cache, subject.caps.kv_cache
    budget, key, allowed = _budget(subject, room)
    weights = f"{size(max(need.weights))} of weights"
    if max(need.weights) >= budget:
        key = f"{subject.key}model.name" if key == subject.cache_key else key
        return Fault(key, f"each GPU would hold {weights}, more than {allowed}")
    overhead = f"about {size(need.expected - max(need.weights))} of overhead"
    if cap and cap > min(at_best):
        return Fault(key, f"{size(cap)} of cache, {weights} and {overhead} exceed {allowed}")
    best = [cap or min(at_best)] * len(at_best) if memory.kv_cache_capped else at_best
    if cache.blocks(best) >= cache.least_blocks(length):
        return None
    if not cap and not (subject.length and memory.kv_cache_tokens):
        return Fault(key, f"{weights} and {overhead} leave no room for a cache in {allowed}")
    blocks = cache.blocks([memory.kv_cache_bytes] * len(at_best))
    longest = cache.longest(blocks, length)
    tokens = cache.tokens(blocks, longest or length)
    held = f"{size(memory.kv_cache_bytes)} ({tokens:,} tokens, {longest:,} of them in one request)"
    has = (
        f"{subject.cache_key} gives {held}" if cap else f"{weights} leave about {held} of {allowed}"
    )
    return Fault(
        f"{subject.key}model.maxModelLen" if subject.length else subject.cache_key,
        f"one request of {length:,} tokens needs {size(memory.least_cache_bytes)} of cache on "
        f"each GPU, but {has}",
    )
