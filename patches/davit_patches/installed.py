"""Reads an installed package's version and source from disk, without importing it."""

from __future__ import annotations

import importlib.machinery
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from davit_patches import hook

_VERSION_LINE = re.compile(r"^(?:__version__ = )?version = ['\"]([^'\"]+)['\"]", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    location: str
    """Its folder; for a lone module, its file without the suffix."""

    def source(self, module: str) -> str | None:
        """A module's text: None if there is no such module, and empty if it is compiled."""
        stem = os.path.join(self.location, *module.split(".")[1:])
        for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
            if os.path.isfile(path):
                return _read(path)
        compiled = any(os.path.isfile(stem + end) for end in importlib.machinery.all_suffixes())
        return "" if compiled else None


def find(name: str, environ: Mapping[str, str]) -> Package | None:
    """The package that `import name` gives or would give."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    for finder in sys.meta_path:
        if spec is None and finder is not hook.FINDER and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
    return from_spec(spec, environ)


def from_spec(
    spec: importlib.machinery.ModuleSpec | None, environ: Mapping[str, str]
) -> Package | None:
    if spec is None or not spec.has_location or spec.origin is None:
        return None  # A plain folder of that name, such as /tmp/ray seen from /tmp, is no package.
    folder = os.path.dirname(spec.origin)
    location = folder if spec.submodule_search_locations else os.path.join(folder, spec.name)
    stated = environ.get(version_variable(spec.name), "").strip()
    return Package(spec.name, stated or _version(spec.name, location), location)


def version_variable(package: str) -> str:
    return f"DAVIT_PATCHES_{package.upper()}_VERSION"


def _version(name: str, location: str) -> str:
    # The package's own file comes first: metadata may belong to another copy, which it shadows.
    path = os.path.join(location, "_version.py")
    match = _VERSION_LINE.search(_read(path)) if os.path.isfile(path) else None
    if match:
        return match[1]
    from importlib import metadata

    for beside in metadata.distributions(name=name, path=[os.path.dirname(location)]):
        return beside.version
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "unknown"


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
