"""Turns pydantic's errors into faults that name the key, its line and a way out."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from davit.errors import Fault
from davit.values.reader import Document, KeyPath, dotted
from davit.values.scalars import show
from davit.values.schema import Values
from davit.values.secrets import is_secret_name

MAX_FAULTS = 50
_WANTED = {
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "list_type": "must be a list",
    "tuple_type": "must be a list",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
    "string_pattern_mismatch": "must match {pattern}",
}


def faults_of(error: ValidationError, document: Document) -> list[Fault]:
    faults: dict[KeyPath, Fault] = {}
    for found in error.errors(include_url=False)[:MAX_FAULTS]:
        path = _written_path(found, document.data)
        message, fix = _explain(found, path)
        if place := _place(document, path):
            message += f" ({place})"
        faults.setdefault(path, Fault(dotted(path), message, fix))
    return list(faults.values())


def _written_path(found: Mapping[str, Any], data: Any) -> KeyPath:
    """The error's location without the steps that pydantic adds for unions and keys."""
    path: list[str | int] = []
    for step in found["loc"]:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list) and isinstance(step, int)
        ):
            data = data[step]
            path.append(step)
    if found["type"] == "missing":
        path += [found["loc"][-1]] if path[-1:] != [found["loc"][-1]] else []
        path += ["name"] if path[-1] == "model" else []
    return tuple(path)


def _place(document: Document, path: KeyPath) -> str:
    ancestors = (path[:length] for length in range(len(path), 0, -1))
    return next((document.places[p] for p in ancestors if p in document.places), "")


def _explain(found: Mapping[str, Any], path: KeyPath) -> tuple[str, str]:
    kind, context, given = found["type"], found.get("ctx", {}), found["input"]
    if kind == "extra_forbidden":
        return "is not a key", _nearest_key(path)
    if kind == "missing":
        named = path[-2:] == ("model", "name")
        return "is required", "set it to a Hub id or a folder" if named else "set it"
    if kind == "value_error":
        message, fix, *_ = (*map(str, context["error"].args), "", "")
    elif kind in _WANTED:
        message, fix = f"{_WANTED[kind].format(**context)}, not {show(given)}", ""
        if keys := _keys_at(path):
            fix = f"give it keys: {', '.join(keys)}"
    else:
        message, fix = found["msg"], ""
    hidden = "env" in path[-1:] or any(is_secret_name(str(step)) for step in path)
    if hidden and not isinstance(given, dict | list):
        ambiguous = "ambiguous" in message
        return (
            "is ambiguous unquoted" if ambiguous else message.partition(", not ")[0],
            "quote it" if ambiguous else fix,
        )
    return message, fix


def section_of(annotation: Any) -> tuple[type[BaseModel] | None, int]:
    """The section inside an annotation, and how many maps or lists enclose it."""
    if get_origin(annotation) is None:
        is_section = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        return (annotation if is_section else None), 0
    for argument in get_args(annotation):
        section, depth = section_of(argument)
        if section:
            return section, depth + (get_origin(annotation) in (dict, list, tuple))
    return None, 0


def _all_keys(section: type[BaseModel] = Values, above: KeyPath = ()) -> Iterator[KeyPath]:
    for name, field in section.model_fields.items():
        path = (*above, field.alias or name)
        yield path
        inner, depth = section_of(field.annotation)
        if inner:
            yield from _all_keys(inner, (*path, *["NAME"] * depth))


def _keys_at(path: KeyPath) -> list[str]:
    return [
        str(key[-1])
        for key in _all_keys()
        if len(key) == len(path) + 1
        and all(step in ("NAME", given) for step, given in zip(key, path, strict=False))
    ]


def _folded(key: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(key).lower())


def _nearest_key(path: KeyPath) -> str:
    siblings = {_folded(key): key for key in _keys_at(path[:-1])}
    wanted = _folded(path[-1])[:80]
    if close := difflib.get_close_matches(wanted, siblings, n=1, cutoff=0.75):
        return f"did you mean {dotted((*path[:-1], siblings[close[0]]))}?"
    # The right key at the wrong level, or under the name of vLLM's flag.
    wanted = re.sub("parallelsize$|^gpumemory(?=.)", "", wanted)
    for key in sorted(_all_keys(), key=len):
        if wanted in (_folded(key[-1]), _folded(key)):
            return f"did you mean {dotted(key)}?"
    return f"the keys here are {', '.join(siblings.values())}"
