"""The supervisor's side of the warm parent."""

from __future__ import annotations

import shlex
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from davit.launch.processes import Child, Family
from davit.launch.warm import client
from davit.launch.warm.child import PYTHON_NAME


class WarmParent:
    def __init__(
        self,
        family: Family,
        folder: Path,
        env: Mapping[str, str],
        steps: Sequence[str],
        on_line: Callable[[str], None],
    ) -> None:
        self.socket = folder / "warm"
        self.python = [sys.executable, "-IS", client.__file__]
        """Takes the place of `python` in a command."""
        script = folder / PYTHON_NAME  # multiprocessing takes one word for its interpreter
        script.write_text(f'#!/bin/sh\nexec {shlex.join(self.python)} "$@"\n')
        script.chmod(0o700)
        self._family, self._on_line = family, on_line
        self._env = {**env, client.SOCKET: str(self.socket)}
        self._argv = [sys.executable, "-m", "davit.launch.warm.parent", *steps]
        self._child: Child | None = None
        self._lock = threading.Lock()

    def ensure(self) -> None:
        """Starts it, unless it runs. Clients queue until its imports are done."""
        with self._lock:
            if self._child and not self._child.ended.is_set():
                return
            if self._child:
                self._child.end()
            self.socket.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(self.socket))
                listener.listen(512)
                self._child = self._family.start(
                    self._argv, self._env, self._on_line, listener.fileno()
                )
