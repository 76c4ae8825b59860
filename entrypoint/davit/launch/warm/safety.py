"""When a fork of the warm parent would differ from a freshly started Python."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

CUDA_ERROR_NOT_INITIALIZED = 3
OMP_PAUSE_HARD = 2
READ_BY_LIBRARIES = ("PYTHON", "LD_", "OMP_", "GOMP_", "KMP_", "MKL_", "MALLOC_", "PYTORCH_")
"""Read by the interpreter or by native code as it loads, where no read can be watched."""
THREADS = "OMP_NUM_THREADS"
"""The child applies this one itself."""
DEBUGGER = "PYTHONBREAKPOINT"
"""Ray's driver sets it, and Python reads it only at a breakpoint."""


def fork_hazard() -> str | None:
    torch = sys.modules.get("torch")
    if (torch and torch.cuda.is_initialized()) or _driver_is_initialised():
        return "CUDA is initialised"
    if threading.active_count() > 1:
        return "a thread is running"
    return None


def _driver_is_initialised() -> bool:
    """A library may call cuInit without PyTorch's knowledge, and that too breaks every fork."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    count = ctypes.c_int()
    return bool(driver.cuDeviceGetCount(ctypes.byref(count)) != CUDA_ERROR_NOT_INITIALIZED)


def release_thread_pools() -> None:
    """A fork of a process whose OpenMP pool has started waits for ever on threads it lacks."""
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    for path in {line[line.index("/") :] for line in maps if "/libgomp" in line}:
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(path).omp_pause_resource_all(OMP_PAUSE_HARD)


class ImportedUnder:
    """The variables that imports read and set: a module may keep what it saw for good."""

    def __init__(self) -> None:
        self.before = dict(os.environ)
        self.after = self.before
        self.read: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        kind: Any = type(os.environ)
        look_up = kind.__getitem__

        def watched(environ: Any, name: Any) -> Any:
            if sys._getframe(1).f_code.co_name not in ("copy", "__iter__"):  # not a bulk copy
                self.read.add(os.fsdecode(name))
            return look_up(environ, name)

        kind.__getitem__ = watched
        try:
            yield
        finally:
            kind.__getitem__ = look_up
            self.after = dict(os.environ)

    def difference(self, environ: Mapping[str, str]) -> str | None:
        """A variable that would have changed what was imported."""
        native = {name for name in (*environ, *self.before) if name.startswith(READ_BY_LIBRARIES)}
        for name in sorted((self.read | native) - {THREADS, DEBUGGER}):
            if environ.get(name) not in (self.before.get(name), self.after.get(name)):
                return name
        return None

    def applied_to(self, environ: Mapping[str, str]) -> dict[str, str]:
        """`environ` as the same imports would have left it."""
        changed = {name: now for name, now in self.after.items() if self.before.get(name) != now}
        return {**environ, **changed}
