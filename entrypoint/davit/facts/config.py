"""A model's config under one set of names, whatever its family calls them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from davit.facts.families import DEFAULTS, LANGUAGE_MODELS

_NESTED = ("text_config", "llm_config", "language_config", "thinker_config")
_SYNONYMS = {
    "hidden_size": ("n_embd", "d_model", "dim", "n_embed", "embed_dim"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "depth"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("n_kv_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "head_dim": ("kv_channels", "attention_head_dim"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"),
    "vocab_size": ("padded_vocab_size",),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("top_k_experts", "experts_per_token", "moe_k", "moe_topk"),
    "moe_intermediate_size": ("expert_hidden_dim", "expert_intermediate_size"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size",),
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_d_state": ("ssm_state_size",),
    "mamba_n_groups": ("n_groups",),
    "mamba_ssm_dtype": ("mamba_ssm_cache_dtype",),
    "tie_word_embeddings": ("tied_embeddings",),
    "dtype": ("torch_dtype",),
    "rope_scaling": ("rope_parameters",),
    "vision_config": ("vision_encoder",),
    "quantization_config": ("compression_config", "quantization"),
    "layer_types": ("layers_block_type",),
}
_INHERITED = ("dtype", "quantization_config", "vision_config", "audio_config", "vocab_size")
_LENGTHS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    *("max_target_positions", "max_sequence_length", "max_seq_length", "seq_len"),
)
_LARGEST = 2**40


class Config:
    """Reads leniently: a field of the wrong type counts as absent."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = dict(fields)
        for name, others in _SYNONYMS.items():
            found = (fields[key] for key in (name, *others) if fields.get(key) is not None)
            if (value := next(found, None)) is not None:
                self.fields[name] = value

    def number(self, name: str, default: int = 0) -> int:
        value = self.fields.get(name, 0)
        return int(value) if _is_count(value) else default

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.fields.get(name)
        return bool(value) if isinstance(value, int) else default

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return value if isinstance(value, str) else ""

    def items(self, name: str) -> list[Any]:
        value = self.fields.get(name)
        return value if isinstance(value, list) else []

    def section(self, name: str) -> Config:
        value = self.fields.get(name)
        return Config(value if isinstance(value, dict) else {})

    @property
    def family(self) -> str:
        return self.text("model_type")

    @property
    def ropes(self) -> list[Config]:
        """One for the model, or one for each kind of layer."""
        rope = self.section("rope_scaling")
        by_kind = [Config(value) for value in rope.fields.values() if isinstance(value, dict)]
        return by_kind or [rope]

    def real(self, name: str, default: float = 1.0) -> float:
        value = self.fields.get(name)
        return float(value) if isinstance(value, int | float) and 0 < value < 1e9 else default


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 1 <= value < _LARGEST


def language_config(raw: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """The language model's part, with --hf-overrides applied and its family's defaults."""
    raw = dict(raw) | {
        key: raw[key] | Config(value).fields
        if isinstance(value, dict) and isinstance(raw.get(key), dict) and key in _NESTED
        else value
        for key, value in Config(overrides).fields.items()
    }
    config = outer = Config(raw)
    for _ in range(2):
        nested = next((name for name in _NESTED if config.section(name).fields), None)
        if nested:
            inherited = {key: config.fields[key] for key in _INHERITED if key in config.fields}
            own = config.section(nested).fields
            config = Config(
                inherited | own | {k: inherited[k] for k in inherited if not own.get(k)}
            )
    fields = config.fields
    if "dim" in fields and not config.family:  # Mistral's params.json
        moe = config.section("moe").fields
        family = "deepseek_v3" if fields.get("kv_lora_rank") else "mixtral" if moe else "mistral"
        length = fields.get("max_seq_len") or 128_000
        fields = {"max_position_embeddings": length, "sliding_window": None} | fields | moe
        fields["model_type"] = family
    fields["model_type"] = Config(fields).family or LANGUAGE_MODELS.get(outer.family, outer.family)
    if pattern := Config(fields).text("hybrid_override_pattern"):
        names = {"M": "mamba", "*": "attention", "E": "moe"}
        fields["layer_types"] = [names.get(letter, "mlp") for letter in pattern]
    if listed := Config(fields).items("layer_types"):
        fields.setdefault("num_hidden_layers", len(listed))
    if config is not outer and outer.flag("tie_word_embeddings") and "qwen" in outer.family:
        fields.setdefault("tie_word_embeddings", True)
    return Config(DEFAULTS.get(str(fields["model_type"]), {}) | fields)


def rope_type(rope: Config) -> str:
    return rope.text("rope_type") or rope.text("type")


def own_length(config: Config, scales_yarn: bool) -> tuple[int | None, int | None]:
    """The length that vLLM takes by default, and the longest that it may accept."""
    given = [config.number(key) for key in _LENGTHS if config.number(key)]
    base = config.number("model_max_length") or min(given, default=0)
    if not base:
        return None, None
    default = longest = base
    for rope in config.ropes if "gemma3" not in config.family else ():
        kind, factor = rope_type(rope), rope.real("factor")
        if kind in ("longrope", "su"):
            default = config.number("original_max_position_embeddings", base)
        elif "yarn" in kind:
            original = rope.number("original_max_position_embeddings", base)
            default = longest = math.floor(original * factor) if scales_yarn else base
        elif kind != "llama3":
            default = longest = math.floor(base * factor)
    return max(1, default), max(1, longest)
