"""The sampler's kernels in plain PyTorch. Logits have one row a request, and change in place."""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor


def gumbel_sample_cpu(
    logits: Tensor,
    requests: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    apply_temperature: bool,
    *_: object,
) -> Tensor:
    """The noise depends on seed and position alone, so a seeded request ignores its batch."""
    chosen = logits.argmax(-1)
    for row, request in enumerate(requests.tolist()):
        temperature = float(temperatures[request])
        if temperature == 0:
            continue
        key = hashlib.sha256(f"{int(seeds[request])} {int(positions[row])}".encode()).digest()
        generator = torch.Generator().manual_seed(int.from_bytes(key[:7], "big"))
        scores = logits[row].double() / (temperature if apply_temperature else 1)
        noise = torch.empty_like(scores).exponential_(generator=generator)
        chosen[row] = (scores - noise.log()).argmax()
    return chosen


def cpu_topk_sampling(logits: Tensor, k: Tensor) -> None:
    for row, count in zip(logits, k.tolist(), strict=True):
        if 0 < count < len(row):
            row.masked_fill_(row < row.topk(count).values[-1], -torch.inf)


def cpu_topp_sampling(logits: Tensor, p: Tensor) -> None:
    for row, mass in zip(logits, p.tolist(), strict=True):
        if mass < 1:
            shares, order = row.double().softmax(-1).sort(descending=True)
            row[order[1:][shares.cumsum(-1)[:-1] >= mass]] = -torch.inf


def cpu_topk_topp_sampling(logits: Tensor, k: Tensor, p: Tensor) -> None:
    cpu_topk_sampling(logits, k)
    cpu_topp_sampling(logits, p)


def apply_logit_bias_cpu(
    logits: Tensor,
    requests: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed: Tensor,
    bias_counts: Tensor,
    biased: Tensor,
    biases: Tensor,
    least_lengths: Tensor,
    stop_counts: Tensor,
    may_stop_early: Tensor,
    stops: Tensor,
    *_: object,
) -> None:
    for row, request, position in zip(logits, requests.tolist(), positions.tolist(), strict=False):
        if count := int(allowed_counts[request]):
            banned = torch.ones_like(row, dtype=torch.bool)
            banned[allowed[request, :count].long()] = False
            row.masked_fill_(banned, -torch.inf)
        if count := int(bias_counts[request]):
            row[biased[request, :count].long()] += biases[request, :count].to(row.dtype)
        if position + 1 < int(least_lengths[request]):
            ids = stops[request, : int(stop_counts[request])].long()
            before = row[ids]
            row[ids] = -torch.inf
            if may_stop_early[request] and not row.isfinite().any():
                row[ids] = before  # a grammar has ended, and allows nothing but a stop


KERNELS = (
    gumbel_sample_cpu,
    cpu_topk_sampling,
    cpu_topp_sampling,
    cpu_topk_topp_sampling,
    apply_logit_bias_cpu,
)
