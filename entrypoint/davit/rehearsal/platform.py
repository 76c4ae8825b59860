"""The vLLM platform that claims Ray's logical GPUs and computes on the CPU."""

from __future__ import annotations

import os
from typing import Any

from vllm.platforms.cpu import CpuPlatform

from davit.rehearsal import GPU_COUNT


def unsimulated(config: Any) -> list[str]:
    """What this engine asks for that has no kernel here, and so could only be answered wrongly."""
    model, parallel = config.model_config, config.parallel_config
    if model is None:
        return []
    cache_dtype = config.cache_config.cache_dtype
    asked = {
        "quantized weights": model.quantization is not None,
        "a KV cache of another type than the weights": cache_dtype
        not in ("auto", str(model.dtype).removeprefix("torch.")),
        "expert layers": model.is_moe,
        "a latent (MLA) cache": model.use_mla,
        "state-space or linear-attention layers": model.is_hybrid or model.is_attention_free,
        "an encoder": model.is_encoder_decoder or model.is_multimodal_model,
        "multi-axis positions": model.uses_mrope,
        "pooling": model.runner_type != "generate",
        "speculative decoding": config.speculative_config is not None,
        "LoRA adapters": config.lora_config is not None,
        "context parallelism": parallel.decode_context_parallel_size > 1
        or parallel.prefill_context_parallel_size > 1,
        "KV transfer": config.kv_transfer_config is not None,
        "sleep mode": model.enable_sleep_mode,
    }
    return [name for name, present in asked.items() if present]


class RehearsalPlatform(CpuPlatform):
    ray_device_key = "GPU"
    device_control_env_var = "CUDA_VISIBLE_DEVICES"
    ray_noset_device_env_vars = ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]  # noqa: RUF012

    @classmethod
    def import_kernels(cls) -> None:
        """The official wheel's compiled kernels are all for CUDA."""

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return True

    @classmethod
    def device_count(cls) -> int:
        return int(os.environ.get(GPU_COUNT, "1"))

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "davit.rehearsal.attention.RehearsalAttentionBackend"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        """Skips the CPU's larger blocks, so that the cache holds as many tokens as on a card."""
        super(CpuPlatform, cls).update_block_size_for_backend(vllm_config)

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        from vllm.config import CompilationMode

        if missing := unsimulated(vllm_config):
            raise ValueError(f"A rehearsal cannot simulate {', '.join(missing)}.")
        vllm_config.parallel_config.worker_cls = "davit.rehearsal.worker.RehearsalWorker"
        vllm_config.compilation_config.mode = CompilationMode.NONE
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.compilation_config.cudagraph_capture_sizes = []
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.kernel_config.enable_jit_warmup = False
        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"  # or each worker wants a NUMA node
