"""Paged attention in plain PyTorch. Caches are [blocks, KV heads, tokens a block, head size]."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend


class RehearsalAttentionBackend(CPUAttentionBackend):
    """vLLM's CPU back end, without the limits of the compiled kernels that are replaced below."""

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(1)]

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return []


def cpu_attn_get_scheduler_metadata(**_: Any) -> None:
    return None


def cpu_attn_reshape_and_cache(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor, *_: Any, **__: Any
) -> None:
    real = (slots[: len(key)] >= 0).nonzero().flatten()
    blocks, offsets = slots[real] // keys.shape[2], slots[real] % keys.shape[2]
    keys[blocks, :, offsets] = key[real]
    values[blocks, :, offsets] = value[real]


def cpu_attention_with_kv_cache(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    causal: bool,
    alibi_slopes: Tensor | None,
    sliding_window: int,
    block_table: Tensor,
    softcap: float,
    s_aux: Tensor | None,
    dynamic_causal: Tensor | None = None,
    **_: Any,
) -> None:
    if not causal or dynamic_causal is not None or s_aux is not None:
        raise ValueError("A rehearsal cannot simulate attention sinks or non-causal attention.")
    starts = query_start_loc.tolist()
    group = query.shape[1] // key_cache.shape[1]
    for row, length in enumerate(seq_lens.tolist()):
        start, end = starts[row], starts[row + 1]
        if start == end or length == 0:
            continue
        # Blocks that have left the window were freed, and may now hold anything.
        first = max(0, length - (end - start) - sliding_window + 1) if sliding_window > 0 else 0
        positions = torch.arange(first, length)
        blocks = block_table[row, positions // key_cache.shape[2]].long()
        offsets = positions % key_cache.shape[2]
        keys, values = (
            cache[blocks, :, offsets].float().repeat_interleave(group, 1).transpose(0, 1)
            for cache in (key_cache, value_cache)
        )
        scores = query[start:end].float().transpose(0, 1) @ keys.transpose(1, 2) * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        distance = torch.arange(length - (end - start), length)[:, None] - positions
        if alibi_slopes is not None:
            scores -= alibi_slopes[:, None, None] * distance
        scores.masked_fill_(distance < 0, -torch.inf)
        if sliding_window > 0:
            scores.masked_fill_(distance >= sliding_window, -torch.inf)
        output[start:end] = (scores.softmax(-1) @ values).transpose(0, 1)


KERNELS = (cpu_attn_get_scheduler_metadata, cpu_attn_reshape_and_cache, cpu_attention_with_kv_cache)
