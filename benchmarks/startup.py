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

from benchmarks.contenders import Davit, Stock, proc_bytes
from testbed import api
from testbed.programs import until
from testbed.replica import LAYOUTS, ranks, write_values

CLIENTS, TOKENS, STEADY_SECONDS = 4, 16, 14
FIRST_TOKEN, SPEED = "Time to first token (s)", "Steady tokens a second"

Figures = dict[str, float]


class PeakMemory:
    """The rise in the machine's anonymous and shared memory, which counts each page once."""

    def __init__(self) -> None:
        time.sleep(2)  # for the last run's memory to be freed
        self._before = self._most = self._used()
        self._stop = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @staticmethod
    def _used() -> int:
        return proc_bytes(Path("/proc/meminfo"), "AnonPages", "Shmem", "PageTables")

    def _watch(self) -> None:
        while not self._stop.wait(0.25):
            self._most = max(self._most, self._used())

    def gigabytes(self) -> float:
        self._stop.set()
        return (self._most - self._before) / 1e9


def _tokens_a_second() -> float:
    speeds: list[float] = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        deadline = time.monotonic() + STEADY_SECONDS
        while len(speeds) < 3 or time.monotonic() < deadline:
            began = time.monotonic()
            if not all(pool.map(api.complete, [TOKENS] * CLIENTS)):
                raise RuntimeError("a request failed")
            speeds.append(CLIENTS * TOKENS / (time.monotonic() - began))
    return statistics.median(speeds[1:])  # the first warms up


def measure(side: Davit) -> Figures:
    def when(what: str, condition: Callable[[], object]) -> float:
        until(lambda: side.server.check() or condition(), what)  # type: ignore[func-returns-value]
        return time.monotonic()

    memory = PeakMemory()
    began = time.monotonic()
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


def _fill_caches(side: Davit) -> Figures:
    side.start()
    until(api.complete, "a token")
    return {}


def _once(kind: type[Davit], layout: str, task: Callable[[Davit], Figures] = measure) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        side = kind(write_values(Path(folder), LAYOUTS[layout]))
        try:
            figures = task(side)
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
    for kind in (Stock, Davit):
        _once(kind, "one GPU", _fill_caches)
    for layout in os.environ.get("BENCH_LAYOUTS", "one GPU,DP 2,TP 3 x PP 2").split(","):
        pairs = [(_once(Stock, layout), _once(Davit, layout)) for _ in range(rounds)]
        stock, davit = map(list, zip(*pairs, strict=True))
        lines += ["", f"| {layout} | Stock | Davit | Ratio |", "|---|---|---|---|"]
        for name in stock[0]:
            theirs, ours = (statistics.median(run[name] for run in side) for side in (stock, davit))
            ratio = f"{ours / theirs:.2f}" if theirs else ""
            lines.append(f"| {name} | {_cell(stock, name)} | {_cell(davit, name)} | {ratio} |")
    return "\n".join(lines)
