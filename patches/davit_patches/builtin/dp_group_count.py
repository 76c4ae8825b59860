"""Ray data parallelism goes on making placement groups after it has enough.

`create_dp_placement_groups` leaves its inner loop at `dp_size` groups, but not its loop over the
nodes. It walks a snapshot of the cluster; once there are enough groups we zero that snapshot's
GPUs, so the remaining nodes look full and no surplus group is ever made.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, intercept, wrap


def apply(utils: ModuleType) -> None:
    def create(original: Callable[..., Any], vllm_config: Any) -> Any:
        import ray._private.state

        nodes: dict[str, dict[str, float]] = {}
        groups = []

        def snapshot(available: Callable[..., Any]) -> Any:
            nodes.update(available())
            return nodes

        def count(placement_group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            groups.append(placement_group(*args, **kwargs))
            if len(groups) == vllm_config.parallel_config.data_parallel_size:
                for resources in nodes.values():
                    resources[utils.current_platform.ray_device_key] = 0
            return groups[-1]

        with (
            intercept(ray._private.state, "available_resources_per_node", snapshot),
            intercept(ray.util, "placement_group", count),
        ):
            return original(vllm_config)

    wrap(utils.CoreEngineActorManager, "create_dp_placement_groups", create, ["vllm_config"])


PATCH = Patch(
    symptom="`AssertionError: Created 3 DP placement groups, expected 2`",
    remedy="Makes exactly one group per rank, and leaves spare nodes free.",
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
                "ray.util.placement_group(",
                "int(node_resources.get(device_str, 0))",
            ],
        )
    ],
)
