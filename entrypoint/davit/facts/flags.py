"""`vllm.args` in any usual spelling, as vLLM's flags."""

from __future__ import annotations

import difflib
import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from davit.errors import Fault
from davit.facts.release import Release
from davit.values import scalars
from davit.values.reader import dotted

_LAYOUT = "Davit works it out from parallelism.data and pools"
OWNED = {
    "model": "set model.name",
    "revision": "set model.revision",
    "served-model-name": "set model.servedName",
    "max-model-len": "set model.maxModelLen",
    "tensor-parallel-size": "set parallelism.tensor",
    "pipeline-parallel-size": "set parallelism.pipeline",
    "data-parallel-size": "set parallelism.data",
    "enable-expert-parallel": "set parallelism.expert",
    "gpu-memory-utilization": "set memory.utilization",
    "kv-cache-memory-bytes": "set memory.kvCache",
    "num-gpu-blocks-override": "set memory.kvCache",
    "port": "set port",
    "uds": "set port",
    "host": "Davit listens on every address; set port",
    "shutdown-timeout": "set shutdown.graceSeconds",
    "api-key": "give the key as the variable VLLM_API_KEY",
    "hf-token": "give the token as the variable HF_TOKEN",
    "config": "write that file's flags under vllm.args",
    "help": "run `vllm serve --help`",
    "device-ids": "set CUDA_VISIBLE_DEVICES where Davit starts",
    "prefill-context-parallel-size": "Davit lays out parallelism.tensor, pipeline and data only",
    **dict.fromkeys(
        ("distributed-executor-backend", "nnodes", "node-rank", "master-addr", "headless"),
        "Davit works it out from parallelism and pools",
    ),
    **{
        f"data-parallel-{name}": _LAYOUT
        for name in (
            *("size-local", "backend", "address", "rank", "start-rank"),
            *("hybrid-lb", "external-lb", "multi-port-external-lb"),
        )
    },
}


@dataclass(frozen=True)
class Table:
    kinds: Mapping[str, str]
    """Each flag's kind: switch (has a --no- form), bare (has none), list, repeat or value."""
    aliases: Mapping[str, str]


@functools.cache
def table() -> Table:
    """The pinned release's flags. A test compares the file with vLLM's own parser."""
    rows = [row.split() for row in Path(__file__).with_name("flags.txt").read_text().splitlines()]
    aliases = {alias: name for name, _, *others in rows for alias in others}
    return Table({name: kind for name, kind, *_ in rows}, aliases | {"o": "optimization-level"})


@dataclass
class Arguments:
    """One engine's flags under their long names, with what was wrong in them."""

    values: dict[str, Any] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_arguments(args: Mapping[str, Any], release: Release, key: str) -> Arguments:
    result = Arguments()
    spelt: dict[tuple[str, ...], str] = {}
    for spelling, given in args.items():
        where = key + dotted(("vllm", "args", re.split("[= ]", spelling)[0]))
        try:
            name, inner, value = _resolve(spelling, given, release)
            if name in OWNED:
                fix = re.sub(r"^set (?=model|memory|port)", f"set {key}", OWNED[name])
                raise ValueError(f"--{name} is Davit's to set", f"remove it: {fix}")
            if name not in table().kinds and release.is_pinned:
                result.warnings.append(_unknown(name, release, where))
            for step in reversed(inner):
                value = {step: value}
            if name in result.values:
                first = spelt.get((name, *inner)) or next(spelt[s] for s in spelt if s[0] == name)
                value = _joined(result.values[name], value, first)
            result.values[name] = value
            spelt[(name, *inner)] = spelling
        except ValueError as error:
            result.faults.append(Fault(where, *error.args))
    return result


def _joined(old: Any, new: Any, first: str) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {k: _joined(old[k], v, first) if k in old else v for k, v in new.items()}
    if old != new:
        raise ValueError(f"is also given as {first}, with another value", "use one spelling")
    return old


def _unknown(name: str, release: Release, where: str) -> str:
    """A near miss is a typing error. Anything else may belong to a plugin."""
    message = f"vLLM {release.version} has no flag --{name}"
    if close := difflib.get_close_matches(name[:80], table().kinds, n=1, cutoff=0.9):
        raise ValueError(message, OWNED.get(close[0], f"did you mean {close[0]}?"))
    return f"{where}: {message}; it will be refused at start unless a plugin adds it."


def _resolve(spelling: str, value: Any, release: Release) -> tuple[str, list[str], Any]:
    if not re.fullmatch(r"-{0,2}[A-Za-z][-\w]*(\.[-\w]+)*", spelling, re.A):
        raise ValueError("is not a flag's name", "write the name as the key: max-num-seqs: 100")
    head, *inner = spelling.lstrip("-").split(".")
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", head).lower()
    if re.fullmatch(r"o\d", name) and value is True:
        name, value = "o", int(name[1])
    name, negated = _long_name(table().aliases.get(name, name), release)
    kind = table().kinds.get(name)
    if name in OWNED:
        return name, inner, value
    if kind in ("switch", "bare") or negated:
        value = value in ("", 1) if value in ("", 0, 1) else scalars.switch(value)
        return name, inner, value != negated
    if isinstance(value, bool) and kind and not inner:
        raise ValueError(f"--{name} takes a value, not a switch", "give it one, or quote the word")
    if isinstance(value, str):
        value = _parsed(value, bool(inner) or kind is None)
    if isinstance(value, list) and any(re.match(r'"\w+" ?:', _word(item)) for item in value):
        raise ValueError("is JSON that --set read as a list", f"write {name}.KEY=VALUE, or a file")
    if kind in ("list", "repeat") and isinstance(value, list):
        for word in map(_word, value):
            if word.startswith("-") and not word[1:].isdecimal():
                raise ValueError("has an item that starts with -, which vLLM would read as a flag")
    return name, inner, value


def _long_name(name: str, release: Release) -> tuple[str, bool]:
    """Follows vLLM's parser: --no-x, --disable-x for --enable-x, and any unique beginning."""
    kinds = table().kinds
    if name in kinds:
        return name, False
    prefix, _, rest = name.partition("-")
    if prefix == "no":
        name, negated = _long_name(rest, release)
        return name, not negated
    opposite = {"enable": f"disable-{rest}", "disable": f"enable-{rest}"}.get(prefix, "")
    if opposite in kinds:
        return opposite, True
    longer = [flag for flag in (*kinds, *table().aliases) if flag.startswith(name)]
    longer = list(dict.fromkeys(table().aliases.get(flag, flag) for flag in longer))
    if longer and all(flag in OWNED for flag in longer):
        return next(flag for flag in OWNED if flag in longer), False
    return (longer[0] if len(longer) == 1 and release.is_pinned else name), False


def _parsed(text: str, may_be_switch: bool) -> Any:
    if may_be_switch and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.match(r'\s*(\{\s*["}]|\[\s*["\d{\]])', text):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text
    return text


def _word(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), sort_keys=True)
    )


def flag_words(name: str, value: Any) -> list[str]:
    kind = table().kinds.get(name)
    if isinstance(value, bool):
        return [f"--{name}"] if value else [] if kind == "bare" else [f"--no-{name}"]
    if isinstance(value, list) and kind == "repeat":
        return [word for item in value for word in flag_words(name, item)]
    if isinstance(value, list) and kind != "value":
        return [f"--{name}", *map(_word, value)] if value else []
    word = _word(value)
    return [f"--{name}={word}"] if word.startswith("-") else [f"--{name}", word]
