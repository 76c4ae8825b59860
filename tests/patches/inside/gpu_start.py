"""Runs the real GPU worker's `init_device` on a node that seems to have 8 GPUs."""

from types import SimpleNamespace
from unittest import mock

import torch
from vllm.config import ParallelConfig
from vllm.v1.worker import gpu_worker


class PastTheCheck(Exception):
    pass


def init_device(tensor, backend):
    """The world size that the distributed set-up is given, if the worker gets that far."""
    # mp would be refused earlier for so large a world, unless it is told of other nodes.
    parallel = ParallelConfig(tensor_parallel_size=tensor, distributed_executor_backend="ray")
    parallel.distributed_executor_backend = backend
    worker = object.__new__(gpu_worker.Worker)
    vars(worker).update(
        parallel_config=parallel,
        vllm_config=SimpleNamespace(parallel_config=parallel),
        device_config=SimpleNamespace(device=torch.device("cuda")),
        model_config=SimpleNamespace(dtype=torch.float16),
        rank=0,
        local_rank=0,
        distributed_init_method="",
    )

    def join_the_others(vllm_config, *args):
        raise PastTheCheck(vllm_config.parallel_config.local_world_size)

    with (
        mock.patch.multiple(torch.cuda, device_count=lambda: 8, is_available=lambda: True),
        mock.patch.object(gpu_worker, "current_platform"),
        mock.patch.object(gpu_worker, "init_worker_distributed_environment", join_the_others),
    ):
        try:
            worker.init_device()
        except PastTheCheck as past:
            return past.args[0]
        finally:
            assert worker.parallel_config is parallel
