"""The GPU catalogue, and how a card's many spellings find their entry."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass

from davit.errors import Fault, Refusal
from davit.values import Pool

GIB = 2**30

# GiB as CUDA reports them, which is what vLLM's share is a share of.
_MEASURED = {
    "T4": 14.56,
    "L4": 22.03,
    "A10G": 22.06,
    "L40S": 44.39,
    "A100-40GB": 39.49,
    "A100-80GB": 79.15,
    "H100-80GB": 79.18,
    "H200": 139.81,
    "B200": 178.35,
    "RTX-4090": 23.51,
    "RTX-6000-Ada": 47.37,
}
# Cards with the memory system of a measured one, or the maker's figure less the driver's part.
_DERIVED = {
    "A10": 22.06,
    "A30": 23.5,
    "A40": 44.39,
    "L20": 44.39,
    "L40": 44.39,
    "A800-40GB": 39.49,
    "A800-80GB": 79.15,
    "H800": 79.18,
    "H100-NVL": 93.0,
    "H20": 95.0,
    "B300": 267.7,
    "RTX-3090": 23.55,
    "RTX-5090": 31.35,
    "RTX-A5000": 23.55,
    "RTX-A6000": 47.37,
    "RTX-PRO-6000": 94.95,
}
CATALOGUE = {name: round(gib * GIB) for name, gib in (_MEASURED | _DERIVED).items()}

_NOISE = re.compile(
    r"nvidia|tesla|geforce|generation|blackwell|server|workstation|edition|shared|tensor core|gpu"
    r"|sxm\d?|pcie|hbm\de?|max.?q|mega"
)
_ALIASES = {"h100": "H100-80GB", "h10094gb": "H100-NVL", "h200nvl": "H200"}
_NOMINAL_MARGIN = 0.12
"""How far a size in a card's name may lie above what CUDA reports: the L4's 24GB is 22.03 GiB."""


@dataclass(frozen=True)
class Card:
    name: str
    total_bytes: int


def _folded(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _NOISE.sub("", name.lower()))


_BY_SPELLING = {_folded(name): name for name in CATALOGUE} | _ALIASES


def find_card(spelling: str) -> str | None:
    """The catalogue's name for `NVIDIA H100 80GB HBM3`, `nvidia-tesla-t4` or `a100-sxm4-40gb`."""
    spelling = re.sub(r"(?<=\d)\s?g(i?b|i)?\b", "gb", spelling.lower().replace("a10g", "a10g_"))
    if name := _BY_SPELLING.get(_folded(spelling)):
        return name
    sized = re.fullmatch(r"(.*?)\b(\d{2,3})gb(.*)", spelling.replace("_", " "))
    name = _BY_SPELLING.get(_folded(sized[1] + sized[3])) if sized else None
    if sized and name and abs(int(sized[2]) * GIB / CATALOGUE[name] - 1) < _NOMINAL_MARGIN:
        return name
    return None


def card_of(pool: Pool, key: str = "pools") -> Card:
    name = find_card(pool.gpu or "")
    if pool.gpu_memory is not None:
        if pool.gpu_memory < 2**26:
            message = f"is only {pool.gpu_memory:,} bytes"
            raise Refusal(Fault(f"{key}.gpuMemory", message, "give it a unit, such as 24Gi"))
        return Card(name or pool.gpu or "GPU", pool.gpu_memory)
    if name:
        return Card(name, CATALOGUE[name])
    folded = _folded(pool.gpu or "")
    sizes = [name for name in CATALOGUE if folded and _folded(name.split("-")[0]) == folded]
    if len(sizes) > 1:
        message = f"{pool.gpu!r} is ambiguous: the card comes in several sizes"
        raise Refusal(Fault(f"{key}.gpu", message, f"write {' or '.join(sizes[:3])}"))
    close = difflib.get_close_matches(folded, _BY_SPELLING, n=1, cutoff=0.75)
    choice = _BY_SPELLING[close[0]] if close else "one of " + ", ".join(_MEASURED)
    fix = f"set {key}.gpuMemory to the card's memory, or write {choice}"
    raise Refusal(Fault(f"{key}.gpu", f"{pool.gpu!r} is not in the catalogue", fix))
