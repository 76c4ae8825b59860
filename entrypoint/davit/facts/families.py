"""What a config leaves unsaid about the model families that Davit knows."""

from __future__ import annotations

from typing import Any

KNOWN = frozenset(
    """
    llama llama4_text mistral ministral ministral3 mixtral qwen2 qwen2_moe qwen3 qwen3_moe
    qwen3_next qwen3_5_text qwen3_5_moe_text qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text
    qwen3_vl_text qwen3_vl_moe_text gemma gemma2 gemma3_text gemma4_text deepseek_v2 deepseek_v3
    deepseek_v32 kimi_k2 gpt_oss phi phi3 phimoe granite granitemoe granitemoehybrid glm glm4
    glm4_moe glm4_moe_lite olmo olmo2 olmo3 olmoe cohere cohere2 smollm3 starcoder2 stablelm
    gpt2 gpt_neox gpt_bigcode opt nemotron seed_oss exaone4 minimax_m2 internlm2 internlm3 bamba
    glm_moe_dsa nemotron_h
    """.split()  # noqa: SIM905
)
"""Families whose weights and cache follow from the config by the rules in this package."""

LANGUAGE_MODELS = {
    "mistral3": "mistral",
    "llava": "llama",
    "llava_next": "llama",
    "llama4": "llama4_text",
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "kimi_vl": "deepseek_v3",
}
"""The family of a multimodal model's language part, where its config names none."""

UNGATED = frozenset(
    {"phi", "gpt2", "gpt_neox", "gpt_bigcode", "opt", "starcoder2", "nemotron", "bloom", "falcon"}
    | {"nemotron_h", "gptj", "mpt", "bert", "roberta", "xlm-roberta"}
)
"""Their MLP has two matrices, not three."""

LEARNED_POSITIONS = frozenset({"gpt2", "gpt_bigcode", "opt"})

_LLAMA = {
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "vocab_size": 32000,
}
_TIED = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256}

# A nested config, and any config saved by an old Transformers, omits what equals the default.
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072},
    "qwen2": _LLAMA | {"intermediate_size": 22016, "vocab_size": 151936},
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3_text": _GEMMA
    | {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
    },
    "gemma4_text": _GEMMA,
    "gpt_oss": {"sliding_window_pattern": 2},
    "cohere2": _TIED | {"sliding_window_pattern": 4},
    "qwen3_next": {"full_attention_interval": 4},
    "gpt_bigcode": _TIED | {"multi_query": True},
    **dict.fromkeys(("gpt2", "opt", "cohere", "starcoder2", "smollm3", "bloom", "falcon"), _TIED),
}
