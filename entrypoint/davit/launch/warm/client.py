"""Stands in for `python ARGUMENTS`, and has the warm parent fork a process to run them.

It hands over its files, variables and NUMA binding, and wait.sh then stands in for that process.
If the parent is away or declines, it becomes an ordinary Python. Standard library only.
"""

import ctypes
import json
import os
import socket
import sys

SOCKET = "DAVIT_WARM_SOCKET"
MOST_FILES = 200
MEMORY_POLICY_CALLS = {"x86_64": (239, 238), "aarch64": (236, 237)}


def _open_files() -> list[int]:
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    return [int(fd) for fd in listed if os.path.lexists(f"/proc/self/fd/{fd}")]


def memory_policy(wanted: list[int] | None = None) -> list[int] | None:
    """The NUMA policy and its mask of nodes, as vLLM sets them through numactl; or sets them."""
    getter, setter = MEMORY_POLICY_CALLS.get(os.uname().machine, (-1, -1))
    call, mode, mask = ctypes.CDLL(None).syscall, ctypes.c_int(), (ctypes.c_ulong * 16)()
    bits, none = ctypes.c_ulong(8 * ctypes.sizeof(mask)), ctypes.c_ulong(0)
    if wanted:
        mask = type(mask)(*wanted[1:])
        call(setter, wanted[0], mask, bits)
    return None if call(getter, ctypes.byref(mode), mask, bits, none, none) else [mode.value, *mask]


def delegate(arguments: list[str]) -> None:
    """Returns only if no process was forked."""
    files = _open_files()
    request = {
        "arguments": arguments,
        "environ": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109
        "files": files,
        "cpus": sorted(os.sched_getaffinity(0)),
        "memory_policy": memory_policy(),
    }
    with socket.socket(socket.AF_UNIX) as parent, parent.makefile("rb", 0) as answers:
        try:
            parent.connect(os.environ[SOCKET])
            socket.send_fds(parent, [b"\n"], files[:MOST_FILES])
            parent.sendall(json.dumps(request).encode() + b"\n")
            pid = int(answers.readline())
        except (OSError, KeyError, ValueError):
            return
        for fd in files:
            os.close(fd)  # or a pipe's reader would not see the real process close it
        os.dup2(parent.fileno(), 0)
        os.set_inheritable(0, True)
        os.execv("/bin/sh", ["sh", __file__.removesuffix("client.py") + "wait.sh", str(pid)])


def main(arguments: list[str]) -> None:
    if any("multiprocessing.resource_tracker" in word for word in arguments):
        os.setpgid(0, 0)  # it frees shared memory after its group is killed
    else:
        delegate(arguments)
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
