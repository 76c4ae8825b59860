"""`make bench` runs every benchmark; `make bench BENCH="hook planner"` runs some."""

import contextlib
import importlib
import os
import sys
from pathlib import Path

import psutil

NAMES = ("hook", "planner", "startup", "recovery")


def share_one_scheduling_group() -> bool:
    """Outside a CPU cgroup, Linux shares the cores out by session, and vLLM's processes that
    spin in one session cannot yield to those that compute in another. Davit gives each node's
    children sessions of their own, so two nodes on one machine would be measured unlike stock."""
    for root in map(Path, ("/sys/fs/cgroup/cpu", "/sys/fs/cgroup")):
        if (root / "cgroup.procs").exists():
            with contextlib.suppress(OSError):
                (root / "davit-bench").mkdir(exist_ok=True)
                (root / "davit-bench/cgroup.procs").write_text("0")
                return True
    return False


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    if not os.environ.get("DAVIT_ISOLATED"):
        sys.exit("Use `make bench`: stock Ray must start in a network namespace with no route out.")
    if not share_one_scheduling_group():
        print("No CPU cgroup could be made. Outside a container, that skews tokens a second.")
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, load {os.getloadavg()[0]:.1f} at the start")
    for name in names or NAMES:
        print(f"\n## {name}\n\n{importlib.import_module(f'benchmarks.{name}').run()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
