import numpy
import torch
import vllm
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, ModelRunnerOutput
from vllm.v1.worker import worker_base

TOKENS = numpy.array([100]) if vllm.__version__ == "0.11.1" else [100]


class NoGpuWorker(worker_base.WorkerBase):
    """A real worker process of vLLM's Ray executor, whose model always gives the same token."""

    def init_device(self):
        self.device, self.model_runner = torch.device("cpu"), self
        init_distributed_environment(1, 0, self.distributed_init_method, 0, "gloo")
        ensure_model_parallel_initialized(1, 1)

    def execute_model(self, scheduler_output, *_):
        self.requests = list(scheduler_output.num_scheduled_tokens)
        return None if self.requests else EMPTY_MODEL_RUNNER_OUTPUT

    def sample_tokens(self, grammar_output):
        return ModelRunnerOutput(
            req_ids=self.requests,
            req_id_to_index={request: index for index, request in enumerate(self.requests)},
            sampled_token_ids=[TOKENS.copy() for _ in self.requests],
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
        )

    def get_kv_cache_spec(self):
        spec = FullAttentionSpec(block_size=16, num_kv_heads=1, head_size=64, dtype=torch.float16)
        return {"layer": spec}

    def determine_available_memory(self):
        return 2**24

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        times = getattr(worker_base, "CompilationTimes", None)
        return times and times(0.0, 0.0)

    def nothing(self, *args, **kwargs):
        pass

    load_model = initialize_cache = initialize_from_config = nothing
    execute_dummy_batch = reset_mm_cache = update_max_model_len = nothing
