"""The model runner's book-keeping kernels in plain PyTorch.

A batch has one row a request. `requests[row]` is that request's index in the runner's state, and
`starts[row]:starts[row + 1]` are its tokens in this step.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor


def _rows(requests: Tensor, starts: Tensor) -> Iterator[tuple[int, int, int]]:
    bounds = starts.tolist()
    return zip(requests.tolist(), bounds, bounds[1:], strict=False)


def gather_block_table_cpu(
    table: Tensor, output: Tensor, requests: Tensor, block_counts: Tensor, padded_rows: int
) -> None:
    output[len(requests) : padded_rows] = 0
    for row, request in enumerate(requests.tolist()):
        count = int(block_counts[request])
        output[row, :count] = table[request, :count]


def compute_slot_mapping_cpu(
    table: Tensor,
    slots: Tensor,
    requests: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    enabled: bool,
    padding: int,
) -> None:
    slots.fill_(padding)
    if not enabled:
        return
    for request, start, end in _rows(requests, starts):
        at = positions[start:end]
        slots[start:end] = table[request, at // block_size].long() * block_size + at % block_size


def prepare_prefill_inputs_cpu(
    inputs: Tensor,
    next_tokens: Tensor,
    requests: Tensor,
    starts: Tensor,
    tokens: Tensor,
    prompt_lengths: Tensor,
    computed: Tensor,
) -> None:
    for request, start, end in _rows(requests, starts):
        done, prompt = int(computed[request]), int(prompt_lengths[request])
        if done < prompt:
            stop = done + end - start
            inputs[start:end] = tokens[request, done:stop]
            if stop < prompt:
                next_tokens.view(-1)[request] = tokens[request, stop]


def get_prompt_logprobs_token_ids_cpu(
    count: int, starts: Tensor, requests: Tensor, computed: Tensor, tokens: Tensor
) -> Tensor:
    """For each position, the token that follows it."""
    following = torch.zeros(count, dtype=torch.int64)
    for request, start, end in _rows(requests, starts):
        first = int(computed[request]) + 1
        known = tokens[request, first : first + end - start]
        following[start : start + len(known)] = known
    return following


def prepare_pos_seq_lens_cpu(
    requests: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    lengths[len(requests) :] = 0
    for row, (request, start, end) in enumerate(_rows(requests, starts)):
        done = int(computed[request])
        lengths[row] = done + end - start
        positions[start:end] = torch.arange(done, done + end - start)


def combine_sampled_and_draft_tokens_cpu(
    inputs: Tensor,
    requests: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    *_speculation: object,
) -> Tensor:
    """Feeds each decoding request its last token. Returns the positions to sample at."""
    last = (starts[1 : len(requests) + 1] - 1).long()
    decoding = lengths[: len(requests)] > prompt_lengths[requests]
    inputs[last[decoding]] = last_sampled.view(-1)[requests[decoding]].to(inputs.dtype)
    return last


def post_update_cpu(
    requests: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    token_counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected_counts: Tensor,
    starts: Tensor | None,
    tokens: Tensor,
    totals: Tensor,
) -> None:
    for row, request in enumerate(requests.tolist()):
        if request < 0:
            continue
        for token in sampled[row, : int(sampled_counts[row])].tolist():
            last_sampled.view(-1)[request] = token
            tokens[request, int(totals[request])] = token
            totals[request] += 1
            if token_counts is not None:
                token_counts[request, token] += 1
        scheduled = 0 if starts is None else int(starts[row + 1] - starts[row])
        computed[request] += scheduled - int(rejected_counts[row])


KERNELS = (
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    get_prompt_logprobs_token_ids_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
)
