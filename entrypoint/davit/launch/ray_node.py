"""This node's Ray daemons."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time

import psutil

from davit.errors import Failure, Fault
from davit.launch import sweeper
from davit.launch.network import with_port
from davit.launch.node import Node
from davit.launch.processes import Child

OBJECT_STORE_BYTES = 256 * 2**20
"""vLLM hardly uses it, and Ray would otherwise reserve 30% of the node's memory."""
START_SECONDS = 120


class RayNode:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._folder = node.folder / "ray"
        self._child: Child | None = None
        self._daemons: dict[str, psutil.Process] = {}
        self._began = 0.0

    def start(self, gpus: int, head: tuple[str, int] | None = None) -> None:
        """Returns at once; `is_up` says when the node has registered."""
        node = self.node
        node.python()  # its workers need the warm parent
        role = [f"--address={with_port(*head)}"] if head else self._head_flags()
        argv = [
            *(sys.executable, "-m", "davit.launch.ray_main"),
            *(["--lean"] if node.values.startup.lean_ray else []),
            *(["--warm"] if node.is_warm else []),
            *("start", *role, f"--node-ip-address={node.address.ip}"),
            # Ray's CPUs are tokens, not limits. Each data-parallel rank takes one.
            *(f"--num-gpus={gpus}", f"--num-cpus={gpus + 1}"),
            *(f"--object-store-memory={OBJECT_STORE_BYTES}", f"--temp-dir={self._folder}"),
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        ]
        self._began = time.monotonic()
        self._child = node.family.start(argv, node.env, lambda _: None)

    def _head_flags(self) -> list[str]:
        flags = ["--head", f"--port={self.node.values.ray.port}"]
        lean = self.node.values.startup.lean_ray
        return [*flags, "--include-dashboard=false", "--no-monitor"] if lean else flags

    def is_up(self) -> bool:
        """Raises Failure if Ray could not start."""
        child = self._child
        if child is None or self._daemons:
            return child is not None
        if not child.ended.is_set() and time.monotonic() - self._began < START_SECONDS:
            return False
        if child.status == 0:
            for pid, name in sweeper.members(child.pid).items():
                with contextlib.suppress(psutil.Error):
                    if name in ("raylet", "gcs_server"):
                        self._daemons[name] = psutil.Process(pid)
        if "raylet" not in self._daemons:
            fix = "open every TCP port between the nodes; `davit doctor --join HEAD` checks them"
            raise Failure(Fault("ray", f"did not start: {self._complaint(child)}", fix))
        return True

    def _complaint(self, child: Child) -> str:
        for path in self._folder.glob("session_latest/logs/[gr][ca][sy]*.err"):
            if text := path.read_text(errors="replace").strip():
                return text.splitlines()[0][-400:]
        return child.last_words(1)[-400:] or f"no answer in {START_SECONDS} s"

    def dead_daemon(self) -> str | None:
        for name, process in self._daemons.items():
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    continue
            return name
        return None

    def stop(self) -> None:
        """Kills the workers too, stopped ones included, and with them every placement group."""
        if self._child:
            self._child.end()
        self._child, self._daemons = None, {}
        shutil.rmtree(self._folder, ignore_errors=True)
