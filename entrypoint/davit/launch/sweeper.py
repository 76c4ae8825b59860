"""Ends whole sessions of processes. Standard library only, and small: it also runs by itself.

    python -IS sweeper.py FOLDER

reads "+SESSION" and "-SESSION" lines. When its input closes, even because Davit was killed, it
ends the sessions still listed and removes FOLDER.
"""

import os
import signal
import sys
import time

PATIENCE_SECONDS = 30
"""A process inside a GPU driver call may take this long to die."""
TRACKER_SECONDS = 2


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def members(session: int) -> dict[int, str]:
    """The session's living processes, and their names."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        head, _, tail = _read(pid, "stat").rpartition(b")")
        fields = tail.split()
        if fields and int(fields[3]) == session and fields[0] not in (b"Z", b"X"):
            found[pid] = head.partition(b"(")[2].decode(errors="replace")
    return found


def end(session: int) -> None:
    """Python's resource trackers get a moment to free the shared memory that the others leave."""
    began = time.monotonic()
    while (left := members(session)) and time.monotonic() - began < PATIENCE_SECONDS:
        for pid in left:
            is_tracker = b"multiprocessing.resource_tracker" in _read(pid, "cmdline")
            if not is_tracker or time.monotonic() - began > TRACKER_SECONDS:
                try:  # noqa: SIM105
                    os.kill(pid, signal.SIGKILL)
                except OSError:
                    pass
        time.sleep(0.02)


def main(folder: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sessions = set()
    for line in sys.stdin:
        if line.startswith("+"):
            sessions.add(int(line))
        else:
            sessions.discard(-int(line))
    for session in sessions:
        end(session)
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
