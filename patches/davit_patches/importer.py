"""Applies each patch right after its target module has run, before any importer sees it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from davit_patches import catalog, installed
from davit_patches.api import PatchError, Target

APPLIED = "__davit_patches__"
"""The attribute in which a patched module lists the ids of its patches."""

failures: dict[str, str] = {}
"""Why `apply` failed in this process, by patch id."""

# No lock guards these: import locks are held around us, and one more could deadlock with them.
_searching: set[tuple[int, str]] = set()


def find_spec(
    ours: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """The other finders' spec with our loader around theirs, for a module that concerns us."""
    key = (threading.get_ident(), name)
    if key in _searching:  # Another hook of this kind is asking all finders in its turn.
        return None
    if catalog.reading and "." not in name and _called_from_patch_file():
        raise catalog.imported_too_early(name)
    if "." in name and not any(
        t.module == name for e in catalog.entries() if e.patch for t in e.patch.targets
    ):
        return None
    _searching.add(key)
    try:
        for finder in list(sys.meta_path):
            if finder is not ours and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    if spec.loader is not None:
                        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
    finally:
        _searching.discard(key)
    return None


def _called_from_patch_file() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename not in catalog.reading:
        frame = frame.f_back
    return frame is not None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        # Tracebacks, `inspect` and importlib.resources should meet the real loader.
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        # For the package itself this checks every target, for one that has moved never arrives.
        due = _due(name.partition(".")[0], only=name if "." in name else None)
        vars(module).pop(APPLIED, None)  # A reload undoes the patches.
        self._loader.exec_module(module)
        _apply([pair for pair in due if pair[1].module == name], module)


def patch_imported(package: str) -> None:
    """Catch up with the modules that were imported before the hook."""
    for name, target in _due(package):
        module = sys.modules.get(target.module)
        if module is None or name in getattr(module, APPLIED, ()):
            continue
        if getattr(module.__spec__, "_initializing", False):
            __import__(target.module)  # Waits, if another thread is still running it.
        _apply([(name, target)], module)


def _due(package_name: str, only: str | None = None) -> list[tuple[str, Target]]:
    package = installed.find(package_name, os.environ)
    if package is None:
        return []
    due = []
    for entry in catalog.entries():
        if entry.error:
            _fail(f"{entry.id}: {entry.error}")
        if entry.patch is None or entry.patch.package != package_name:
            continue
        if only is not None and all(target.module != only for target in entry.patch.targets):
            continue
        try:
            due += [(entry.id, target) for target in catalog.due_targets(entry.patch, package)]
        except PatchError as error:
            _broken(entry.id, f"{package.name} {package.version}", str(error))
    return due


def _apply(due: list[tuple[str, Target]], module: ModuleType) -> None:
    for name, target in due:
        applied = getattr(module, APPLIED, ())
        if name in applied:
            continue
        try:
            target.apply(module)
        except Exception as error:
            kind = "" if isinstance(error, PatchError) else f"{type(error).__name__}: "
            failures[name] = f"{kind}{error}"
            _broken(name, target.module, failures[name])
        setattr(module, APPLIED, (*applied, name))


def _broken(name: str, where: str, why: str) -> NoReturn:
    _fail(
        f"the patch {name} is due for {where} but cannot be applied: {why}. "
        f"To run without it, add {name} to {catalog.OFF}."
    )


def _fail(message: str) -> NoReturn:
    # Also said on standard error, as plugin loaders catch every exception and carry on.
    if sys.stderr is not None:
        print(f"davit: {message}", file=sys.stderr, flush=True)
    raise PatchError(message)
