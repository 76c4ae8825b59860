"""`make bench` runs every benchmark; `make bench BENCH="hook planner"` runs some."""

import importlib
import os
import sys

import psutil

NAMES = ("hook", "planner", "startup", "recovery")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    if not os.environ.get("DAVIT_ISOLATED"):
        sys.exit("Use `make bench`: stock Ray must start in a network namespace with no route out.")
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, load {os.getloadavg()[0]:.1f} at the start")
    for name in names or NAMES:
        print(f"\n## {name}\n\n{importlib.import_module(f'benchmarks.{name}').run()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
