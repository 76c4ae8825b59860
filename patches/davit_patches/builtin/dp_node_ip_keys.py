"""Ray data parallelism fails on a cluster in which any placement group is pinned to a node.

vLLM takes each `node:` resource for the node's address. For a pinned group Ray adds
`node:<ip>_group_<id>` and `node:<ip>_group_<bundle>_<id>`, which we leave out of what vLLM sees.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, intercept, wrap


def without_groups(available: Callable[..., Any]) -> dict[str, dict[str, float]]:
    return {
        node: {key: amount for key, amount in resources.items() if "_group_" not in key}
        for node, resources in available().items()
    }


def create(original: Callable[..., Any], vllm_config: Any) -> Any:
    import ray._private.state

    with intercept(ray._private.state, "available_resources_per_node", without_groups):
        return original(vllm_config)


def apply(utils: ModuleType) -> None:
    wrap(utils.CoreEngineActorManager, "create_dp_placement_groups", create, ["vllm_config"])


PATCH = Patch(
    symptom="`AssertionError: Zero or multiple node IP keys found in node resources`",
    remedy="Places the ranks beside the groups of other engines.",
    upstream="https://github.com/vllm-project/vllm/pull/43998",
    retire="When no supported release is older than 0.23.0.",
    targets=[
        Target(
            "vllm.v1.engine.utils",
            apply,
            since="0.11.1",
            fixed="0.23.0",
            marks=[
                "from ray._private.state import available_resources_per_node",
                "Zero or multiple node IP keys",
            ],
        )
    ],
)
