"""Asks an engine, again and again, whether every rank can generate."""

from __future__ import annotations

import json
import re
import ssl
import threading
import time
from collections import Counter
from typing import Literal

from davit.launch.network import ask
from davit.plan.types import Engine

PROBE_SECONDS = 5
STARTING_INTERVAL, READY_INTERVAL = 0.1, 2.0

Verdict = Literal["good", "asleep", "failing", "dead", "silent"]
_METRIC = re.compile(
    rb'^vllm:(num_requests_running|(?:prompt|generation)_tokens_total)\{.*engine="(\d+)".*\} (\S+)',
    re.M,
)


class Client:
    """Reaches an engine from its own node."""

    def __init__(self, engine: Engine, host: str, key: str) -> None:
        self.engine, self.host, self.key = engine, host, key
        self.tls = None
        if any(word.startswith("--ssl-certfile") for word in engine.argv):
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    def ask(
        self, path: str, body: object = None, *, timeout: float = PROBE_SECONDS, key: bool = True
    ) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.key}"} if key and self.key else {}
        sent = None if body is None else json.dumps(body).encode()
        return ask(
            self.host,
            self.engine.port,
            path,
            timeout=timeout,
            body=sent,
            headers=headers,
            tls=self.tls,
        )


class Health:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.verdict: Verdict = "silent"
        self.detail = "it does not answer"
        self.last_alive: float | None = None
        self.stopped = threading.Event()
        self._has_own_probe = True
        self._tokens: Counter[bytes] = Counter()

    def watch(self) -> None:
        while not self.stopped.wait(READY_INTERVAL if self.last_alive else STARTING_INTERVAL):
            verdict = self.probe()
            if verdict in ("good", "asleep"):
                self.last_alive = time.monotonic()
            self.verdict = verdict

    def probe(self) -> Verdict:
        try:
            return self._own_probe() if self._has_own_probe else self._probe_by_request()
        except OSError:
            self.detail = "it does not answer"
            return "silent"

    def _own_probe(self) -> Verdict:
        """A busy engine answers between two steps, ahead of its queue; an idle one runs a step."""
        path = f"/health_generate?timeout_s={PROBE_SECONDS}"
        status, body = self.client.ask(path, timeout=2 * PROBE_SECONDS)
        if status == 404:  # before vLLM 0.35.0
            self._has_own_probe = False
            return self._probe_by_request()
        self.detail = body[:300].decode(errors="replace")
        if status == 200:
            return "good"
        verdicts: dict[bytes, Verdict] = {
            b"engine_dead": "dead",
            b"sleep": "asleep",
            b"probe_timeout": "silent",
        }
        return next((verdict for word, verdict in verdicts.items() if word in body), "failing")

    def _probe_by_request(self) -> Verdict:
        """A request would queue on a busy engine, so there the token counters decide."""
        if self.client.ask("/health")[0] != 200:
            return "dead"
        tokens: Counter[bytes] = Counter()
        busy = set()
        for name, rank, value in _METRIC.findall(self.client.ask("/metrics")[1]):
            if name != b"num_requests_running":
                tokens[rank] += int(float(value))
            elif float(value):
                busy.add(rank)
        before, self._tokens = self._tokens, tokens
        if busy:
            self.detail = "its token counters stand still"
            return "good" if all(tokens[rank] > before[rank] for rank in busy) else "silent"
        if b'"is_sleeping":true' in self.client.ask("/is_sleeping")[1]:
            return "asleep"
        request = {"model": self.client.engine.served_name, "prompt": "Hi", "max_tokens": 1}
        status = self.client.ask("/v1/completions", request, timeout=2 * PROBE_SECONDS)[0]
        self.detail = f"a one-token request got status {status}"
        return (
            "good" if status < 500 or status == 501 else "failing"
        )  # an embedder has no such route
