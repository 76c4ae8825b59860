"""Divides each card among the engines that share it."""

from __future__ import annotations

from dataclasses import replace

from davit.errors import Fault
from davit.plan.footprint import Footprint, footprint_of
from davit.plan.memory import Room, Sizing, size_engine
from davit.plan.problem import Problem, Sizes, Subject
from davit.plan.splitting import splitting_faults
from davit.plan.words import size


def _sizes_beside(problem: Problem, subject: Subject, main: Sizes) -> Sizes:
    """The main engine's layout if this model allows it, or else as much of it as it does."""
    options = [main._replace(expert=False), *(Sizes(t, 1, 1) for t in range(main.tensor, 0, -1))]
    return next(sizes for sizes in options if not splitting_faults(subject, sizes, problem.release))


def _claim(subject: Subject, need: Footprint | None, card: int) -> tuple[int, int] | None:
    """What the engine's cap takes of a card: at least, and as expected. None without a cap."""
    caps = subject.caps
    if promised := caps.limit or int((caps.utilization or 0) * card):
        return promised, promised
    if not caps.kv_cache:
        return None
    certain = need.certain if need and subject.model.reliable else 0
    return caps.kv_cache + certain, caps.kv_cache + (need.expected if need else 0)


def size_engines(problem: Problem, main: Sizes, room: Room) -> list[Sizing]:
    subjects, card = problem.subjects, room.card.total_bytes
    sizes = [main, *(_sizes_beside(problem, subject, main) for subject in subjects[1:])]
    needs = [
        footprint_of(subject, own, room.card, problem.release)
        for subject, own in zip(subjects, sizes, strict=True)
    ]
    if len(subjects) == 1:
        return [size_engine(problem.main, main, needs[0], room)]
    claims = [_claim(subject, need, card) for subject, need in zip(subjects, needs, strict=True)]
    allowances = _allowances(subjects, needs, claims, card)
    sizings = [
        size_engine(subject, own, need, replace(room, shared=True, allowance=allowance))
        for subject, own, need, allowance in zip(subjects, sizes, needs, allowances, strict=True)
    ]
    capped = [(s.name, claim) for s, claim in zip(subjects, claims, strict=True) if claim]
    certain, expected = (sum(claim[i] for _, claim in capped) for i in (0, 1))
    if expected > card:
        parts = " + ".join(f"{name} {size(claim[1])}" for name, claim in capped)
        message = (
            f"the engines' caps add up to {size(expected)} ({parts}), more than the "
            f"{size(card)} of the {room.card.name}"
        )
        sizings[0].safe_length = 0
        if certain > card:
            sizings[0].faults.insert(0, Fault("colocated", message))
        else:
            sizings[0].warnings.append(f"colocated: with their estimated overhead, {message}.")
    return sizings


def _allowances(
    subjects: tuple[Subject, ...],
    needs: list[Footprint | None],
    claims: list[tuple[int, int] | None],
    card: int,
) -> list[int | None]:
    """An engine without a cap gets what one request needs, and an equal part of the rest."""
    left = max(0, card - sum(claim[1] for claim in claims if claim))
    wants = {
        index: need.expected + need.cache.least_bytes(subject.length or 1)
        if need
        else left // len(subjects)
        for index, (subject, need) in enumerate(zip(subjects, needs, strict=True))
        if claims[index] is None
    }
    rest = (left - sum(wants.values())) // max(1, len(wants))
    return [max(0, wants[i] + rest) if i in wants else None for i in range(len(subjects))]
