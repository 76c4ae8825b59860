"""Stands in for `python ARGUMENTS`, and has the warm parent fork a process to run them.

It hands over its files and variables, passes signals on, and ends as that process ends. If the
parent is away or declines, it becomes an ordinary Python. Standard library only.
"""

import json
import os
import signal
import socket
import sys

SOCKET = "DAVIT_WARM_SOCKET"
MOST_FILES = 200
PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _open_files() -> list[int]:
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    return [int(fd) for fd in listed if os.path.lexists(f"/proc/self/fd/{fd}")]


def _signal(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, number)
    except OSError:
        pass


def delegate(arguments: list[str]) -> None:
    """Returns only if no process was forked."""
    files = _open_files()
    request = {
        "arguments": arguments,
        "environ": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109
        "files": files,
        "cpus": sorted(os.sched_getaffinity(0)),
    }
    with socket.socket(socket.AF_UNIX) as parent, parent.makefile() as answers:
        try:
            parent.connect(os.environ[SOCKET])
            socket.send_fds(parent, [b"\n"], files[:MOST_FILES])
            parent.sendall(json.dumps(request).encode() + b"\n")
            pid = int(answers.readline())
        except (OSError, KeyError, ValueError):
            return
        for number in PASSED_ON:
            signal.signal(number, lambda received, _: _signal(pid, received))
        for fd in files:
            os.close(fd)  # or a pipe's reader would not see the real process close it
        try:
            status = int(answers.readline())
        except (OSError, ValueError):  # the parent is gone, and nothing else could report the end
            _signal(-pid, signal.SIGKILL)
            status = -signal.SIGKILL
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main(arguments: list[str]) -> None:
    if any("multiprocessing.resource_tracker" in word for word in arguments):
        os.setpgid(0, 0)  # it frees shared memory after its group is killed
    else:
        delegate(arguments)
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
