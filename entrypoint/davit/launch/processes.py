"""Starts children, relays their output, reaps them and their orphans, and leaves none behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from davit.launch import sweeper

PR_SET_CHILD_SUBREAPER = 36
LONGEST_LINE = 64 * 1024


class Child:
    """A process in a session of its own, which holds all that it goes on to start."""

    def __init__(self, pid: int, forget: Callable[[Child], None]) -> None:
        self.pid = pid
        self.status: int | None = None
        """The exit status, or minus the signal."""
        self.ended = threading.Event()
        self.silent = threading.Event()
        self.tail: deque[str] = deque(maxlen=30)
        self._forget = forget

    def send(self, number: int) -> None:
        if not self.ended.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def end(self) -> None:
        """Kills the whole session, and waits for the last of its output."""
        sweeper.end(self.pid)
        self.ended.wait(5)
        self.silent.wait(5)
        self._forget(self)

    def last_words(self, count: int = 3) -> str:
        self.silent.wait(1)
        return " ".join([line.strip() for line in self.tail if line.strip()][-count:])

    def how_it_ended(self) -> str:
        if self.status is not None and self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


class Family:
    """All of this process's descendants. It alone may wait for a child.

    One thread starts them all, so they inherit whatever limits `confine` puts on that thread.
    """

    def __init__(self, folder: Path, confine: Callable[[], None] | None = None) -> None:
        self._starter = ThreadPoolExecutor(1, initializer=confine)
        # Ray's daemons outlive `ray start`. They become ours, as they would were we process 1.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._lock = threading.RLock()
        self._running: dict[int, Child] = {}
        self._sessions: set[Child] = set()
        self._closed = False
        reader, self._orders = os.pipe()
        argv = [sys.executable, "-IS", sweeper.__file__, str(folder)]
        self._sweeper = self._spawn(argv, os.environ, reader, None)
        os.close(reader)
        threading.Thread(target=self._reap, daemon=True).start()

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        stdin: int = subprocess.DEVNULL,
    ) -> Child:
        reader, writer = os.pipe()
        try:
            with self._lock:
                if self._closed:
                    raise Stopping
                child = self._spawn(argv, env, stdin, writer)
                self._sessions.add(child)
                self._tell_sweeper(child.pid)
        finally:
            os.close(writer)
        threading.Thread(target=_relay, args=(reader, child, on_line), daemon=True).start()
        return child

    def close(self) -> None:
        with self._lock:
            self._closed = True
            sessions = list(self._sessions)
        for child in sessions:
            sweeper.end(child.pid)
        for child in sessions:
            child.end()
        os.close(self._orders)
        self._sweeper.ended.wait(sweeper.PATIENCE_SECONDS)

    def _spawn(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: int, output: int | None
    ) -> Child:
        # Not posix_spawn: it cannot make a session in a Python that was built for an old glibc.
        def spawn() -> int:
            process = subprocess.Popen(
                argv, env=env, stdin=stdin, stdout=output, stderr=output, start_new_session=True
            )
            process.returncode = 0  # so that subprocess never waits for it
            return process.pid

        pid = self._starter.submit(spawn).result()
        self._running[pid] = Child(pid, self._forget)
        return self._running[pid]

    def _forget(self, child: Child) -> None:
        with self._lock:
            if child in self._sessions:
                self._sessions.remove(child)
                self._tell_sweeper(-child.pid)

    def _tell_sweeper(self, session: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._orders, f"{session:+}\n".encode())

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                with self._lock:
                    child = self._running.pop(pid, None)
                if child:
                    child.status = os.waitstatus_to_exitcode(status)
                    child.ended.set()


class Stopping(BaseException):
    """Unwinds whatever was waiting when the node was told to stop."""


def _relay(reader: int, child: Child, on_line: Callable[[str], None]) -> None:
    with os.fdopen(reader, errors="replace") as stream:
        while line := stream.readline(LONGEST_LINE):
            child.tail.append(line.rstrip("\n"))
            on_line(line.rstrip("\n"))
    child.silent.set()
