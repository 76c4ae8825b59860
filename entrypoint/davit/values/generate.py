"""Writes the chart's values.schema.json and docs/values.md: `python -m davit.values.generate`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from davit.values import reader
from davit.values.faults import section_of
from davit.values.schema import Values

SCHEMA_PATH = "charts/davit/values.schema.json"
REFERENCE_PATH = "docs/values.md"

Schema = dict[str, Any]

# Helm checks the values before Davit reads them, so it must let through every form Davit takes.
_LENIENT: dict[str, Schema] = {
    "integer": {"type": ["integer", "string"], "pattern": r"^ *[-+]?[0-9][0-9_.eE+]* *$"},
    "number": {"type": ["number", "string"], "pattern": r"^ *[-+]?[0-9.][-0-9_.eE+]* *$"},
    "string": {"type": ["string", "number", "boolean"]},
}

_INTRODUCTION = f"""\
# Values

<!-- Written by `python -m davit.values.generate` from the Field descriptions. Do not edit. -->

One file drives `davit plan`, `davit serve`, `davit rehearse` and the Helm chart. Only
`model.name` is required. Every level is closed: an unknown key is refused, with its line and the
nearest key. [planner.md](planner.md) says what Davit makes of the values.

```yaml
model:
  name: Qwen/Qwen3-32B
  maxModelLen: 32768
pools:
  h100: {{gpu: H100-80GB, nodes: 2, gpusPerNode: 8}}
vllm:
  args: {{max-num-seqs: 100}}
```

## Merging

`DAVIT_VALUES` (YAML text) comes first, then each `-f` in order (`-f -` is standard input), then
each `--set`. As in Helm, maps merge, lists replace, and `null` restores a default or removes a
map's entry. `--set` takes `a.b=1,c=2`, `a={{x,y}}` and `a[0].b=1`; a backslash escapes a comma or
a dot.

## Forms

| Type | Written as |
|---|---|
| integer | `8`, `"8"`, `8.0`, `2.62144e+05`; a length also as `32k` (32,000) or `32K` (32,768) |
| size | bytes, or `20Gi`, `20GiB` (powers of 1024), `20G`, `20 GB` (powers of 1000), `2.1e+10` |
| share | `0.9` or `90%` |
| boolean | `true`, `false`, `yes`, `no`, `on`, `off`; Helm takes them only unquoted |

A file may be UTF-8, UTF-16 or UTF-32, with a byte-order mark, CRLF line ends, anchors and `<<`
merges. These are refused with their line: a duplicate key, a second document, and an ambiguous
value (`010`, `1,5`, `32.000` as an integer, `500m` as a size, an unquoted `no` or `1.10` as text).

A file may have at most {reader.MAX_BYTES // 2**20} MiB and {reader.MAX_DEPTH} levels and,
with its aliases expanded, {reader.MAX_VALUES:,} keys and values
and {reader.MAX_TEXT // 2**20} MiB of text.

## Keys

`NAME` stands for a name of your choice.
"""


def _widened(node: Schema, definitions: Schema) -> Schema:
    """Inlines references, and lets null through everywhere, since it removes a key."""
    node = dict(node)
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    options = [option for option in node.pop("anyOf", []) if option.get("type") != "null"]
    if len(options) == 1:
        return _widened(options[0] | node, definitions)
    if options:
        node["anyOf"] = [_widened(option, definitions) for option in options]
    for noise in ("title", "default"):
        node.pop(noise, None)
    for bound, name in (("le", "maximum"), ("ge", "minimum")):
        if bound in node:  # pydantic leaves a bound that follows a validator under its own name
            node[name] = node.pop(bound)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    kind = node.get("type")
    if "enum" in node:
        node["enum"] = [*node["enum"], None]
    elif isinstance(kind, str):
        node = {"format": kind} | node | _LENIENT.get(kind, {})
    if kind:
        node["type"] = [
            *([node["type"]] if isinstance(node["type"], str) else node["type"]),
            "null",
        ]
    if "properties" in node:
        node["properties"] = {k: _widened(v, definitions) for k, v in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _widened(node[key], definitions)
    return node


def _described() -> Schema:
    """The schema, with each type's name for the reference page under `format`."""
    schema = Values.model_json_schema()
    return _widened(schema, schema.pop("$defs"))


def _without_formats(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key: _without_formats(value)
        for key, value in node.items()
        if not (key == "format" and isinstance(value, str))
    }


def json_schema() -> str:
    schema = {"$schema": "http://json-schema.org/draft-07/schema#"} | _without_formats(_described())
    return json.dumps(schema, indent=2) + "\n"


def _type_name(node: Schema) -> str:
    if "enum" in node:
        return ", ".join(f"`{value}`" for value in node["enum"] if value is not None)
    name = str(node.get("format", "any"))
    return {"object": "map", "array": "list", "string": "text"}.get(name, name)


def _rows(section: type[BaseModel], schema: Schema, above: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        key = field.alias or name
        node = schema["properties"][key]
        default = field.get_default(call_default_factory=True)
        shown = "" if isinstance(default, BaseModel) or default in (None, {}, [], "") else None
        if field.is_required():
            shown = "required"
        elif shown is None:
            shown = f"`{default if isinstance(default, str) else json.dumps(default)}`"
        meaning = (field.description or "").replace("|", "\\|")
        yield f"| `{above}{key}` | {_type_name(node)} | {shown} | {meaning} |"
        inner, depth = section_of(field.annotation)
        if inner and depth:
            step = "[]" if "items" in node else ".NAME"
            yield from _rows(
                inner, node.get("items") or node["additionalProperties"], f"{above}{key}{step}."
            )
        elif inner:
            yield from _rows(inner, node, f"{above}{key}.")


def reference() -> str:
    rows = list(_rows(Values, _described(), ""))
    engine, runtime, kubernetes = Values.__bases__[::-1]
    parts = [_INTRODUCTION]
    for title, base in (
        ("The model and its GPUs", engine),
        ("The launcher", runtime),
        ("Kubernetes (read by the chart only)", kubernetes),
    ):
        assert issubclass(base, BaseModel)
        keys = {field.alias or name for name, field in base.model_fields.items()}
        own = [row for row in rows if row.split("`")[1].split(".")[0].removesuffix("[]") in keys]
        head = [f"### {title}", "", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        parts.append("\n".join([*head, *own, ""]))
    return "\n".join(parts)


def main() -> None:
    for name, text in ((SCHEMA_PATH, json_schema()), (REFERENCE_PATH, reference())):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        print(f"Wrote {name}")


if __name__ == "__main__":
    main()
