"""How many bytes a quantized weight takes, scales included."""

from __future__ import annotations

import fnmatch
import re
from dataclasses import dataclass

from davit.facts.config import Config

_FP8 = ("fp8", "fbgemm_fp8", "modelopt", "ptpc_fp8", "fp8_per_tensor", "fp8_per_block")


@dataclass(frozen=True)
class Quantization:
    method: str
    bytes_per_weight: float | None
    """None for a method whose size Davit does not know."""
    experts_only: bool = False
    block: int = 0
    """FP8 weights are scaled in blocks this wide, which a rank's slice must not cut."""
    group: int = 0
    """The same for AWQ's groups, in dense layers."""
    spared: tuple[str, ...] = ()
    fp8_cache: bool = False

    def spares(self, module: str) -> bool:
        """Whether the checkpoint lists this module, or one around it, as left unquantized."""
        return any(_names(pattern, module) for pattern in self.spared)


def _names(pattern: str, module: str) -> bool:
    pattern = re.sub(r"language_model\\?\.", "", pattern[:200])
    if choice := re.fullmatch(r"(re:[^(]*)\((?:\?:)?([^()]*)\)([^()]*)", pattern):
        return any(_names(choice[1] + word + choice[3], module) for word in choice[2].split("|"))
    if pattern.startswith("re:"):
        # The model's author wrote the pattern, so it is read as a glob and never run.
        pattern = re.sub(r"\.[*+]|\\d\+", "*", pattern[3:]).replace("\\", "").strip("^$")
    if "*" in pattern:
        return fnmatch.fnmatchcase(module, f"*{pattern}") or fnmatch.fnmatchcase(
            module, f"*{pattern}.*"
        )
    return f".{pattern}." in f".{module}."


def stored_quantization(config: Config) -> Quantization | None:
    """What the checkpoint says of itself."""
    section = config.section("quantization_config")
    if not section.fields:
        return None
    method = section.text("quant_method").lower() or section.text("qformat_weight")[:3]
    method = method or ("modelopt" if section.text("quant_algo") else "")
    lists = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
    cache = section.section("kv_cache_scheme").number("num_bits") == 8
    return Quantization(
        method or "unnamed",
        _stored_bytes(method, section),
        experts_only=method == "mxfp4",
        block=Config({"n": next(iter(section.items("weight_block_size")), 0)}).number("n"),
        group=section.number("group_size") if method == "awq" else 0,
        spared=tuple(str(item) for name in lists for item in section.items(name)),
        fp8_cache=cache or "FP8" in map(section.text, ("kv_cache_quant_algo", "kv_cache_scheme")),
    )


def _grouped(bits: int, group: int, zero_point: bool) -> float:
    """A 16-bit scale for each group, and a packed zero point if it is not symmetric."""
    return bits / 8 + ((2 + zero_point * bits / 8) / group if group else 0)


def _stored_bytes(method: str, section: Config) -> float | None:
    if "fp4" in section.text("quant_algo").lower() or method == "modelopt_fp4":
        return 0.5 + 1 / 16
    if method == "modelopt" and "FP8" not in section.text("quant_algo"):
        return None
    if method == "mxfp4":
        return 0.5 + 1 / 32
    if method in _FP8:
        return 1 + (4 / 128**2 if section.items("weight_block_size") else 0)
    if method in ("awq", "gptq", "auto-round", "gptq_marlin", "awq_marlin"):
        bits = section.number("bits") or section.number("w_bit", 4)
        group = section.number("group_size") or section.number("q_group_size")
        return _grouped(bits, group, "awq" in method or not section.flag("sym", True))
    if method == "bitsandbytes":
        return 1 if section.flag("load_in_8bit") else _grouped(4, 32, False)
    groups = section.section("config_groups")
    if method == "compressed-tensors" and len(groups.fields) == 1:
        weights = groups.section(next(iter(groups.fields))).section("weights")
        bits, group = weights.number("num_bits"), weights.number("group_size")
        if weights.text("type") == "float" and group:
            return bits / 8 + 1 / group
        return _grouped(bits, group, not weights.flag("symmetric", True)) if bits else None
    return None


def requested_quantization(method: str) -> Quantization:
    """What --quantization does to an unquantized checkpoint as it loads."""
    sizes = {"bitsandbytes": _grouped(4, 32, False), "experts_int8": 1.0, "mxfp8": 1 + 1 / 32}
    size = 1.0 if method in _FP8 else sizes.get(method)
    return Quantization(method, size, experts_only=method == "experts_int8")
