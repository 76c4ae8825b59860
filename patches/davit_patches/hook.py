"""The import hook. It runs in every interpreter, so it imports nothing that start-up has not.

An exception at start-up would print two lines, and Python would run on unpatched. So a fault is
raised later, by the import of the package that would have been patched.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PACKAGES = ("vllm", "ray")
"""Importing one of these reads the patches. A user's own patches may add more."""


class Finder:
    def __init__(self) -> None:
        self.packages = set(PACKAGES)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.packages:
            return None
        from davit_patches import importer

        return importer.find_spec(self, name, path, target)


FINDER = Finder()


def install() -> None:
    """Safe to call again."""
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)
    if os.environ.get("DAVIT_PATCHES_PATH"):
        from davit_patches import catalog

        FINDER.packages.update(e.patch.package for e in catalog.entries() if e.patch)
    for package in sorted(FINDER.packages):
        if package in sys.modules:
            from davit_patches import importer

            importer.patch_imported(package)


def start() -> None:
    """`install`, for sitecustomize.py and the .pth file."""
    try:
        install()
    except Exception as error:
        # Other start-up code has imported a target already, so there is no import left to fail.
        print(f"davit: Python cannot start with its patches: {error}", file=sys.stderr, flush=True)
        os._exit(1)


_chained: list[str] = []


def run_shadowed_sitecustomize(ours: str) -> None:
    """Run the `sitecustomize` that Python would have run without the one in the folder `ours`."""
    # Remembering every folder lets two copies of Davit's chain on, and not back to each other.
    _chained.append(ours)
    path = [entry for entry in sys.path if os.path.abspath(entry) not in _chained]
    # importlib.machinery only re-exports these two, and is not loaded yet.
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    spec = finder.find_spec("sitecustomize", path)
    if spec is not None and spec.loader is not None:
        module = sys.modules["_frozen_importlib"].module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)
