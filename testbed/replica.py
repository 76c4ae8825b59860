"""`davit serve` on simulated GPUs: a head here, and a joiner on a second host."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from testbed import api
from testbed.link import Link
from testbed.programs import Program, until

TOKEN = "a-ray-token-that-only-this-testbed-uses"
DAVIT = [sys.executable, "-m", "davit"]

LAYOUTS: dict[str, dict[str, Any]] = {
    "one GPU": {"pools": {"a": {"gpu": "L4"}}},
    "DP 2": {"pools": {"a": {"gpu": "L4", "nodes": 2}}, "parallelism": {"data": 2}},
    "TP 3": {
        "pools": {"a": {"gpu": "L4", "gpusPerNode": 2}, "b": {"gpu": "L4"}},
        "parallelism": {"tensor": 3},
    },
    "TP 3 x PP 2": {
        "pools": {"a": {"gpu": "L4", "nodes": 2, "gpusPerNode": 3}},
        "parallelism": {"tensor": 3, "pipeline": 2},
    },
}
_RANK = re.compile(r"GPU on (\S+) runs data (\d+), pipeline (\d+), tensor (\d+) as process (\d+)")


def write_values(folder: Path, *sections: dict[str, Any]) -> Path:
    """In float32, where the greedy text does not depend on the layout."""
    values = {
        "model": {"name": api.MODEL, "maxModelLen": 1024},
        "memory": {"kvCache": 100_000_000},
        "vllm": {"args": {"dtype": "float32", "enforce-eager": True}},
    }
    for section in sections:
        values |= section
    (folder / "values.yaml").write_text(json.dumps(values))
    return folder / "values.yaml"


def ranks(output: str) -> dict[tuple[int, ...], tuple[str, int]]:
    """For each (data, pipeline, tensor) rank, the address and process that last ran it."""
    return {
        tuple(map(int, rank)): (address, int(pid)) for address, *rank, pid in _RANK.findall(output)
    }


class Replica:
    def __init__(self, values: Path, env: dict[str, str] | None = None) -> None:
        self.values, self.link = values, Link()
        self.env = {"DAVIT_REHEARSAL": "1", "RAY_AUTH_TOKEN": TOKEN, **(env or {})}
        self.programs: list[Program] = []

    def _start(self, name: str, prefix: list[str], *options: str) -> Program:
        argv = [*prefix, *DAVIT, "serve", "-f", str(self.values), *options]
        log = self.values.with_name(f"{name}-{len(self.programs)}.log")
        self.programs.append(Program(argv, self.env, log))
        return self.programs[-1]

    def start_head(self) -> None:
        self.head = self._start("head", [], "--address", self.link.near)

    def start_joiner(self) -> None:
        self.joiner = self._start("joiner", self.link.enter, "--join", self.link.near)

    def is_ready(self) -> bool:
        return api.get("/readyz")[0] == 200

    def await_ready(self) -> None:
        def ready() -> bool:
            self.head.check()
            return self.is_ready()

        until(ready, f"the replica of {self.head.log}")

    def status(self) -> Any:
        return json.loads(api.get("/status")[1])

    def in_ray(self, code: str, token: str = TOKEN) -> subprocess.CompletedProcess[str]:
        """Runs Python with `ray` imported, and the head's address in `head`."""
        env = {"RAY_AUTH_MODE": "token" if token else "disabled", "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_AUTH_TOKEN": token} if token else {}
        script = f"import ray; head = '{self.link.near}:6379'\n{code}"
        argv = [sys.executable, "-c", script]
        return subprocess.run(
            argv, env=env, capture_output=True, text=True, timeout=300, check=False
        )

    def placement_groups(self) -> int:
        table = "ray.util.placement_group_table().values()"
        code = f"ray.init(head); print(sum(g['state'] != 'REMOVED' for g in {table}))"
        return int(self.in_ray(code).stdout.split()[-1])

    def close(self) -> None:
        for program in self.programs:
            program.process.terminate()
        for program in self.programs:
            try:
                program.process.wait(60)
            except subprocess.TimeoutExpired:
                program.kill_family()
        self.link.close()
