"""Finds the patch files, Davit's and the user's, and judges each against what is installed."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from davit_patches import hook, versions
from davit_patches.api import Patch, PatchError, Target
from davit_patches.installed import Package

OFF = "DAVIT_PATCHES_OFF"
PATH = "DAVIT_PATCHES_PATH"
BUILTIN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "builtin")

reading: set[str] = set()
"""The patch files that are being run just now."""


@dataclass(frozen=True)
class Entry:
    """A patch file. It has no `patch` if it is `off`, or if `error` says why it is unusable."""

    id: str
    path: str = ""
    patch: Patch | None = None
    off: bool = False
    error: str = ""


def entries(environ: Mapping[str, str] | None = None) -> tuple[Entry, ...]:
    """Davit's patches by name, then the user's in the order given: the order of applying."""
    environ = os.environ if environ is None else environ
    return _entries(environ.get(PATH, ""), environ.get(OFF, ""))


@functools.cache
def _entries(paths: str, off_text: str) -> tuple[Entry, ...]:
    off = {word.replace("_", "-") for word in off_text.replace(",", " ").split()}
    found: dict[str, Entry] = {}
    faults = []
    for place in filter(None, [BUILTIN, *paths.split(os.pathsep)]):
        try:
            files = _files(os.path.abspath(place))
        except OSError as error:
            faults.append(Entry(PATH, error=f"cannot read {place}: {error.strerror}"))
            continue
        for path in files:
            name = os.path.basename(path).removesuffix(".py").replace("_", "-")
            if name in found and found[name].path != path:
                faults.append(Entry(PATH, error=f"{path} has the id of {found[name].path}"))
            elif off & {name, "all"}:
                found[name] = Entry(name, path, off=True)
            else:
                found[name] = _load(name, path)
    for name in sorted(off - {"all", *found}):
        faults.append(Entry(OFF, error=f"no patch is called {name}; there are {', '.join(found)}"))
    return (*found.values(), *faults)


def _files(place: str) -> list[str]:
    if place.endswith(".py") and os.path.isfile(place):
        return [place]
    names = sorted(os.listdir(place))
    return [os.path.join(place, n) for n in names if n.endswith(".py") and n[0] not in "._"]


@functools.cache
def _load(name: str, path: str) -> Entry:
    module_name = f"davit_patches.builtin.{name.replace('-', '_')}"
    not_yet = [package for package in hook.PACKAGES if package not in sys.modules]
    reading.add(path)
    try:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for package in not_yet:  # Under the hook, the import itself is refused.
            if package in sys.modules:
                raise imported_too_early(package)
    except (Exception, SystemExit) as error:
        return Entry(name, path, error=f"{path}: {type(error).__name__}: {error}")
    finally:
        reading.discard(path)
    patch = getattr(module, "PATCH", None)
    if not isinstance(patch, Patch):
        return Entry(name, path, error=f"{path} does not set PATCH = Patch(...)")
    return Entry(name, path, patch)


def imported_too_early(package: str) -> PatchError:
    """Every interpreter reads the patch files, and would then import the package unpatched."""
    return PatchError(f"a patch file must import {package} inside `apply`, not at its top")


def due_targets(patch: Patch, package: Package) -> list[Target]:
    """The targets to mend in this copy of the package. Raises if one is due but has changed."""
    due = []
    for target in patch.targets:
        verdict = versions.judge(package.version, target.since, target.fixed)
        if verdict is versions.Verdict.NO:
            continue
        change = _change(target, package)
        if change is None:
            due.append(target)
        elif verdict is versions.Verdict.YES:
            raise PatchError(change)
    return due


def _change(target: Target, package: Package) -> str | None:
    source = package.source(target.module)
    if source is None:
        return f"there is no module {target.module}"
    lost = [mark for mark in target.marks if mark not in source]
    return f"{target.module} no longer contains `{lost[0]}`" if lost else None
