"""The nodes and the memory bar, drawn in characters."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from davit.plan.types import Node, Plan

BAR_WIDTH = 48
MARKS = {"weightsBytes": "█", "overheadBytes": "▒", "kvCacheBytes": "▓"}
FREE = "·"
NODES_IN_FULL = 6
"""Of a longer run of like nodes, only the first two and the last are drawn."""


def _groups(plan: Plan, node: Node) -> list[str]:
    """One box for each tensor group on the node, with a square for each GPU."""
    layout, boxes = plan.layout, []
    for (data, stage), group in itertools.groupby(node.ranks, lambda r: (r.data, r.pipeline)):
        ranks = list(group)
        words = [f"dp{data}"] * (layout.data > 1) + [f"pp{stage}"] * (layout.pipeline > 1)
        if layout.tensor > 1:
            last = f"-{ranks[-1].tensor}" if len(ranks) > 1 else ""
            words.append(f"tp{ranks[0].tensor}{last}")
        boxes.append(f"[{' '.join(['■' * len(ranks), *words])}]")
    idle = node.gpus - len(node.ranks)
    return boxes + [f"{'□' * idle} idle"] * bool(idle)


def node_rows(plan: Plan) -> list[dict[str, str]]:
    cards = {pool.name: pool.gpu for pool in plan.pools}
    rows, first = [], 0
    for span in plan.spans:
        indexes, first = range(first, first + span.nodes), first + span.nodes
        runs = [indexes[i : i + 1] for i in range(min(span.nodes, NODES_IN_FULL))]
        if span.nodes > NODES_IN_FULL:
            runs = [indexes[:1], indexes[1:2], indexes[2:-1], indexes[-1:]]
        for run in runs:
            label = f"{run[0]} (head)" if run[0] == 0 else str(run[0])
            drawn = " ".join(_groups(plan, plan.nodes[run[0]]))
            if len(run) > 1:
                label, drawn = f"{run[0]}-{run[-1]}", f"{len(run):,} more like these"
            rows.append({"node": label, "pool": span.pool, "gpu": cards[span.pool], "ranks": drawn})
    return rows


def memory_bar(memory: Mapping[str, Any]) -> str:
    bar, total = "", 0
    for key, mark in MARKS.items():
        total += memory[key]
        end = max(round(BAR_WIDTH * total / memory["cardBytes"]), len(bar) + bool(memory[key]))
        bar = bar.ljust(end, mark)
    return bar.ljust(BAR_WIDTH, FREE)[:BAR_WIDTH]
