"""Keeps a rehearsal's listeners on loopback, without root.

Ray's daemons and PyTorch's stores bind the wildcard address whatever address they are given, and
have no setting against it. A seccomp filter holds each `bind` of the rehearsal's processes, while a
thread here swaps a wildcard for the address of that process's node. It is a courtesy, no sandbox.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import queue
import socket
import struct
import threading
from collections.abc import Callable

import psutil

# For each machine: its audit number, and the numbers of the seccomp and bind system calls.
MACHINES = {"x86_64": (0xC000003E, 317, 49), "aarch64": (0xC00000B7, 277, 200)}
PR_SET_NO_NEW_PRIVS = 38
SET_MODE_FILTER, SPEC_ALLOW, NEW_LISTENER = 1, 4, 8
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1
NOTIFICATION = struct.Struct("QIIiIQ6Q")
RESPONSE = struct.Struct("QqiI")


def _install_filter() -> int:
    """On the calling thread, and whatever it starts. Returns the listener's descriptor."""
    if (machine := os.uname().machine) not in MACHINES:
        raise OSError(f"no system-call numbers for {machine}")
    architecture, seccomp, bind = MACHINES[machine]
    steps = [
        *((LOAD, 0, 0, 4), (JUMP_IF_EQUAL, 0, 3, architecture)),
        *((LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, bind)),
        *((RETURN, 0, 0, NOTIFY), (RETURN, 0, 0, ALLOW)),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    listener: int = libc.syscall(seccomp, SET_MODE_FILTER, NEW_LISTENER | SPEC_ALLOW, program)
    if listener < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return listener


class Loopback:
    def __init__(self, head: str, warn: Callable[[str], None]) -> None:
        self.head, self._warn = head, warn
        self.joiners: dict[int, str] = {}
        """The address of each joiner's process. All others belong to the head."""
        self._listener: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.Thread(target=self._answer, daemon=True).start()

    def confine(self) -> None:
        try:
            if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 5):
                raise OSError("it takes Linux 5.5")
            self._listener.put(_install_filter())
        except (OSError, ValueError) as error:
            self._warn(
                f"Warning: this kernel cannot keep Ray on loopback ({error}). The API stays "
                "there; Ray's and PyTorch's ports listen on every address."
            )

    def _answer(self) -> None:
        listener = self._listener.get()
        while True:
            notification = bytearray(NOTIFICATION.size)
            with contextlib.suppress(OSError):  # the caller was killed meanwhile
                fcntl.ioctl(listener, RECEIVE, notification)
                call, thread, *_, pointer, _, _, _, _ = NOTIFICATION.unpack(notification)
                with contextlib.suppress(OSError, OverflowError, psutil.Error):
                    self._narrow(thread, pointer)
                fcntl.ioctl(listener, SEND, RESPONSE.pack(call, 0, 0, CONTINUE))

    def _narrow(self, thread: int, pointer: int) -> None:
        with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:  # noqa: PTH123
            raw = os.pread(memory.fileno(), 24, pointer)
            family = struct.unpack_from("H", raw)[0]
            if family == socket.AF_INET and not any(raw[4:8]):
                os.pwrite(memory.fileno(), self._address_of(thread), pointer + 4)
            elif family == socket.AF_INET6 and not any(raw[8:18] + raw[20:24]):
                mapped = bytes(10) + b"\xff\xff" + self._address_of(thread)
                os.pwrite(memory.fileno(), mapped, pointer + 8)

    def _address_of(self, pid: int) -> bytes:
        while pid not in self.joiners and pid not in (os.getpid(), 0):
            pid = psutil.Process(pid).ppid()
        return socket.inet_aton(self.joiners.get(pid, self.head))
