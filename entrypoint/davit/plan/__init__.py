"""Layout, memory and engine flags: pure functions from values and facts to a frozen Plan."""

from __future__ import annotations

from dataclasses import replace

from davit.errors import Refusal
from davit.facts import Facts, engines_of
from davit.plan import advice, checks, explain
from davit.plan.command import engine_of
from davit.plan.placement import Nodes
from davit.plan.problem import problem_of
from davit.plan.search import solve
from davit.plan.types import Layout, Plan, PoolCard
from davit.plan.words import MIB
from davit.values import Values

__all__ = ["Plan", "make_plan", "shm_bytes"]

SHM_PER_ENGINE = 160 * MIB
SHM_PER_WORKER = 240 * MIB


def make_plan(values: Values, facts: Facts) -> Plan:
    """Raises Refusal, with every fault, for what cannot start."""
    given = problem_of(values, facts)
    start = advice.within_own_lengths(given)
    problem = start.problem
    chosen = solve(problem)
    faults = [fault for engine in facts.engines.values() for fault in engine.arguments.faults]
    faults += checks.value_faults(values, problem)
    if misfits := [*checks.length_faults(given, problem), *chosen.faults]:
        ways = advice.ways_out(start, chosen, may_grow=bool(values.pools))
        fix = "\n   or: ".join(ways) or "use larger cards, or a smaller or quantized model"
        faults += [replace(fault, fix="see the next fault") for fault in misfits[:-1]]
        faults.append(replace(misfits[-1], fix=fix))
    if faults:
        raise Refusal(*faults)
    sizes, placement = chosen.sizes, chosen.placement
    assert placement is not None
    engines = tuple(
        engine_of(subject, own, sizing, placement, port, values, facts)
        for subject, (_, _, own), sizing, port in zip(
            problem.subjects,
            engines_of(values),
            chosen.sizings,
            checks.ports_of(values),
            strict=True,
        )
    )
    warnings = list(explain.layout_warnings(problem, chosen, placement))
    for known, sizing in zip(facts.engines.values(), chosen.sizings, strict=True):
        warnings += [*known.model.warnings, *known.arguments.warnings, *sizing.warnings]
    return Plan(
        layout=Layout(
            tensor=sizes.tensor,
            pipeline=sizes.pipeline,
            data=sizes.data,
            gpus_used=sizes.gpus,
            gpus_idle=problem.gpus - sizes.gpus,
            expert=sizes.expert,
            data_local=placement.local,
            pack_strategy=placement.strategy,
            nodes_used=placement.nodes_used,
        ),
        nodes=Nodes(placement.spans, sizes),
        engines=engines,
        uses_ray=placement.nodes_used > 1,
        vllm_version=facts.release.version,
        warnings=tuple(warnings),
        patches=facts.patches,
        reasons=tuple(explain.reasons(problem, chosen, placement)),
        pools=tuple(
            PoolCard(pool.name, pool.card.name, pool.card.total_bytes, pool.nodes, pool.gpus)
            for pool in facts.pools
        ),
        spans=placement.spans,
        scheduler_cap=facts.scheduler_cap[1] if facts.scheduler_cap else None,
    )


def shm_bytes(plan: Plan) -> int:
    """What vLLM needs of /dev/shm on the fullest node."""
    fullest = max(span.used for span in plan.spans)
    return sum(SHM_PER_ENGINE + SHM_PER_WORKER * min(fullest, e.gpus) for e in plan.engines)
