"""One run of `vllm serve`: from its start to its last line."""

from __future__ import annotations

import re
import signal
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

from davit.launch import guard
from davit.launch.diagnosis import Cause, diagnose
from davit.launch.health import Client, Health
from davit.launch.node import Node
from davit.plan.types import Engine

LINES_KEPT = 3000
EXIT_SECONDS = 10
"""How long a drained or dying engine gets to exit by itself."""
_PROBE_LOG = re.compile(r'"GET /health(_generate\S*)? HTTP/1.1" 200')


def client_of(node: Node, engine: Engine) -> Client:
    key = {**node.env, **engine.env}.get("VLLM_API_KEY", "")
    return Client(engine, "::1" if ":" in node.address.ip else "127.0.0.1", key)


class EngineRun:
    def __init__(self, node: Node, engine: Engine) -> None:
        self.node, self.engine = node, engine
        self.output: deque[str] = deque(maxlen=LINES_KEPT)
        self.gate = Path(tempfile.mkdtemp(dir=node.folder, prefix="gate-"))
        env = {**node.env, **engine.env, **node.own_variables, guard.FOLDER: str(self.gate)}
        host = node.site.api_host or ("::" if ":" in node.address.ip else "0.0.0.0")
        flags = [*engine.argv[1:], "--host", host, "--middleware", f"{guard.__name__}.Guard"]
        argv = [*node.python(), "-m", "davit.launch.vllm_main", *flags]
        self.child = node.family.start(argv, env, self._relay)
        self.health = Health(client_of(node, engine))
        threading.Thread(target=self.health.watch, daemon=True).start()

    def _relay(self, line: str) -> None:
        if not _PROBE_LOG.search(line):
            self.output.append(line)
            is_alone = len(self.node.plan.engines) == 1
            self.node.console.relay(line if is_alone else f"[{self.engine.name}] {line}")

    def is_guarded(self) -> bool:
        """Another front end, chosen through `vllm.env`, would skip the middleware."""
        client = self.health.client
        try:
            return not client.key or client.ask("/version", key=False, timeout=30)[0] == 401
        except OSError:
            return True  # it does not answer at all, which the health probe deals with

    def drain(self) -> None:
        """Returns when the running requests are done, or their time is up."""
        node, shutdown = self.node, self.node.values.shutdown
        (self.gate / guard.LEAVING).touch()
        self._linger(shutdown.delay_seconds, until_idle=False)
        (self.gate / guard.CLOSED).touch()
        if not guard.is_idle(self.gate):
            node.console.say(f"Giving running requests up to {shutdown.grace_seconds} s to finish")
        self._linger(shutdown.grace_seconds, until_idle=True)
        self.health.stopped.set()
        self.child.send(signal.SIGTERM)
        self.child.ended.wait(0 if node.hurried else EXIT_SECONDS)

    def _linger(self, seconds: float, *, until_idle: bool) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.node.hurried:
            if (until_idle and guard.is_idle(self.gate)) or self.child.ended.wait(0.05):
                return

    def end(self) -> None:
        self.health.stopped.set()
        self.child.end()

    def cause(self) -> Cause:
        """Ends the run, and reads why it died."""
        self.child.ended.wait(2)
        ending = self.child.how_it_ended() if self.child.ended.is_set() else "reports itself dead"
        self.end()
        return diagnose(self.output, f"vLLM {ending}", self.engine.key)
