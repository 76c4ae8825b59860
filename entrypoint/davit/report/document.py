"""A Plan as plain data with its secrets hidden: the JSON output, and what templates draw on."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from davit.plan import shm_bytes
from davit.plan.types import Engine, Plan
from davit.values import Values
from davit.values.secrets import HIDDEN, hide, hide_in_text, is_secret_name


def _fields(record: Any) -> dict[str, Any]:
    return {to_camel(name): value for name, value in asdict(record).items()}


def _shown_words(argv: Sequence[str]) -> Iterator[str]:
    flag = ""
    for word in argv:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            yield flag + equals + (shown_value(flag, value) if equals else "")
        else:
            yield shown_value(flag, word)


def shown_value(flag: str, word: str) -> str:
    if is_secret_name(flag):
        return HIDDEN
    if word.startswith(("{", "[")):
        try:
            data = json.loads(word)
        except (ValueError, RecursionError):
            return hide_in_text(word)
        return word if hide(data) == data else json.dumps(hide(data), separators=(",", ":"))
    return hide_in_text(word)


def _engine(engine: Engine) -> dict[str, Any]:
    return {
        "name": engine.name,
        "model": hide_in_text(engine.model),
        "revision": engine.revision,
        "servedName": hide_in_text(engine.served_name),
        "port": engine.port,
        "gpus": engine.gpus,
        "memory": _fields(engine.memory) if engine.memory else None,
        "argv": list(_shown_words(engine.argv)),
        "env": {name: shown_value(name, value) for name, value in engine.env.items()},
    }


def document(plan: Plan, values: Values) -> dict[str, Any]:
    engines = [_engine(engine) for engine in plan.engines]
    return {
        "vllmVersion": plan.vllm_version,
        "layout": _fields(plan.layout),
        **{key: engines[0][key] for key in ("memory", "argv", "env")},
        "patches": list(plan.patches),
        "warnings": [hide_in_text(warning) for warning in plan.warnings],
        "reasons": list(plan.reasons),
        "usesRay": plan.uses_ray,
        "replicas": values.replicas,
        "shmBytes": shm_bytes(plan),
        "pools": [_fields(pool) for pool in plan.pools],
        "placement": [
            {
                "pool": span.pool,
                "nodes": span.nodes,
                "gpusPerNode": span.gpus,
                "gpusUsed": span.used,
            }
            for span in plan.spans
        ],
        "engines": engines,
    }
