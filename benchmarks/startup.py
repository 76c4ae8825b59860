"""Davit against stock Ray and vLLM: time to first token, recovery, memory and steady speed.

BENCH_ROUNDS sets the number of runs on each side, and BENCH_LAYOUTS picks layouts, by commas.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.contenders import Davit, Stock
from testbed import api
from testbed.programs import until
from testbed.replica import LAYOUTS, ranks, write_values

CLIENTS, TOKENS, BATCHES = 4, 16, 3
FIRST_TOKEN, SPEED = "Time to first token (s)", "Steady tokens a second"

Figures = dict[str, float]


class PeakMemory:
    """The fall in the machine's available memory, which counts a shared page once."""

    def __init__(self) -> None:
        self._before = self._least = psutil.virtual_memory().available
        self._stop = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._stop.wait(0.25):
            self._least = min(self._least, psutil.virtual_memory().available)

    def gigabytes(self) -> float:
        self._stop.set()
        return (self._before - self._least) / 1e9


def _tokens_a_second() -> float:
    speeds = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for _ in range(1 + BATCHES):  # the first warms up
            began = time.monotonic()
            if not all(pool.map(api.complete, [TOKENS] * CLIENTS)):
                raise RuntimeError("a request failed")
            speeds.append(CLIENTS * TOKENS / (time.monotonic() - began))
    return statistics.median(speeds[1:])


def measure(side: Davit) -> Figures:
    def when(what: str, condition: Callable[[], object]) -> float:
        until(lambda: side.server.check() or condition(), what)  # type: ignore[func-returns-value]
        return time.monotonic()

    memory, began = PeakMemory(), time.monotonic()
    side.start()
    marks = [
        began,
        when("the server", lambda: "non-default args" in side.server.output),
        when("the ranks", lambda: len(ranks(side.server.output)) == side.plan.layout.gpus_used),
        when("a token", api.complete),
    ]
    figures = {
        FIRST_TOKEN: marks[3] - began,
        "- until the server has parsed its flags": marks[1] - marks[0],
        "- until every rank is up": marks[2] - marks[1],
        "- weights, warm-up and the request": marks[3] - marks[2],
        SPEED: _tokens_a_second(),
        "Peak memory (GB)": memory.gigabytes(),
        "Davit's own processes (MB a node)": side.own_bytes() / 1e6,
    }
    began = time.monotonic()
    side.kill_a_worker()
    return figures | {"From a killed worker to a token (s)": when("a token", api.complete) - began}


def _once(kind: type[Davit], layout: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        side = kind(write_values(Path(folder), LAYOUTS[layout]))
        try:
            figures = measure(side)
        finally:
            side.close()
    print(layout, kind.__name__, [round(each, 1) for each in figures.values()], file=sys.stderr)
    return figures


def _cell(runs: list[Figures], name: str) -> str:
    values = [run[name] for run in runs]
    spread = f" ({min(values):.1f} to {max(values):.1f})" if name in (FIRST_TOKEN, SPEED) else ""
    return f"{statistics.median(values):.1f}{spread}" if any(values) else ""


def run() -> str:
    rounds = int(os.environ.get("BENCH_ROUNDS", "3"))
    lines = [f"Medians of {rounds} alternating runs on simulated GPUs, with the range."]
    for kind in (Stock, Davit):  # fills each side's caches
        _once(kind, "one GPU")
    for layout in os.environ.get("BENCH_LAYOUTS", "one GPU,DP 2,TP 3 x PP 2").split(","):
        pairs = [(_once(Stock, layout), _once(Davit, layout)) for _ in range(rounds)]
        stock, davit = map(list, zip(*pairs, strict=True))
        lines += ["", f"| {layout} | Stock | Davit | Ratio |", "|---|---|---|---|"]
        for name in stock[0]:
            theirs, ours = (statistics.median(run[name] for run in side) for side in (stock, davit))
            ratio = f"{ours / theirs:.2f}" if theirs else ""
            lines.append(f"| {name} | {_cell(stock, name)} | {_cell(davit, name)} | {ratio} |")
    return "\n".join(lines)
