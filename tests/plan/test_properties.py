import os
from collections import Counter

import pytest

from davit.errors import Refusal
from davit.facts.gpus import LiveGpu
from davit.plan.live import check_free_memory
from davit.report import render
from tests.plan.cases import random_case
from tests.plan.helpers import flags_of, plan_for, plan_of, suggestions, values_for

SEEDS = range(int(os.environ.get("PLANNER_SEEDS", "600")))


@pytest.fixture(scope="module")
def outcomes():
    accepted, refused = [], []
    for seed in SEEDS:
        name, sets, release = case = random_case(seed)
        values = values_for(name, *sets)
        try:
            accepted.append((case, values, plan_of(values, release)))
        except Refusal as refusal:
            refused.append((case, refusal))
    assert min(len(accepted), len(refused)) > len(SEEDS) / 5
    return accepted, refused


def test_every_accepted_plan_fits_its_pools(outcomes):
    for case, values, plan in outcomes[0]:
        layout, nodes = plan.layout, list(plan.nodes)
        ranks = [rank for node in nodes for rank in node.ranks]
        assert len(set(ranks)) == len(ranks) == layout.tensor * layout.pipeline * layout.data, case
        assert layout.gpus_used == len(ranks) == sum(n.gpus for n in nodes) - layout.gpus_idle, case
        assert all(len(node.ranks) <= node.gpus for node in nodes), case
        assert Counter(n.pool for n in nodes) == {k: p.nodes for k, p in values.pools.items()}, case
        assert nodes[0].ranks, case
        assert plan.uses_ray == any(node.ranks for node in nodes[1:]), case
        for name in ("tensor", "pipeline", "data"):
            assert getattr(values.parallelism, name) in ("auto", getattr(layout, name)), case
        if layout.pack_strategy in ("strict", "fill"):
            homes = {(rank.data, node.index) for node in nodes for rank in node.ranks}
            assert len(homes) == layout.data, case
            assert sum(index == 0 for _, index in homes) == layout.data_local, case


def test_every_accepted_plan_fits_its_cards(outcomes):
    for case, values, plan in outcomes[0]:
        used = {node.pool for node in plan.nodes if node.ranks}
        card = min(pool.card_bytes for pool in plan.pools if pool.name in used)
        memories = [engine.memory for engine in plan.engines]
        assert sum(m.weights_bytes + m.kv_cache_bytes for m in memories) <= card, case
        assert sum(engine.utilization or 0 for engine in plan.engines) <= 1, case
        for engine, own in zip(plan.engines, [values, *values.colocated.values()], strict=True):
            memory = engine.memory
            assert memory.weights_bytes + memory.overhead_bytes + memory.kv_cache_bytes <= (
                own.memory.limit or card
            ), case
            if memory.kv_cache_capped:
                assert memory.kv_cache_bytes >= memory.least_cache_bytes, case
                assert int(flags_of(engine.argv)["kv-cache-memory-bytes"]) == memory.kv_cache_bytes
            elif memory.kv_cache_bytes < memory.least_cache_bytes:
                assert any("tight" in warning for warning in plan.warnings), case
            assert memory.kv_cache_capped or not values.colocated, case


def test_every_accepted_plan_starts_on_empty_cards_and_renders(outcomes):
    for (name, _, _), values, plan in outcomes[0][:80]:
        card = plan.memory.card_bytes
        gpus = [LiveGpu(index, f"GPU-{index}", "card", card, card) for index in range(8)]
        check_free_memory(plan, gpus)
        assert all(name in render(plan, values, output) for output in ("text", "json", "docker"))


def test_every_suggestion_in_a_refusal_is_accepted(outcomes):
    advised = 0
    for (name, sets, release), refusal in outcomes[1]:
        offered = suggestions(str(refusal))
        advised += bool(offered)
        for option in offered:
            try:
                plan_for(name, *sets, option, release=release)
            except Refusal as again:
                pytest.fail(f"{name} {sets} {release}\n{refusal}\nwith {option}:\n{again}")
    assert advised > 0.9 * len(outcomes[1])
