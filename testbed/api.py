"""Requests to a replica on this machine, one at a time or as steady traffic."""

from __future__ import annotations

import json
import threading
import time
from typing import Any

from davit.launch.network import ask

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PORT, STATUS_PORT = 8000, 9400


def get(path: str, port: int = STATUS_PORT, host: str = "127.0.0.1") -> tuple[int, str]:
    """Status 0 means no answer."""
    try:
        status, body = ask(host, port, path, timeout=10)
    except OSError:
        return 0, ""
    return status, body.decode()


def complete(tokens: int = 1, *, key: str = "", timeout: float = 120, **options: Any) -> str | None:
    """None if the request failed."""
    request = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": tokens}
    body = json.dumps(request | {"ignore_eos": True} | options).encode()
    headers = {"Authorization": f"Bearer {key}"}
    try:
        status, answer = ask(
            "127.0.0.1", PORT, "/v1/completions", timeout=timeout, body=body, headers=headers
        )
    except OSError:
        return None
    return str(json.loads(answer)["choices"][0]["text"]) if status == 200 else None


class Traffic:
    """Two clients that ask again and again."""

    def __init__(self, key: str = "") -> None:
        self.answers: list[tuple[float, float, str]] = []
        """When each request that succeeded began and ended, and its text."""
        self._key, self._stop = key, threading.Event()
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(2)]

    def __enter__(self) -> Traffic:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        while not self._stop.wait(0.2):
            began = time.monotonic()
            if text := complete(2, key=self._key, timeout=90):
                self.answers.append((began, time.monotonic(), text))

    def first_answer_after(self, moment: float) -> float | None:
        return min((end for began, end, _ in self.answers if began > moment), default=None)
