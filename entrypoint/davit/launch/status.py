"""What a node says about itself over HTTP: probes, JSON and metrics."""

from __future__ import annotations

import json
import socket
import threading
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge
from prometheus_client import generate_latest as metrics_text

PHASES = ("preparing", "waiting", "starting", "ready", "restarting", "draining", "failed")
STARTUP_PHASES = PHASES[:3]
REASONS = ("exit", "hang", "node-lost", "node-left")
LARGEST_BODY = 64 * 1024

Answer = tuple[int, bytes]


class Status:
    """A joiner has no engine, and reports itself under the name `node`."""

    def __init__(self, engines: Sequence[str]) -> None:
        self.registry = registry = CollectorRegistry()
        by_phase = ["engine", "phase"]
        self._phase = Gauge("davit_phase", "1 for the current phase.", by_phase, registry=registry)
        self._seconds = Gauge(
            "davit_startup_seconds",
            "Time in each phase of the last start.",
            by_phase,
            registry=registry,
        )
        self._restarts = Counter(
            "davit_restarts", "Restarts, by reason.", ["engine", "reason"], registry=registry
        )
        self._nodes = Gauge("davit_nodes", "Nodes of the replica.", ["state"], registry=registry)
        self.engines: dict[str, dict[str, Any]] = {
            name: {"phase": None, "ready": False, "restarts": 0, "startupSeconds": {}}
            for name in engines
        }
        self.nodes: dict[str, int] = {}
        self.about: dict[str, Any] = {"addresses": [], "ray": None}
        self._started = False
        self._since: dict[str, float] = {}
        for name in engines:
            self.enter(name, "preparing")
            for reason in REASONS:
                self._restarts.labels(name, reason)

    def enter(self, engine: str, phase: str) -> None:
        state, now = self.engines[engine], time.monotonic()
        if state["phase"] == phase:
            return
        if state["phase"] in STARTUP_PHASES:
            state["startupSeconds"][state["phase"]] = round(now - self._since[engine], 2)
            self._seconds.labels(engine, state["phase"]).set(now - self._since[engine])
        self._since[engine] = now
        state.update(phase=phase, ready=phase == "ready")
        self._started |= phase == "ready"
        for each in PHASES:
            self._phase.labels(engine, each).set(each == phase)

    def set_ready(self, engine: str, ready: bool) -> None:
        self.engines[engine]["ready"] = ready

    def count_restart(self, engine: str, reason: str) -> None:
        self.engines[engine]["restarts"] += 1
        self._restarts.labels(engine, reason).inc()

    def count_nodes(self, planned: int, addresses: list[str]) -> None:
        self.about["addresses"] = addresses
        self.nodes = {"planned": planned, "joined": len(addresses)}
        for state, count in self.nodes.items():
            self._nodes.labels(state).set(count)

    def answer(self, path: str) -> Answer:
        first = next(iter(self.engines))
        if path == "/metrics":
            return 200, metrics_text(self.registry)
        if path == "/status":
            whole = {"engines": self.engines, "nodes": self.nodes, **self.about}
            return 200, json.dumps(whole).encode()
        name = path.removeprefix("/readyz/") if path.startswith("/readyz/") else first
        if name in self.engines:
            state = self.engines[name]
            verdicts = {"/livez": True, "/startupz": self._started, "/readyz": state["ready"]}
            verdicts[f"/readyz/{name}"] = state["ready"]
            if path in verdicts:
                return 200 if verdicts[path] else 503, f"{state['phase']}\n".encode()
        return 404, b"not found\n"


class StatusServer(ThreadingHTTPServer):
    """`on_join` takes a joiner's credential and report."""

    def __init__(self, listener: socket.socket, status: Status) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.status = listener, status
        self.on_join: Callable[[str, bytes], Answer] = lambda *_: (404, b"not a head\n")

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: StatusServer
    timeout = 10

    def do_GET(self) -> None:
        self._send(*self.server.status.answer(self.path.partition("?")[0]))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != "/join" or not length.isdecimal() or int(length) > LARGEST_BODY:
            self._send(404, b"not found\n")
        else:
            body = self.rfile.read(int(length))
            self._send(*self.server.on_join(self.headers.get("Authorization", ""), body))

    def _send(self, code: int, body: bytes) -> None:
        kind = "application/json" if body.startswith(b"{") else CONTENT_TYPE_LATEST
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
