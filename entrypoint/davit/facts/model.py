"""Everything that the planner knows about one engine's model, with its flags taken into account."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from davit.errors import Fault, Refusal
from davit.facts.config import Config, language_config
from davit.facts.estimate import estimated_parts
from davit.facts.quantization import Quantization, requested_quantization, stored_quantization
from davit.facts.release import Release
from davit.facts.shape import Shape, shape_of
from davit.facts.source import ModelFiles
from davit.facts.weights import Weights, stored_parts, weights_of
from davit.values import scalars

_DTYPES = {"auto": 2, "half": 2, "float16": 2, "bfloat16": 2, "float": 4, "float32": 4}
"""`auto` halves a float32 checkpoint."""
_CACHE_DTYPES = {"float16": 2, "bfloat16": 2, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "fp8_inc": 1}
_UNMODELLED_SAVINGS = (
    *("decode-context-parallel-size", "offload-group-size", "kv-cache-dtype-skip-layers"),
    *("quantization-config", "mm-encoder-only", "model-class-overrides"),
)
_UNMODELLED_COSTS = (
    "speculative-config",
    "spec-method",
    "spec-model",
    "enable-lora",
    "enable-eplb",
)
_NUMBERS = ("max-num-seqs", "max-num-batched-tokens", "block-size", "api-server-count")


@dataclass(frozen=True)
class ModelFacts:
    location: str
    architecture: str = ""
    shape: Shape | None = None
    weights: Weights | None = None
    dtype_bytes: int = 2
    cache_dtype_bytes: int = 2
    quantization: Quantization | None = None
    offload_bytes: int = 0
    pooling: bool = False
    """It embeds or classifies, and so samples nothing."""
    reliable: bool = False
    """The memory figures may be grounds for a refusal."""
    warnings: tuple[str, ...] = ()


def count_argument(args: Mapping[str, Any], name: str) -> int | None:
    """A flag's number, which vLLM also takes as 8k (8,000) or 8K (8,192)."""
    value = args.get(name)
    if value is None:
        return None
    units = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
    if isinstance(value, str) and value[-1:] in units:
        number = int(scalars.real_number(value[:-1]) * units[value[-1]])
    else:
        number = scalars.whole_number(value)
    if number < 1:
        raise ValueError(f"must be at least 1, not {number}")
    return number


def _check_arguments(args: Mapping[str, Any], key: str) -> None:
    faults = []
    for name, value in args.items():
        try:
            if name in _NUMBERS and (name, value) != ("api-server-count", 0):
                count_argument(args, name)
            elif name == "cpu-offload-gb" and scalars.real_number(value) < 0:
                raise ValueError("must not be negative")
            elif name == "dtype" and str(value) not in _DTYPES:
                raise ValueError(f"cannot be {scalars.show(value)}", f"use {', '.join(_DTYPES)}")
            elif name == "hf-overrides" and not isinstance(value, dict):
                raise ValueError("must be a map, or JSON text that holds one")
        except ValueError as error:
            faults.append(Fault(f"{key}vllm.args.{name}", *error.args))
    if faults:
        raise Refusal(*faults)


def describe_model(
    files: ModelFiles, args: Mapping[str, Any], release: Release, key: str = ""
) -> ModelFacts:
    _check_arguments(args, key)
    unknown = "Davit cannot estimate its memory, and leaves the checks to vLLM"
    if files.config is None:
        note = f"{key}model.name: the model's config cannot be read from there, so {unknown}."
        return ModelFacts(files.location, warnings=(note,))
    config = language_config(files.config, args.get("hf-overrides", {}))
    if args.get("disable-sliding-window") and (window := config.number("sliding_window")):
        config.fields |= {"sliding_window": None, "max_seq_len": window}
    shape = shape_of(config, release)
    architectures = Config(files.config).items("architectures")
    name = str(next(iter(architectures), config.family or "unnamed"))[:80]
    name = name if name.isprintable() else repr(name)
    stored = stored_quantization(config)
    method = args.get("quantization")
    online = requested_quantization(str(method)) if method and not stored else None
    dtype_bytes = _DTYPES[args.get("dtype", "auto")]
    weights = _weights(files, config, shape, args, dtype_bytes, stored, online)
    doubts = _doubts(args, online or (None if files.tensors else stored), key)
    if shape is None:
        doubts = [f"{key}model.name: the architecture {name} is unknown, so {unknown}."]
    elif not shape.known:
        doubts.append(_rough(f"{key}model.name: the architecture {name} is unknown to Davit"))
    costs = [
        f"{key}vllm.args.{flag} takes memory that the estimate leaves out."
        for flag in _UNMODELLED_COSTS
        if args.get(flag)
    ]
    cache_dtype = str(args.get("kv-cache-dtype", "auto"))
    default_cache = 1 if stored and stored.fp8_cache else dtype_bytes
    return ModelFacts(
        location=files.location,
        architecture=name if architectures else "",
        shape=shape,
        weights=weights,
        dtype_bytes=dtype_bytes,
        cache_dtype_bytes=default_cache
        if cache_dtype == "auto"
        else _CACHE_DTYPES.get(cache_dtype, 1),
        quantization=stored or online,
        offload_bytes=int(scalars.real_number(args.get("cpu-offload-gb", 0)) * 2**30),
        pooling=args.get("runner") == "pooling"
        or args.get("convert") in ("embed", "classify")
        or (name.endswith(("Model", "Classification")) and "LMHead" not in name),
        reliable=not doubts,
        warnings=(*files.notes, *doubts, *costs),
    )


def _rough(reason: str) -> str:
    return f"{reason}, so the memory figures are a rough estimate and nothing is refused on them."


def _doubts(args: Mapping[str, Any], quantization: Quantization | None, key: str) -> list[str]:
    flags = [flag for flag in _UNMODELLED_SAVINGS if args.get(flag) not in (None, False, 0, 1)]
    if str(args.get("kv-cache-dtype", "auto")) not in ("auto", *_CACHE_DTYPES):
        flags.append("kv-cache-dtype")
    doubts = [_rough(f"Davit does not model this {key}vllm.args.{flag}") for flag in flags]
    if quantization and quantization.bytes_per_weight is None:
        doubts.append(_rough(f"Davit does not know the size of {quantization.method[:40]} weights"))
    return doubts


def _weights(
    files: ModelFiles,
    config: Config,
    shape: Shape | None,
    args: Mapping[str, Any],
    dtype_bytes: int,
    stored: Quantization | None,
    online: Quantization | None,
) -> Weights | None:
    if files.tensors:
        parts = stored_parts(files.tensors, shape, config.flag("tie_word_embeddings"))
    elif shape:
        parts = estimated_parts(config, shape, stored)
    else:
        return None
    limits = args.get("limit-mm-per-prompt")
    no_media = isinstance(limits, dict) and "image" in limits and not any(limits.values())
    text_only = no_media or args.get("language-model-only")
    kept = (part for part in parts if not (text_only and part.place == "tower"))
    layers = len(shape.layers) if shape else 0
    return weights_of(kept, layers, dtype_bytes, online, exact=bool(files.tensors))
