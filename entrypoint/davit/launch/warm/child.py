"""Turns a fork of the warm parent into the Python that a client asked for."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import runpy
import sys
import types
from dataclasses import dataclass
from pathlib import Path

from davit.launch.warm.client import memory_policy
from davit.launch.warm.safety import THREADS

PYTHON_NAME = "python"
"""The script beside the parent's socket that starts a client."""
SHARED_FLAGS = ("-B", "-s", "-u")
"""Interpreter flags that multiprocessing derives from variables that the parent shares."""


@dataclass
class Request:
    arguments: list[str]
    environ: dict[str, str]
    folder: str
    files: list[int]
    cpus: list[int]
    memory_policy: list[int] | None

    @property
    def program(self) -> list[str]:
        arguments = list(self.arguments)
        while arguments and arguments[0] in SHARED_FLAGS:
            arguments.pop(0)
        return arguments

    @property
    def is_ray_worker(self) -> bool:
        return self.program[0].endswith("default_worker.py")


def adopt_files(received: list[int], numbers: list[int]) -> None:
    """Gives each file the number that it had in the client."""
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for fd in received]
    for fd in received:
        os.close(fd)
    for fd, number in zip(moved, numbers, strict=True):
        os.dup2(fd, number)
        os.close(fd)


def set_title(words: list[str], library: str = "setproctitle") -> None:
    """What `ps` shows. vLLM and Ray each bring a library, and only the first one used works."""
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module(library).setproctitle(" ".join(words))


def run(request: Request, python: Path) -> None:
    # First: the library finds its way to the title through the variables that a process began with.
    library = "ray._raylet" if request.is_ray_worker else "setproctitle"
    set_title(["python", *request.program], library)
    os.chdir(request.folder)
    os.sched_setaffinity(0, request.cpus)
    memory_policy(request.memory_policy)
    os.environ.clear()
    os.environ.update(request.environ)
    _refresh_libraries(request, python)
    gc.enable()
    first, *rest = request.program
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-c":
        sys.argv, sys.path[0] = ["-c", *rest[1:]], ""
        exec(compile(rest[0], "<string>", "exec"), main.__dict__)
    elif first == "-m":
        sys.argv, sys.path[0] = ["-m", *rest[1:]], request.folder
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
        runpy.run_path(first, run_name="__main__")


def _refresh_libraries(request: Request, python: Path) -> None:
    import multiprocessing

    multiprocessing.set_executable(str(python))
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    if ray := sys.modules.get("ray"):
        ray._config.initialize("")  # reads the variables by which a raylet names itself and the job
    if torch := sys.modules.get("torch"):
        # Ray gives an actor one thread, by a variable that comes too late for a loaded PyTorch.
        threads = request.environ.get(THREADS, "1" if request.is_ray_worker else "")
        if threads.isdigit() and int(threads) > 0:
            torch.set_num_threads(int(threads))
        elif torch.get_num_threads() > len(request.cpus):
            torch.set_num_threads(len(request.cpus))
    registry = sys.modules.get("vllm.model_executor.models.registry")
    if command := getattr(registry, "_SUBPROCESS_COMMAND", None):
        command[0] = str(python)  # vLLM inspects a model's class in a process of its own
