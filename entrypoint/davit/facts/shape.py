"""A model's shape: what limits its layouts, and what each layer keeps in the cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from davit.facts.config import Config, own_length, rope_type
from davit.facts.families import KNOWN, LEARNED_POSITIONS
from davit.facts.release import Release

MAX_LAYERS = 2048

Kind = Literal["full", "sliding", "chunked", "state", "none"]


@dataclass(frozen=True)
class LayerCache:
    kind: Kind
    heads: int = 0
    """KV heads; 1 for a latent cache, which is whole on every rank."""
    width: int = 0
    """Numbers kept for each head and token: key and value together."""
    window: int = 0
    state: int = 0
    """Numbers that a recurrent layer keeps for each request."""
    extra_bytes: int = 0
    """A sparse-attention index, for each token."""


@dataclass(frozen=True)
class Shape:
    family: str
    known: bool
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    latent: bool
    vocabulary: int
    mlp_width: int
    """0 if no layer has a dense MLP."""
    experts: int
    experts_per_token: int
    expert_width: int
    state_heads: int
    layers: tuple[LayerCache, ...]
    default_length: int | None
    longest_length: int | None
    rope_numbers: int
    """The table of sines and cosines, which vLLM counts among the weights."""
    absorbed_numbers: int
    """For each latent layer: the unquantized copy of its up-projection that decoding uses."""


def shape_of(config: Config, release: Release) -> Shape | None:
    hidden, heads = config.number("hidden_size"), config.number("num_attention_heads")
    count = config.number("num_hidden_layers")
    if not (hidden and heads and 0 < count <= MAX_LAYERS):
        return None
    kv_heads = config.number("num_key_value_heads", heads)
    if config.flag("multi_query") and not config.flag("new_decoder_architecture"):
        kv_heads = 1
    head_dim = config.number("head_dim", max(1, hidden // heads))
    experts = config.number("num_experts")
    experts = experts if experts > 1 and config.flag("enable_moe_block", True) else 0
    width = config.number("intermediate_size", 4 * hidden)
    dense = config.flag("enable_moe_block") or not all(
        experts and has_experts(config, index) for index in range(count)
    )
    default, longest = own_length(config, release.scales_length_by_yarn)
    return Shape(
        family=config.family,
        known=config.family in KNOWN and config.number("vocab_size") > 0,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        latent=config.number("kv_lora_rank") > 0,
        vocabulary=config.number("vocab_size"),
        mlp_width=config.number("intermediate_size_mlp", width) if dense else 0,
        experts=experts,
        experts_per_token=config.number("num_experts_per_tok", 2) if experts else 0,
        expert_width=config.number("moe_intermediate_size", width) if experts else 0,
        state_heads=config.number("linear_num_key_heads") or config.number("mamba_n_heads"),
        layers=tuple(_cache(config, index, kv_heads, head_dim) for index in range(count)),
        default_length=default,
        longest_length=longest,
        rope_numbers=_rope_numbers(config, head_dim),
        absorbed_numbers=config.number("kv_lora_rank")
        * heads
        * (config.number("qk_nope_head_dim") + config.number("v_head_dim")),
    )


def has_experts(config: Config, index: int) -> bool:
    if config.family == "nemotron_h":
        return config.items("layer_types")[index : index + 1] == ["moe"]
    if listed := config.items("mlp_layer_types")[index : index + 1]:
        return bool(listed[0] != "dense")
    if index < config.number("first_k_dense_replace") or index in config.items("mlp_only_layers"):
        return False
    step = config.number("decoder_sparse_step") or config.number("interleave_moe_layer_step", 1)
    return (index + 1) % step == 0 and index % config.number("moe_layer_freq", 1) == 0


def layer_kind(config: Config, index: int) -> Kind:
    if listed := config.items("layer_types")[index : index + 1]:
        return _kind_named(config, str(listed[0]))
    if interval := config.number("full_attention_interval"):
        return "state" if (index + 1) % interval else "full"
    if config.number("mamba_d_state"):
        period, offset = config.number("attn_layer_period"), config.number("attn_layer_offset")
        attends = (
            index % period == offset if period else index in config.items("attn_layer_indices")
        )
        return "full" if attends else "state"
    if config.number("attention_chunk_size"):
        return "chunked" if (index + 1) % 4 else "full"
    if not config.number("sliding_window") or not config.flag("use_sliding_window", True):
        return "full"
    if every := config.number("sliding_window_pattern"):
        return "sliding" if (index + 1) % every else "full"
    return "sliding" if index >= config.number("max_window_layers") else "full"


def _kind_named(config: Config, name: str) -> Kind:
    if "sliding" in name and config.number("sliding_window"):
        return "sliding"
    if "chunked" in name and config.number("attention_chunk_size"):
        return "chunked"
    if any(word in name for word in ("linear", "mamba", "conv")):
        return "state"
    return "none" if name in ("mlp", "moe") else "full"


def attention_of(config: Config, kind: Kind, kv_heads: int, head_dim: int) -> tuple[int, int]:
    """KV heads and their size, which Gemma 4 sets apart for its full-attention layers."""
    if kind != "full":
        return kv_heads, head_dim
    if config.flag("attention_k_eq_v"):
        kv_heads = config.number("num_global_key_value_heads", kv_heads)
    return kv_heads, config.number("global_head_dim", head_dim)


def _cache(config: Config, index: int, kv_heads: int, head_dim: int) -> LayerCache:
    kind = layer_kind(config, index)
    reuses = index >= config.number("num_hidden_layers") - config.number("num_kv_shared_layers")
    if kind == "none" or reuses:
        return LayerCache("none")
    if kind == "state":
        return LayerCache(kind, state=_state_numbers(config))
    window = {"sliding": "sliding_window", "chunked": "attention_chunk_size"}.get(kind, "")
    if rank := config.number("kv_lora_rank"):
        index_dim = config.number("index_head_dim")  # FP8, with a 4-byte scale for each 128
        width = rank + config.number("qk_rope_head_dim")
        return LayerCache(kind, 1, width, config.number(window), 0, index_dim + index_dim // 32)
    heads, size = attention_of(config, kind, kv_heads, head_dim)
    return LayerCache(kind, heads, size + config.number("v_head_dim", size), config.number(window))


def mamba_width(config: Config) -> int:
    by_heads = config.number("mamba_n_heads") * config.number("mamba_d_head")
    return by_heads or config.number("mamba_expand", 2) * config.number("hidden_size")


def _state_numbers(config: Config) -> int:
    """A short convolution's inputs, and the recurrent state, which counts twice in float32."""
    number, weight = config.number, 1 + (config.text("mamba_ssm_dtype") == "float32")
    if heads := number("linear_num_value_heads"):
        key, value = number("linear_key_head_dim"), number("linear_value_head_dim")
        channels = 2 * number("linear_num_key_heads") * key + heads * value
        return channels * (number("linear_conv_kernel_dim", 4) - 1) + weight * heads * key * value
    inner, state = mamba_width(config), number("mamba_d_state")
    channels = inner + 2 * number("mamba_n_groups") * state
    return channels * (number("mamba_d_conv", 4) - 1) + weight * inner * state


def _rope_numbers(config: Config, head_dim: int) -> int:
    if config.family in LEARNED_POSITIONS:
        return 0
    positions = config.number("max_position_embeddings")
    width = config.number("qk_rope_head_dim") or head_dim * config.real("partial_rotary_factor")
    total = 0.0
    for rope in config.ropes:
        length = float(positions)
        if "yarn" in rope_type(rope):
            length = rope.number("original_max_position_embeddings", positions)
        if "yarn" in rope_type(rope) or rope_type(rope) in ("linear", "dynamic"):
            length *= rope.real("factor")
        total += length * width * (4 if rope.items("mrope_section") else 1)
    if config.family == "gemma3_text" and len(config.ropes) == 1:
        total += positions * width  # the sliding layers have an unscaled table of their own
    return int(total)
