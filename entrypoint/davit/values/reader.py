"""Reads one YAML document as people save it, within limits, and remembers each key's line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from davit.errors import Fault, Refusal
from davit.values.scalars import SWITCHES, Written, show

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Keys and values in one document, with every alias expanded."""
MAX_TEXT = 4 * MAX_BYTES
"""Characters in one document, with every alias expanded."""

KeyPath = tuple[str | int, ...]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INT = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,20}|0o[0-7]{1,20})")
_FLOAT = re.compile(r"[-+]?(\d{1,30}\.\d{0,30}|\.\d{1,30}|\d{1,30}(?=[eE]))([eE][-+]?\d\d?)?", re.A)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_JSON_ESCAPE = re.compile(r"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.I)
_CORE_TAG = "tag:yaml.org,2002:"
_CORE_KINDS = ("str", "int", "float", "bool", "null", "map", "seq", "merge")


@dataclass
class Document:
    data: dict[str, Any]
    places: dict[KeyPath, str] = field(default_factory=dict)
    """Where each key was written, such as "values.yaml line 3"."""


def read_file(path: Path) -> Document:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with Path("/dev/stdin" if str(path) == "-" else path).open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot be read: {error.strerror or error}"
        raise Refusal(Fault(name, message, "give -f the path of a values file")) from None
    _check_size(len(raw), name)
    return read_text(_decode(raw, name), name)


def read_text(text: str, name: str) -> Document:
    _check_size(len(text), name)
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if odd := re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", text):
        line = text.count("\n", 0, odd.start()) + 1
        message = f"holds the control character U+{ord(odd[0]):04X}"
        raise Refusal(Fault(f"{name} line {line}", message, "save the file as UTF-8 text"))
    if text.lstrip().startswith("{"):  # JSON writes an emoji as two escapes, and YAML as one
        text = _JSON_ESCAPE.sub(_as_yaml_escape, text)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Builder(name, yaml.parse(text, loader)).document()
    except yaml.MarkedYAMLError as error:
        raise Refusal(_syntax_fault(error, text, name)) from None


def _as_yaml_escape(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0]
    return f"\\U{ord(bytes.fromhex(found[1] + found[2]).decode('utf-16-be')):08x}"


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        message = f"is larger than {MAX_BYTES // 2**20} MiB, the limit for a values file"
        raise Refusal(Fault(name, message, "check that this is the right file"))


def _decode(raw: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and raw[:2].count(0) == 1:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    if encoding == "utf-8":
        # A whole-line comment in a legacy code page changes no value.
        raw = re.sub(rb"(?m)^#[^\r\n]*", b"#", raw)
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        message = f"is not {encoding.upper()} text"
        raise Refusal(Fault(f"{name} line {line}", message, "save the file as UTF-8")) from None


def _syntax_fault(error: yaml.MarkedYAMLError, text: str, name: str) -> Fault:
    """Never quotes the line, which may hold a secret."""
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    message = f"is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    fix = "check the indentation, and quote text that holds a colon, bracket or brace"
    if "nesting depth" in str(error.problem):  # the scanner looks ahead, and has its own limit
        message, fix = _TOO_DEEP, "flatten it"
    if re.match(r" *[\t\xa0]", line):
        fix = "indent with plain spaces, not tabs"
    elif "\xa0" in "".join(text.splitlines()[max(0, number - 1) : number + 1]):
        fix = "replace the no-break space (U+00A0) here or on the line above with a plain one"
    elif line.startswith("```"):
        fix = "remove Markdown's ``` lines"
    return Fault(f"{name} line {number + 1}", message, fix)


def plain_scalar(text: str) -> Any:
    """An unquoted scalar. Dates, 1:30 and 010 stay text: only some YAML readers convert them."""
    meaning: bool | int | float
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text.lower() in SWITCHES:
        meaning = SWITCHES[text.lower()]
    elif _INT.fullmatch(text):
        meaning = int(text.replace("_", ""), 0)
    elif _FLOAT.fullmatch(text):
        meaning = float(text)
    else:
        return text
    return meaning if show(meaning) == text else Written.of(text, meaning)


class _Builder:
    """Builds data from the parser's events, so that each limit stops the parse at once."""

    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self.name = name
        self.events = events
        self.places: dict[KeyPath, str] = {}
        self.duplicates: list[Fault] = []
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}
        self.values = self.characters = self.deepest = 0

    def document(self) -> Document:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self.events)
                found = self._value(first, ())
                if found is not None and data is not None:
                    raise self._refusal(
                        first, "starts a second document", "give each its own file and -f"
                    )
                if found is not None and not isinstance(found, dict):
                    raise self._refusal(
                        first, "must be a map of keys", "start with model: {name: ORG/MODEL}"
                    )
                data = data if found is None else found
        if self.duplicates:
            raise Refusal(*self.duplicates[:20])
        return Document(data or {}, self.places)

    def _place(self, event: Any) -> str:
        return f"{self.name} line {event.start_mark.line + 1}"

    def _refusal(self, event: Any, message: str, fix: str) -> Refusal:
        return Refusal(Fault(self._place(event), message, fix))

    def _spend(self, event: Any, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP, "flatten it")
        if self.values > MAX_VALUES or self.characters > MAX_TEXT:
            limit = f"{MAX_VALUES:,} values or {MAX_TEXT // 2**20} MiB"
            raise self._refusal(event, f"expands to more than {limit}", "use fewer aliases")

    def _value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._refusal(
                    event,
                    "uses an alias with no finished anchor before it",
                    "define the anchor first, or quote text that starts with *",
                )
            value, values, characters, height = self.anchors[event.anchor]
            self._spend(event, values, characters, len(path) + height)
            return value
        if event.tag and event.tag.removeprefix(_CORE_TAG) not in (*_CORE_KINDS, "!"):
            raise self._refusal(
                event, "has a YAML tag that Davit does not read", "quote text that starts with !"
            )
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self._spend(event, 1, len(getattr(event, "value", "")), len(path))
        if isinstance(event, yaml.MappingStartEvent):
            value = self._map(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                self.places[(*path, len(value))] = self._place(item)
                value.append(self._value(item, (*path, len(value))))
        elif event.tag in (_CORE_TAG + "str", "!") or (event.style and not event.tag):
            value = event.value
        else:
            value = plain_scalar(event.value)
        if event.anchor:
            spent = self.values - values, self.characters - characters, self.deepest - len(path)
            self.anchors[event.anchor] = (value, *spent)
        self.deepest = max(self.deepest, deepest)
        return value

    def _map(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self._value(event, (*path, ""))
            if isinstance(key, dict | list):
                raise self._refusal(
                    event, "has a map or list as a key", "quote text that starts with { or ["
                )
            key = str(getattr(event, "value", key))
            if key == "<<" and not getattr(event, "style", None):
                merged = self._value(next(self.events), (*path, key))
                for source in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(source, dict):
                        raise self._refusal(event, "<< merges only maps", "write <<: *anchor")
                    inherited = source | inherited
                continue
            here = (*path, key)
            if key in own:
                message = f"is given twice: at {self.places[here]} and {self._place(event)}"
                self.duplicates.append(Fault(dotted(here), message, "keep one of them"))
            self.places[here] = self._place(event)
            own[key] = self._value(next(self.events), here)
        return inherited | own


def dotted(path: KeyPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else "." + _printable(part[:80]) for part in path)
    return "".join(parts).removeprefix(".")


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
