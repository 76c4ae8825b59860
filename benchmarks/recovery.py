"""How soon each fault is noticed, and how soon after that the model answers again."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

from testbed.faults import FAULTS, suffer
from testbed.replica import LAYOUTS, Replica, write_values

KILL_SECONDS, HANG_SECONDS, SLACK_SECONDS = 15, 60, 20


def run() -> str:
    lines = [
        "One run of each fault, in turn on one replica of each layout. Seconds.",
        "",
        "| Fault | Layout | Unready | Restart begins | Limit | Then answers in | Limit |",
        "|---|---|---|---|---|---|---|",
    ]
    for layout in dict.fromkeys(fault.layout for fault in FAULTS.values()):
        with tempfile.TemporaryDirectory() as folder:
            replica = Replica(write_values(Path(folder), LAYOUTS[layout]))
            try:
                lines += _suffer_all(replica, layout)
            finally:
                replica.close()
    return "\n".join([*lines, "", f"The last limit is a warm start plus {SLACK_SECONDS} s."])


def _suffer_all(replica: Replica, layout: str) -> list[str]:
    began, rows = time.monotonic(), []
    replica.start_head()
    replica.start_joiner()
    replica.await_ready()
    start = time.monotonic() - began
    for name, fault in FAULTS.items():
        if fault.layout == layout:
            outcome, limit = suffer(replica, fault), HANG_SECONDS if fault.is_hang else KILL_SECONDS
            rows.append(
                f"| {name} | {layout} | {outcome.unready:.1f} | {outcome.noticed:.1f} | {limit} "
                f"| {outcome.recovered:.1f} | {start + SLACK_SECONDS:.1f} |"
            )
    return rows
