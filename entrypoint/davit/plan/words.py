"""Numbers as the planner's messages write them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

MIB = 2**20
GIB = 2**30


def size(count: float) -> str:
    if abs(count) >= GIB:
        return f"{count / GIB:,.2f} GiB"
    return f"{count / MIB:,.0f} MiB" if abs(count) >= MIB else f"{count:,.0f} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def quantity(count: int) -> str:
    """A size for a values file, rounded up to a whole MiB."""
    mebibytes = -(-count // MIB)
    return f"{mebibytes // 1024}Gi" if mebibytes % 1024 == 0 else f"{mebibytes}Mi"


def escaped(name: str) -> str:
    """A name as one step of a --set key."""
    return name.replace(".", "\\.")


def set_option(changes: Mapping[str, object]) -> str:
    pairs = (f"{key}={'null' if value is None else value}" for key, value in changes.items())
    return "--set " + shlex.quote(",".join(pairs))
