"""Imports vLLM once, then forks a process for each client.

    python -m davit.launch.warm.parent STEP... < LISTENING_SOCKET

A step is a module to import, or MODULE:FUNCTION:ARGUMENT to call. The parent drops any step that
makes a fork unsafe, and starts afresh.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
from pathlib import Path

from davit.launch.warm import child
from davit.launch.warm.client import MOST_FILES
from davit.launch.warm.safety import ImportedUnder, fork_hazard, release_thread_pools

PREFIX = "warm parent: "
RESERVED_FILES = 256
"""Clients name their files by number, so the parent's own stay above these."""


def _take(step: str) -> str | None:
    """Returns why the step must be dropped, if it must."""
    name, *call = step.split(":", 2)
    try:
        module = importlib.import_module(name)
        if call:
            getattr(module, call[0])(*call[1:])
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if not (missing and f"{name}.".startswith(f"{missing}.")):  # absent from this release
            return f"{type(error).__name__}: {error}"
    return fork_hazard()


def warm_up(steps: list[str]) -> ImportedUnder:
    imported = ImportedUnder()
    gc.disable()
    with imported.watching():
        for index, step in enumerate(steps):
            if reason := _take(step):
                print(f"{PREFIX}going without {step} and what follows it: {reason}", flush=True)
                argv = ["-m", "davit.launch.warm.parent", *steps[:index]]
                os.execve(sys.executable, [sys.executable, *argv], imported.before)
    release_thread_pools()
    gc.freeze()  # or each child's collector would copy every shared page
    with contextlib.suppress(AttributeError):  # glibc only
        ctypes.CDLL(None).malloc_trim(0)
    return imported


class Parent:
    def __init__(self, listener: socket.socket, imported: ImportedUnder) -> None:
        self.listener, self.imported = listener, imported
        self.clients: dict[int, socket.socket] = {}
        self.woken, self.waker = socket.socketpair()

    def serve(self) -> child.Request:
        """Returns only in a child."""
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            watched = [self.listener, self.woken, *self.clients.values()]
            readable = select.select(watched, [], [])[0]
            if self.woken in readable:
                self.woken.recv(4096)
            for pid in [pid for pid, client in self.clients.items() if client in readable]:
                self._end(pid).close()  # its client was killed
            self._reap()
            if self.listener in readable and (request := self._accept()):
                return request

    def _end(self, pid: int) -> socket.socket:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return self.clients.pop(pid)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.clients:
                    with self._end(ended[0]) as client, contextlib.suppress(OSError):
                        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(ended[1]))

    def _objection(self, request: child.Request, files: list[int]) -> str | None:
        program = request.program
        if not program or (program[0].startswith("-") and program[0] not in ("-c", "-m")):
            return "it has interpreter flags of its own"
        if len(files) != len(request.files) or max(request.files) >= RESERVED_FILES:
            return "it has too many open files"
        if name := self.imported.difference(request.environ):
            return f"its {name} differs"
        return fork_hazard()

    def _accept(self) -> child.Request | None:
        client = self.listener.accept()[0]
        files: list[int] = []
        try:
            client.settimeout(30)
            files = socket.recv_fds(client, 1, MOST_FILES)[1]
            with client.makefile("rb") as stream:
                request = child.Request(**json.loads(stream.readline()))
            if objection := self._objection(request, files):
                print(f"{PREFIX}a process starts the ordinary way, as {objection}", flush=True)
                client.close()
            elif pid := os.fork():
                self.clients[pid] = client
                os.setpgid(pid, pid)
                client.sendall(b"%d\n" % pid)
            else:
                self._leave(client)
                received, files = files, []
                child.adopt_files(received, request.files)
                request.environ = self.imported.applied_to(request.environ)
                return request
        except (OSError, ValueError):
            if client not in self.clients.values():
                client.close()
        finally:
            for fd in files:
                os.close(fd)
        return None

    def _leave(self, client: socket.socket) -> None:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (client, self.listener, self.woken, self.waker, *self.clients.values()):
            each.close()


def main(steps: list[str]) -> None:
    listener = socket.socket(fileno=0)
    python = Path(listener.getsockname()).with_name(child.PYTHON_NAME)
    reserved = [os.open(os.devnull, os.O_RDONLY)]
    while reserved[-1] < RESERVED_FILES:
        reserved.append(os.dup(reserved[0]))
    imported = warm_up(steps)
    for fd in reserved:
        os.close(fd)
    child.run(Parent(listener, imported).serve(), python)


if __name__ == "__main__":
    main(sys.argv[1:])
