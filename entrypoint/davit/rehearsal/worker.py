"""One simulated GPU: vLLM's CPU worker, with its compiled kernels replaced."""

from __future__ import annotations

import os
from collections import deque
from typing import Any

import torch
from vllm import _cpu_ops
from vllm.logger import init_logger
from vllm.model_executor.layers import utils as layer_utils
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu_worker import Worker

from davit.rehearsal import CACHE_CEILING, DEFAULT_CACHE_BYTES, attention, batching, sampling

logger = init_logger("vllm.davit_rehearsal")

for _kernel in (*attention.KERNELS, *batching.KERNELS, *sampling.KERNELS):
    getattr(_cpu_ops, _kernel.__name__)  # fails if vLLM has renamed it
    setattr(_cpu_ops, _kernel.__name__, _kernel)
layer_utils.check_cpu_sgl_kernel = lambda *_: False
# The sampler compiles some helpers at first use, which on a CPU takes a C++ compiler and a minute.
torch.compiler.set_stance("force_eager")


class RehearsalWorker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # CPUWorker's own constructor binds NUMA memory through a compiled kernel.
        Worker.__init__(self, *args, **kwargs)
        self.parallel_config.disable_custom_all_reduce = True

    def init_device(self) -> None:
        # Silences advice on tuning vLLM's CPU build, which does not apply.
        init_logger(CPUWorker.__module__).setLevel("ERROR")
        super().init_device()
        # Early stages hold a sampled token back for one step a stage, a cadence that only the
        # asynchronous scheduler keeps. Under this one they would decode from a stale token.
        if (stages := self.model_runner.pp_handler) and stages.queue:
            stages.queue = deque([None])
        pipeline, tensor = divmod(self.rank, self.parallel_config.tensor_parallel_size)
        logger.info(
            "Simulated GPU on %s runs data %d, pipeline %d, tensor %d as process %d",
            os.environ.get("VLLM_HOST_IP", "this host"),
            self.parallel_config.data_parallel_index,
            pipeline,
            tensor,
            os.getpid(),
        )

    def determine_available_memory(self) -> int:
        capped = self.cache_config.kv_cache_memory_bytes
        return int(capped or os.environ.get(CACHE_CEILING, DEFAULT_CACHE_BYTES))
