"""Read, merge and validate the values."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from davit.errors import Fault, Refusal
from davit.values.faults import faults_of
from davit.values.merge import apply_set, merged
from davit.values.reader import Document, read_file, read_text
from davit.values.schema import MAIN_ENGINE, Colocated, MemoryCaps, Model, Pool, Values, Vllm

__all__ = [
    "MAIN_ENGINE",
    "Colocated",
    "MemoryCaps",
    "Model",
    "Pool",
    "Values",
    "Vllm",
    "load_values",
]


def load_values(files: Sequence[Path], sets: Sequence[str], *, text: str | None = None) -> Values:
    """Merges `text`, then the files, then each --set. Raises Refusal with every fault."""
    whole = Document({})
    faults: list[Fault] = []
    sources: list[str | Path] = [*([text] if text else []), *map(Path, files)]
    for source in sources:
        try:
            part = (
                read_text(source, "DAVIT_VALUES") if isinstance(source, str) else read_file(source)
            )
        except Refusal as refusal:
            faults += refusal.faults
        else:
            whole = Document(merged(whole.data, part.data), whole.places | part.places)
    for option in sets:
        try:
            apply_set(whole, option)
        except Refusal as refusal:
            faults += refusal.faults
    if faults:
        raise Refusal(*faults)
    try:
        return Values.model_validate(whole.data)
    except ValidationError as error:
        raise Refusal(*faults_of(error, whole)) from None
