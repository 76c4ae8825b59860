"""Two data-parallel engines cannot share a Ray namespace, as an RL job's engines do.

Each names its placement groups `dp_rank_0`, `dp_rank_1` and so on, and Ray wants names unique.
vLLM never looks a group up by its name, so one that is taken gets a suffix.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, intercept, wrap


def under_free_name(placement_group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Asking first whether the name is free would race with an engine that starts at the same time.
    try:
        return placement_group(*args, **kwargs)
    except Exception as error:
        if "already exists" not in str(error):
            raise
    return placement_group(*args, **{**kwargs, "name": f"{kwargs['name']}_{os.urandom(4).hex()}"})


def place(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    import ray

    with intercept(ray.util, "placement_group", under_free_name):
        return original(*args, **kwargs)


def apply(utils: ModuleType) -> None:
    wrap(utils.CoreEngineActorManager, "create_dp_placement_groups", place)
    wrap(utils.CoreEngineActorManager, "add_dp_placement_groups", place)


PATCH = Patch(
    symptom="`Failed to create placement group '...' because name 'dp_rank_0' already exists`",
    remedy="Gives a second engine in the same Ray namespace names of its own.",
    upstream="https://github.com/vllm-project/vllm/blob/v0.35.0/vllm/v1/engine/utils.py#L847",
    retire="When vLLM puts the engine's id into these names.",
    targets=[
        Target(
            "vllm.v1.engine.utils",
            apply,
            since="0.10.1",
            marks=["ray.util.placement_group(", 'name=f"dp_rank_'],
        )
    ],
)
