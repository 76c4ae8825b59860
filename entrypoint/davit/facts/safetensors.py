"""The names and sizes of a checkpoint's tensors, from its headers alone."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
INDEX = "model.safetensors.index.json"
MISTRAL_INDEX = "consolidated.safetensors.index.json"


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def read_header(path: Path) -> list[Tensor]:
    """Raises ValueError for what is not a safetensors file, such as a Git LFS pointer."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(MAX_HEADER_BYTES, path.stat().st_size - 8):
            raise ValueError(f"{path.name} is not a safetensors file (a Git LFS pointer?)")
        raw = file.read(length)
    try:
        entries = json.loads(raw)
        entries.pop("__metadata__", None)
        return stacked((n, e["dtype"], e["shape"], e["data_offsets"]) for n, e in entries.items())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{path.name} has a damaged header") from None


def stacked(entries: Iterable[tuple[str, str, Sequence[int], Sequence[int]]]) -> list[Tensor]:
    """Joins a layer's like experts into one tensor: a large model has 100,000 of them."""
    counts: dict[tuple[str, str, str, int], list[Any]] = {}
    for name, dtype, shape, (start, end) in entries:
        layer, _, rest = name.partition(".experts.")
        number, _, matrix = rest.partition(".")
        key = (layer, matrix if number.isdigit() else rest, dtype, end - start)
        counts.setdefault(key, [name, shape, 0])[2] += 1
    return [
        Tensor(name, str(dtype), (count,) * (count > 1) + tuple(map(int, shape)), int(size * count))
        for (_, _, dtype, size), (name, shape, count) in counts.items()
    ]


def indexed_files(index: Any) -> list[str]:
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError("the safetensors index has no weight_map")
    return sorted(set(map(str, weight_map.values())))


def one_copy(names: Iterable[str]) -> list[str]:
    """Mistral publishes each model twice in one folder, and adapters may lie beside it."""
    names = sorted(name for name in names if not name.startswith(("adapter", ".")))
    return [name for name in names if not name.startswith("consolidated")] or names
