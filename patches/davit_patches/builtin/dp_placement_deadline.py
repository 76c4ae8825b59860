"""Ray data parallelism waits for ever for a placement group that Ray cannot make.

vLLM counts free GPUs once, never counts the CPU that each rank needs, and starts its actors in
groups that may stay pending. When it does find too few GPUs, it keeps the groups made so far.
"""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, intercept, wrap

VARIABLE = "DAVIT_PLACEMENT_TIMEOUT_S"
DEFAULT_SECONDS = 120
POLL_SECONDS = 0.1
NODE = "node:"


def timeout() -> float:
    text = os.environ.get(VARIABLE, "").strip() or str(DEFAULT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"{VARIABLE} must be a number of seconds above 0, or inf; it is {text!r}")
    return seconds


def place(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    import ray

    seconds = timeout()
    groups = []

    def record(placement_group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        groups.append(placement_group(*args, **kwargs))
        return groups[-1]

    try:
        with intercept(ray.util, "placement_group", record):
            result = original(*args, **kwargs)
        wait_for(groups, seconds)
    except BaseException:
        for group in groups:
            ray.util.remove_placement_group(group)
        raise
    return result


def wait_for(groups: list[Any], seconds: float) -> None:
    import ray

    deadline = time.monotonic() + seconds
    while True:
        # Polled, since Ray's own waits either hold off signals or start a worker per group.
        tables = map(ray.util.placement_group_table, groups)
        pending = [table for table in tables if table["state"] != "CREATED"]
        if not pending:
            return
        if time.monotonic() >= deadline:
            raise TimeoutError(explain(pending, seconds))
        time.sleep(POLL_SECONDS)


def explain(pending: list[dict[str, Any]], seconds: float) -> str:
    from ray._private.state import available_resources_per_node, total_resources_per_node

    free, total = available_resources_per_node(), total_resources_per_node()
    reasons = []
    for table in pending:
        missing = list(shortages(table, free, total)) or [f"is {table['state'].lower()} in Ray"]
        reasons += [f"{table['name']} {text}" for text in missing]
    return (
        f"Ray could not place every data-parallel rank within {seconds:g} s: {'; '.join(reasons)}. "
        "All of this engine's placement groups are released. Each rank needs its GPUs and one CPU: "
        f"free them (`ray status` shows what is in use), or wait longer with {VARIABLE}."
    )


def shortages(
    table: dict[str, Any], free: dict[str, dict[str, float]], total: dict[str, dict[str, float]]
) -> Iterator[str]:
    """What a group lacks, on each node that it is pinned to, or else on the best node there is."""
    for pin, needs in needs_by_node(table).items():
        nodes = [node for node in total if not pin or pin in total[node]]
        address = pin.removeprefix(NODE)
        if not nodes:
            yield f"needs node {address}, which has left the cluster"
            continue
        for resource, amount in needs.items():
            node = max(nodes, key=lambda each: free.get(each, {}).get(resource, 0))
            left = free.get(node, {}).get(resource, 0)
            if left < amount:
                where = f"node {address}, which has" if pin else "one node, and the best has"
                whole = total[node].get(resource, 0)
                yield f"needs {amount:g} {resource} on {where} {left:g} of {whole:g} free"


def needs_by_node(table: dict[str, Any]) -> dict[str, Counter[str]]:
    """The bundles added up by their `node:` resource; "" stands for any node."""
    needs: dict[str, Counter[str]] = {}
    pin = ""
    for _, bundle in sorted(table["bundles"].items()):
        # The CPU bundle comes last. Old releases leave it unpinned, for STRICT_PACK to keep close.
        unpinned = pin if table["strategy"] == "STRICT_PACK" else ""
        pin = next((key for key in bundle if key.startswith(NODE)), unpinned)
        needs.setdefault(pin, Counter()).update({k: v for k, v in bundle.items() if k != pin})
    return needs


def apply(utils: ModuleType) -> None:
    wrap(utils.CoreEngineActorManager, "create_dp_placement_groups", place)
    wrap(utils.CoreEngineActorManager, "add_dp_placement_groups", place)


PATCH = Patch(
    symptom="Start-up hangs after `Creating placement groups for data parallel`, or GPUs stay "
    "reserved after `Not enough resources to allocate 2 placement groups`",
    remedy=f"Gives up after `{VARIABLE}` seconds, names the missing resource, and releases "
    "every group it made.",
    upstream="https://github.com/vllm-project/vllm/blob/v0.35.0/vllm/v1/engine/utils.py#L656",
    retire="When vLLM puts a deadline on its data-parallel groups, as it has on its others.",
    targets=[
        Target("vllm.v1.engine.utils", apply, since="0.10.1", marks=["ray.util.placement_group("])
    ],
)
