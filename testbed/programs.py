"""Background programs with a log, and the processes that they leave."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

PATIENCE = 600
"""Seconds. Only a failure waits this long, so it allows for a slow and busy machine."""

T = TypeVar("T")


def until(condition: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return result


class Program:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        self.log = log
        inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        with log.open("w") as file:
            self.process = subprocess.Popen(
                argv,
                env=inherited | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"exited with {self.process.returncode}:\n{self.output[-8000:]}")

    def expect(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            if not (match := re.search(pattern, self.output)):
                self.check()
            return match

        return until(found, f"{pattern} in {self.log}")

    def family(self) -> list[psutil.Process]:
        try:
            process = psutil.Process(self.process.pid)
            return [process, *process.children(recursive=True)]
        except psutil.Error:
            return []

    def named(self, prefix: str) -> psutil.Process:
        """The first descendant whose command line starts so, or whose name does."""
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(prefix) or process.name() == prefix:
                    return process
        raise LookupError(f"no process {prefix}")

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill_family(self) -> None:
        family = self.family()
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()


class Census:
    """The processes that have appeared since it was made. Meant for a namespace of our own."""

    def __init__(self) -> None:
        self._before = set(psutil.pids())

    def newcomers(self) -> list[psutil.Process]:
        found = []
        for pid in set(psutil.pids()) - self._before:
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found
