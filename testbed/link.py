"""A second host: a network namespace at the far end of a virtual cable."""

from __future__ import annotations

import itertools
import subprocess
from pathlib import Path

from testbed.programs import until

_numbers = itertools.count(1)


class Link:
    """The two ends have different interface names, as real hosts may."""

    def __init__(self) -> None:
        number = next(_numbers)
        self.near, self.far = f"10.77.{number}.1", f"10.77.{number}.2"
        self.device = f"near{number}"
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        theirs, ours = Path(f"/proc/{self._holder.pid}/ns/net"), Path("/proc/self/ns/net")
        until(lambda: theirs.readlink() != ours.readlink(), "a namespace")
        self.enter = ["nsenter", f"--net={theirs}"]
        """Precedes a command that is to run on the far host."""
        peer = f"peer name far0 netns {self._holder.pid}"
        _ip([], f"link add {self.device} type veth {peer}")
        _ip([], f"addr add {self.near}/24 dev {self.device}", f"link set {self.device} up")
        _ip(self.enter, f"addr add {self.far}/24 dev far0", "link set far0 up", "link set lo up")

    def cut(self) -> None:
        """Packets vanish, and neither end is told."""
        _ip([], f"neigh replace {self.far} lladdr 02:00:00:00:00:01 dev {self.device}")
        _ip(self.enter, f"neigh replace {self.near} lladdr 02:00:00:00:00:02 dev far0")

    def mend(self) -> None:
        _ip([], f"neigh del {self.far} dev {self.device}")
        _ip(self.enter, f"neigh del {self.near} dev far0")

    def close(self) -> None:
        _ip([], f"link del {self.device}")
        self._holder.kill()
        self._holder.wait()


def _ip(prefix: list[str], *commands: str) -> None:
    for command in commands:
        subprocess.run([*prefix, "ip", *command.split()], check=True)
