"""The simulated attention against PyTorch's own, for what the test model does not use."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.engine

CHECK = """
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa
from davit.rehearsal import attention

torch.manual_seed(0)
length, new, block = 23, 5, 4
query, (key, value) = torch.randn(new, 4, 8), torch.randn(2, length, 2, 8)
keys, values = torch.full((2, 9, 2, block, 8), torch.nan)
table, at = torch.randperm(9)[None], torch.arange(length)
slots = table[0, at // block] * block + at % block
attention.cpu_attn_reshape_and_cache(key, value, keys, values, slots)
distance = at[-new:, None] - at
for window, slopes in [(-1, None), (6, None), (-1, torch.rand(4))]:
    bias = torch.zeros(4, new, length) if slopes is None else -slopes[:, None, None] * distance
    bias[:, (distance < 0) | (distance >= (window if window > 0 else length))] = -torch.inf
    by_head = (each.transpose(0, 1) for each in (query, key, value))
    wanted = sdpa(*by_head, bias, scale=0.3, enable_gqa=True)
    output = torch.empty_like(query)
    attention.cpu_attention_with_kv_cache(
        query=query, key_cache=keys, value_cache=values, output=output, scale=0.3, causal=True,
        query_start_loc=torch.tensor([0, new]), seq_lens=torch.tensor([length]), block_table=table,
        alibi_slopes=slopes, sliding_window=window, softcap=0, s_aux=None,
    )
    print(torch.allclose(output, wanted.transpose(0, 1), atol=1e-5))
"""


def test_windows_and_slopes_over_scattered_blocks():
    printed = subprocess.check_output([sys.executable, "-c", CHECK], text=True)
    assert printed.split()[-3:] == ["True"] * 3
