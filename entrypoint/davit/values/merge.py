"""Merges documents and --set options as Helm does."""

from __future__ import annotations

import re
from typing import Any

from davit.errors import Fault, Refusal
from davit.values.reader import MAX_DEPTH, Document, KeyPath

MAX_INDEX = 1000
_KEY = r"(?:\\.|[^\\.=,\[])+(?:\[\d{1,9}\])*"
_TEXT = r"(?:\\.|[^\\,])*"
_PAIR = re.compile(rf"({_KEY}(?:\.{_KEY})*)=(\{{(?:\\.|[^\\}}])*\}}|(?!\{{){_TEXT})(?:,|\Z)", re.S)


def merged(base: Any, overlay: Any) -> Any:
    """Maps merge key by key; anything else, lists included, replaces."""
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    return base | {key: merged(base.get(key), value) for key, value in overlay.items()}


def apply_set(document: Document, option: str) -> None:
    """Applies one --set: `a.b=1,c={x,y},d[0].e=null`, with backslash as the escape."""
    position = 0
    while position < len(option):
        pair = _PAIR.match(option, position)
        if pair is None:
            # What follows an unescaped comma may be the rest of a secret, so it is not shown.
            name = option.partition("=")[0][:80]
            raise Refusal(
                Fault(
                    f"--set {name!r}",
                    "is not of the form key=value[,key=value]",
                    "write a comma in a value as \\, and a list as {a,b}; put JSON in a file",
                )
            )
        path = _path(pair[1])
        document.data = _with(document.data, path, _value(pair[2]))
        for length in range(1, len(path)):
            document.places.setdefault(path[:length], "--set")
        document.places[path] = "--set"
        position = pair.end()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.S)


def _path(key: str) -> KeyPath:
    parts = re.findall(r"((?:\\.|[^\\.\[])+)|\[(\d+)\]", key, re.S)
    path = tuple(_unescaped(name) if name else int(index) for name, index in parts)
    if len(path) > MAX_DEPTH or any(isinstance(p, int) and p > MAX_INDEX for p in path):
        message = f"is more than {MAX_DEPTH} levels deep, or has an index above {MAX_INDEX}"
        raise Refusal(Fault(f"--set {key[:80]!r}", message, "put the value in a file"))
    return path


def _value(text: str) -> Any:
    if text.startswith("{"):
        items = re.findall(rf"({_TEXT}),", text[1:-1] + ",", re.S) if text != "{}" else []
        return [_scalar(_unescaped(item)) for item in items]
    return _scalar(_unescaped(text))


def _scalar(text: str) -> Any:
    """Helm types only switches, null and whole numbers."""
    words = {"true": True, "false": False, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    return int(text) if re.fullmatch(r"0|[-+]?[1-9][0-9]{0,17}", text) else text


def _with(data: Any, path: KeyPath, value: Any) -> Any:
    """A changed copy: aliases share their data, and only this place may change."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        items = list(data) if isinstance(data, list) else []
        items += [None] * (step + 1 - len(items))
        items[step] = _with(items[step], rest, value)
        return items
    mapping = data if isinstance(data, dict) else {}
    return mapping | {step: _with(mapping.get(step), rest, value)}
