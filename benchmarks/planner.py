"""How fast and small `davit plan` is, and how far its memory figures are from vLLM's logs."""

from __future__ import annotations

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from davit.facts import gather
from davit.plan.footprint import footprint_of
from davit.plan.memory import Room, size_engine
from davit.plan.problem import Sizes, problem_of
from davit.values import load_values

DATA = Path(__file__).resolve().parent.parent / "tests/plan"
GIB = 2**30
RUNS = 9
IMPORT_RUNS = 3


@dataclass(frozen=True)
class Miss:
    """The estimate less the logged figure; None where the log lacks it."""

    source: str
    label: str
    weights_share: float | None
    cache_gib: float | None
    token_share: float | None


def _write_model(name: str, folder: Path) -> None:
    models = yaml.load((DATA / "models.yaml").read_text(), yaml.CSafeLoader)
    (folder / "config.json").write_text(json.dumps(models[name]))


def _miss(row: dict[str, str], folder: Path) -> Miss:
    """Sizes the engine directly: a plan would refuse the runs that failed."""
    _write_model(row["model"], folder)
    sets = [f"model.name={folder}", f"pools.a.gpu={row['gpu']}"]
    sets += [f"memory.utilization={row['share'] or 'null'}"]
    values = load_values([], sets + [f"vllm.args.{arg}" for arg in row["args"].split()])
    problem = problem_of(values, gather(values, {}, vllm_version=row["planned_as"]))
    sizes = Sizes(int(row["tensor"]), int(row["pipeline"]), int(row["data"]))
    card, release = problem.pools[0].card, problem.release
    need = footprint_of(problem.main, sizes, card, release)
    memory = size_engine(problem.main, sizes, need, Room(card, card.total_bytes, release)).memory
    assert memory is not None
    weights, cache, tokens = (
        float(row[key] or 0) for key in ("weights_gib", "cache_gib", "tokens")
    )
    return Miss(
        row["source"],
        f"{row['model']} {row['args']} on {sizes.gpus} x {row['gpu']}".replace("  ", " "),
        memory.weights_bytes / GIB / weights - 1 if weights else None,
        memory.kv_cache_bytes / GIB - max(0, cache) if cache and row["share"] else None,
        memory.kv_bytes_per_token * tokens / (cache * GIB) - 1 if tokens else None,
    )


def misses() -> Iterator[Miss]:
    lines = (DATA / "logs.csv").read_text().splitlines()
    with tempfile.TemporaryDirectory() as folder:
        for row in csv.DictReader(line for line in lines if not line.startswith("#")):
            yield _miss(row, Path(folder))


def _spread(errors: Sequence[float | None], unit: str) -> str:
    sizes = [abs(error) * (100 if unit == "%" else 1) for error in errors if error is not None]
    if not sizes:
        return "not logged"
    return f"{statistics.median(sizes):.2f} / {max(sizes):.2f}{unit} ({len(sizes)})"


def accuracy() -> str:
    found = list(misses())
    lines = [
        "Error of the estimate, median / worst (rows):\n",
        "| Logs | Weights | Cache | Bytes a token |",
        "|---|--:|--:|--:|",
    ]
    for source in dict.fromkeys(miss.source for miss in found):
        own = [miss for miss in found if miss.source == source]
        cells = (
            _spread([miss.weights_share for miss in own], "%"),
            _spread([miss.cache_gib for miss in own], " GiB"),
            _spread([miss.token_share for miss in own], "%"),
        )
        lines.append(f"| {source} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _measure(command: Sequence[str]) -> tuple[float, float]:
    """Seconds and peak MB. A child's peak starts from its parent's, so a small parent starts it."""
    parent = (
        "import os, sys, time; start = time.perf_counter();"
        "_, status, use = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0);"
        "print(f'\\n{time.perf_counter() - start} {use.ru_maxrss}'); sys.exit(bool(status))"
    )
    environ = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", parent, *command],
        env=environ,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, kibibytes = done.stdout.splitlines()[-1].split()
    return float(seconds), int(kibibytes) * 1024 / 1e6


def speed() -> str:
    davit = str(Path(sys.executable).with_name("davit"))
    with tempfile.TemporaryDirectory() as folder:
        _write_model("llama-3.1-70b", Path(folder))
        sets = f"model.name={folder},pools.a.gpu=H100-80GB,pools.a.gpusPerNode=8,pools.a.nodes="
        commands = {
            "`davit plan`, 2 nodes": [davit, "plan", "--set", f"{sets}2"],
            "`davit plan`, 1,000 nodes": [davit, "plan", "--set", f"{sets}1000"],
            "`import vllm.v1.engine.async_llm`": [
                *(sys.executable, "-c", "import vllm.v1.engine.async_llm")
            ],
        }
        runs: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
        for turn in range(1 + RUNS):  # in turns, so that a busy spell slows all alike
            for label, command in commands.items():
                if command[0] == davit or turn % (RUNS // IMPORT_RUNS) == 0:
                    runs[label].append(_measure(command))
    medians = [statistics.median(seconds for seconds, _ in found[1:]) for found in runs.values()]
    lines = ["| Command | Median | Peak memory | Runs |", "|---|--:|--:|--:|"]
    for (label, found), median in zip(runs.items(), medians, strict=True):
        peak = max(megabytes for _, megabytes in found[1:])
        lines.append(f"| {label} | {median:.2f} s | {peak:.0f} MB | {len(found) - 1} |")
    small, large, engine = medians
    lines.append(
        f"\nA plan takes 1/{engine / small:.0f} of the import (target: under 1/20, and 100 MB). "
        f"1,000 nodes take {large / small:.2f} times as long as 2 (target: at most 2)."
    )
    return "\n".join(lines)


def run() -> str:
    return f"{speed()}\n\n{accuracy()}"
