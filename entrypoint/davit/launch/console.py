"""Everything that a node prints: Davit's own progress, and its children's output."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable

from davit.plan import Plan
from davit.values.secrets import HIDDEN

SHORTEST_SECRET = 6
"""Hiding anything shorter would garble ordinary words."""
REPEAT_SECONDS = 30


class Console:
    """With `quiet`, children's output is held back, and shown only if the run fails."""

    def __init__(self, name: str = "davit", *, quiet: bool = False) -> None:
        self.name, self.quiet = name, quiet
        self._secrets: list[str] = []
        self._held: deque[str] = deque(maxlen=400)
        self._lock = threading.Lock()
        self._began = time.monotonic()
        self._said: dict[str, tuple[str, float]] = {}

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets += [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]

    def clean(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def say(self, text: str) -> None:
        self._write(f"[{self.name} {time.monotonic() - self._began:5.1f}s] {text}")

    def announce(self, plan: Plan, cards: str) -> None:
        layout = plan.layout
        self.say(
            f"Plan: tensor {layout.tensor} x pipeline {layout.pipeline} x data {layout.data}, on "
            f"{layout.gpus_used} of {layout.gpus_used + layout.gpus_idle} {cards} "
            f"and {layout.nodes_used} of {len(plan.nodes)} nodes"
        )
        for warning in plan.warnings:
            self.say(f"Warning: {warning}")

    def progress(self, topic: str, text: str) -> None:
        """For a loop to call at every turn: speaks when the text changes, and now and then."""
        last, when = self._said.get(topic, ("", 0.0))
        if text != last or time.monotonic() - when > REPEAT_SECONDS:
            self._said[topic] = text, time.monotonic()
            self.say(text)

    def relay(self, line: str) -> None:
        if self.quiet:
            self._held.append(line)
        else:
            self._write(line)

    def release(self) -> None:
        while self._held:
            self._write(self._held.popleft())

    def _write(self, line: str) -> None:
        # A closed log must not take the model down.
        with self._lock, contextlib.suppress(OSError):
            sys.stderr.write(self.clean(line) + "\n")
            sys.stderr.flush()
