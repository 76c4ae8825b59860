"""Judges a version string against a patch's range, as PEP 440 orders them."""

from __future__ import annotations

import enum
import re
import sys

_VERSION = re.compile(
    r"v?(?P<release>\d+(?:\.\d+)*)"
    r"(?P<pre>[._-]?(?:a|alpha|b|beta|c|rc|pre|preview)[._-]?\d*)?"
    r"(?:[._-]?post[._-]?(?P<post>\d+))?"
    r"(?P<dev>[._-]?dev[._-]?\d*)?"
    r"(?:\+[a-z0-9._-]+)?",
    re.IGNORECASE,
)
# The versions of a build from a clone without tags, and of a checkout that was never built.
_UNTAGGED = re.compile(r"0\.0(\.0)?(\+.*)?|0\.[01](\.0)?\.dev.*|dev")


class Verdict(enum.Enum):
    NO = enum.auto()
    YES = enum.auto()
    MAYBE = enum.auto()
    """A build made on the way to the first release with the defect, or to the first without."""


def is_known(version: str) -> bool:
    """Whether the string says which release a build belongs to."""
    return bool(_VERSION.fullmatch(version)) and not _UNTAGGED.fullmatch(version)


def order(version: str) -> tuple[tuple[int, ...], int]:
    """A sort key for the release that a build is or leads to. Unknown builds count as newest."""
    match = _VERSION.fullmatch(version)
    if match is None or not is_known(version):
        return (sys.maxsize,), 0
    release = [int(part) for part in match["release"].split(".")]
    while release and release[-1] == 0:
        release.pop()
    return tuple(release), int(match["post"]) + 1 if match["post"] else 0


def is_final(version: str) -> bool:
    match = _VERSION.fullmatch(version)
    return match is not None and not match["pre"] and not match["dev"]


def check_range(since: str, fixed: str | None) -> None:
    for bound in (since,) if fixed is None else (since, fixed):
        if not (isinstance(bound, str) and is_final(bound) and is_known(bound)):
            raise ValueError(f"{bound!r} is not a release number such as '0.11.1'")
    if fixed is not None and order(fixed) <= order(since):
        raise ValueError(f"fixed ({fixed}) must be later than since ({since})")


def judge(version: str, since: str, fixed: str | None) -> Verdict:
    here = order(version)
    if not is_final(version) and here in (order(since), order(fixed or since)):
        return Verdict.MAYBE
    inside = order(since) <= here and (fixed is None or here < order(fixed))
    return Verdict.YES if inside else Verdict.NO
