"""A GPU worker under Ray demands that the whole tensor and pipeline world fit on its node.

`local_world_size` divides by `--nnodes`, which only the multiprocessing back end sets. Upstream's
fix also dropped the check for most other layouts, where it is right, so we keep it for them.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from davit_patches.api import Patch, Target, wrap


class PlacedByRay:
    """The worker's view of its parallel config. The shared one, in `vllm_config`, is untouched."""

    local_world_size = 0

    def __init__(self, config: Any) -> None:
        self._config = config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


def init_device(original: Callable[..., Any], worker: Any) -> Any:
    config = worker.parallel_config
    if not config.use_ray:
        return original(worker)
    worker.parallel_config = PlacedByRay(config)
    try:
        return original(worker)
    finally:
        worker.parallel_config = config


def apply(gpu_worker: ModuleType) -> None:
    wrap(gpu_worker.Worker, "init_device", init_device, ["self"])


PATCH = Patch(
    symptom="`AssertionError: local_world_size (16) must be less than or equal to the number of "
    "visible devices (8)`",
    remedy="Skips the check under Ray, and keeps it for the other back ends.",
    upstream="https://github.com/vllm-project/vllm/pull/28873",
    retire="When 0.11.1 is no longer supported.",
    targets=[
        Target(
            "vllm.v1.worker.gpu_worker",
            apply,
            since="0.11.1",
            fixed="0.11.2",
            marks=["assert self.parallel_config.local_world_size <= visible_device_count"],
        )
    ],
)
