"""The names and sizes of a checkpoint's tensors, from its headers alone."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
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
        return [
            _tensor(name, entry)
            for name, entry in json.loads(raw).items()
            if name != "__metadata__"
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{path.name} has a damaged header") from None


def _tensor(name: str, entry: Any) -> Tensor:
    start, end = entry["data_offsets"]
    return Tensor(name, str(entry["dtype"]), tuple(map(int, entry["shape"])), int(end - start))


def indexed_files(index: Any) -> list[str]:
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError("the safetensors index has no weight_map")
    return sorted(set(map(str, weight_map.values())))


def one_copy(names: Iterable[str]) -> list[str]:
    """Mistral publishes each model twice in one folder, and adapters may lie beside it."""
    names = sorted(name for name in names if not name.startswith(("adapter", ".")))
    return [name for name in names if not name.startswith("consolidated")] or names
