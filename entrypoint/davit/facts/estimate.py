"""Counts a model's weights from its config, for when there are no headers to read."""

from __future__ import annotations

from collections.abc import Iterator

from davit.facts.config import Config
from davit.facts.families import LEARNED_POSITIONS, UNGATED
from davit.facts.quantization import Quantization
from davit.facts.shape import Shape, attention_of, has_experts, layer_kind, mamba_width
from davit.facts.weights import Part, Role

Matrix = tuple[str, Role, int]
"""A module's usual name, its role and its number of weights."""

_GATED_TOWERS = ("pixtral", "qwen2_5_vl", "gemma4_vision", "glm4v")


def estimated_parts(config: Config, shape: Shape, stored: Quantization | None) -> Iterator[Part]:
    hidden, layers = shape.hidden, len(shape.layers)
    yield Part("embedding", "split", shape.vocabulary * hidden)
    if not config.flag("tie_word_embeddings"):
        yield Part("head", "split", shape.vocabulary * hidden)
    if config.family in LEARNED_POSITIONS:
        yield Part("rest", "whole", (shape.default_length or 0) * hidden)
    if per_layer := config.number("hidden_size_per_layer_input"):
        rows = config.number("vocab_size_per_layer_input") + 3 * hidden
        yield Part("embedding", "split", 0, 2 * rows * per_layer * layers)
    for name in ("vision_config", "audio_config"):
        yield Part("tower", "split", _tower(config.section(name), hidden, config.family))
    # Lists of spared modules are long, and alike for every layer but the first and last few.
    spared: dict[tuple[str, int], bool] = {}
    for index in range(layers):
        yield Part(index, "whole", 2 * hidden)
        sample = index if index < 4 or index >= layers - 2 else layers // 2
        for name, role, count in (*_mixer(config, shape, index), *_mlp(config, shape, index)):
            linear = name != "mlp.gate"
            if stored and linear and (role == "expert" or not stored.experts_only):
                if (name, sample) not in spared:
                    spared[name, sample] = stored.spares(f"model.layers.{sample}.{name}")
                if not spared[name, sample]:
                    yield Part(index, role, 0, count * (stored.bytes_per_weight or 1))
                    continue
            yield Part(index, role, count, 0, linear)


def _mixer(config: Config, shape: Shape, index: int) -> Iterator[Matrix]:
    number, hidden, kind = config.number, shape.hidden, layer_kind(config, index)
    if kind == "state" and (heads := number("linear_num_value_heads")):
        keys = number("linear_num_key_heads") * number("linear_key_head_dim")
        values = heads * number("linear_value_head_dim")
        yield "linear_attn.in_proj_qkvz", "split", hidden * (2 * keys + 3 * values + 2 * heads)
    elif kind == "state":
        inner = mamba_width(config)
        extra = 2 * number("mamba_n_groups") * number("mamba_d_state") + shape.state_heads
        yield "mamba.in_proj", "split", hidden * (3 * inner + extra)
    elif shape.latent:
        rank, query_rank = number("kv_lora_rank"), number("q_lora_rank")
        plain, rope = number("qk_nope_head_dim"), number("qk_rope_head_dim")
        value = number("v_head_dim")
        yield "self_attn.kv_a_proj_with_mqa", "whole", hidden * (query_rank + rank + rope)
        yield "self_attn.q_b_proj", "split", (query_rank or hidden) * shape.heads * (plain + rope)
        yield "self_attn.kv_b_proj", "split", rank * shape.heads * (plain + value)
        yield "self_attn.o_proj", "split", shape.heads * value * hidden
        index_width = query_rank * number("index_n_heads") + hidden
        yield "self_attn.indexer.wq_b", "whole", index_width * number("index_head_dim")
    elif kind != "none":
        kv_heads, size = attention_of(config, kind, shape.kv_heads, shape.head_dim)
        gated = config.flag("attn_output_gate", number("linear_num_value_heads") > 0)
        yield "self_attn.q_proj", "split", (2 + gated) * hidden * shape.heads * size
        yield "self_attn.k_proj", "kv", 2 * hidden * kv_heads * size


def _mlp(config: Config, shape: Shape, index: int) -> Iterator[Matrix]:
    if config.family == "nemotron_h" and shape.layers[index].kind != "none":
        return  # each of its layers is a mixer or an MLP, never both
    per_width = (2 if config.family in UNGATED else 3) * shape.hidden
    sparse = shape.experts and has_experts(config, index)
    shared = config.number("shared_intermediate_size")
    if sparse:
        yield "mlp.gate", "whole", shape.hidden * shape.experts
        narrow = config.number("moe_latent_size")
        yield "mlp.fc1_latent_proj", "whole", 2 * narrow * shape.hidden
        each = per_width // shape.hidden * (narrow or shape.hidden) * shape.expert_width
        yield "mlp.experts.0.up_proj", "expert", shape.experts * each
        count = config.number("n_shared_experts", int(config.family == "llama4_text"))
        shared += config.number("shared_expert_intermediate_size", count * shape.expert_width)
        yield "mlp.shared_experts.up_proj", "split", per_width * shared
    if not sparse or config.flag("enable_moe_block"):
        doubled = config.flag("use_double_wide_mlp") and shape.layers[index].kind == "none"
        yield "mlp.up_proj", "split", per_width * (shared or shape.mlp_width) * (1 + doubled)


def _tower(tower: Config, text_hidden: int, family: str) -> int:
    """An encoder and its projector. Encoders differ in details, and are a small part."""
    hidden = tower.number("embed_dim") or tower.number("hidden_size")
    layers = tower.number("num_hidden_layers") or tower.number("encoder_layers")
    gated = any(name in tower.family or name in family for name in _GATED_TOWERS)
    gated = gated or "rope_theta" in tower.fields
    width = tower.number("intermediate_size", 4 * hidden)
    merged = hidden * tower.number("spatial_merge_size", 1) ** 2
    mergers = 1 + len(tower.items("deepstack_visual_indexes"))
    projector = mergers * merged * (merged + text_hidden)
    return layers * hidden * (4 * hidden + (3 if gated else 2) * width) + projector
