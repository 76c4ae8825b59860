"""The two ways to start one engine: Davit, and `ray start` with `vllm serve` by hand."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

import psutil

from davit.facts import gather
from davit.plan import make_plan
from davit.values import load_values
from testbed.programs import Census, Program, until
from testbed.replica import TOKEN, Replica, ranks

BIN = Path(sys.executable).parent


def proc_bytes(file: Path, *names: str) -> int:
    rows = (line.split() for line in file.read_text().splitlines())
    return sum(int(row[1]) * 1024 for row in rows if row[0].rstrip(":") in names)


class Davit:
    def __init__(self, values: Path) -> None:
        self.replica = Replica(values)
        link, settings = self.replica.link, load_values([values], [])
        self.plan = make_plan(settings, gather(settings, os.environ, head_address=link.near))

    @property
    def server(self) -> Program:
        return self.replica.head

    def start(self) -> None:
        self.replica.start_head()
        if self.plan.uses_ray:
            self.replica.start_joiner()

    def kill_a_worker(self) -> None:
        psutil.Process(max(ranks(self.server.output).items())[1][1]).kill()
        until(lambda: not self.replica.is_ready(), "the fault to be noticed")

    def own_bytes(self) -> int:
        """On the node where it is most: the supervisor, its sweeper, the stand-ins for forked
        processes, and the warm parent's pages that are neither shared nor a library's."""
        totals = []
        for program in self.replica.programs:
            total = 0
            for process in program.family():
                with contextlib.suppress(psutil.Error):
                    command, is_top = (
                        " ".join(process.cmdline()),
                        process.pid == program.process.pid,
                    )
                    if "warm.parent" in command and process.ppid() == program.process.pid:
                        total += proc_bytes(
                            Path(f"/proc/{process.pid}/smaps_rollup"), "Private_Dirty"
                        )
                    elif is_top or ("/launch/" in command and process.name() != "raylet"):
                        total += process.memory_full_info().pss
            totals.append(total)
        return max(totals)

    def close(self) -> None:
        self.replica.close()


class Stock(Davit):
    """The flags of Davit's plan, with Ray and vLLM as they come."""

    def __init__(self, values: Path) -> None:
        self._census = Census()
        super().__init__(values)
        self._logs = (values.with_name(f"stock-{number}.log") for number in range(99))

    @property
    def server(self) -> Program:
        return self._server

    def _run(self, far: bool, *argv: str) -> Program:
        link = self.replica.link
        env = {
            **self.plan.env,
            **dict.fromkeys(["DAVIT_REHEARSAL", "OMP_NUM_THREADS", "VLLM_NO_USAGE_STATS"], "1"),
            "DAVIT_REHEARSAL_GPUS": str(self.plan.pools[0].gpus_per_node),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_DEDUP_LOGS": "0",  # the phases are timed by each rank's line
            "RAY_AUTH_TOKEN": TOKEN,
            "VLLM_HOST_IP": link.far if far else link.near,
            "GLOO_SOCKET_IFNAME": "far0" if far else link.device,
        }
        if argv[0] == "vllm" and self.plan.uses_ray:
            env["RAY_ADDRESS"] = f"{link.near}:6379"
        command = [*(link.enter if far else []), str(BIN / argv[0]), *argv[1:]]
        return Program(command, env, next(self._logs))

    def start(self) -> None:
        link, gpus = self.replica.link, f"--num-gpus={self.plan.pools[0].gpus_per_node}"
        if self.plan.uses_ray:
            head = ["--head", "--include-dashboard=false", f"--node-ip-address={link.near}"]
            joiner = [f"--address={link.near}:6379", f"--node-ip-address={link.far}"]
            for far, flags in ((False, head), (True, joiner)):
                ray = self._run(far, "ray", "start", gpus, *flags)
                if ray.process.wait():
                    raise RuntimeError(ray.output)
        self._server = self._run(False, *self.plan.argv)

    def kill_a_worker(self) -> None:
        """An operator who sees it at once, and starts vLLM again on the Ray that still runs."""
        psutil.Process(max(ranks(self.server.output).items())[1][1]).kill()
        self._server.kill_family()
        self._server = self._run(False, *self.plan.argv)

    def own_bytes(self) -> int:
        return 0

    def close(self) -> None:
        self.replica.link.close()
        while left := self._census.newcomers():
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
