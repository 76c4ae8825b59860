"""Real Ray nodes, and a Python of some release that the tests call into."""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.patches.support.releases import INSIDE

PATIENCE = 1800
"""Seconds. Only a test that fails waits this long."""

RAY_SETTINGS = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_register_timeout_seconds": str(PATIENCE),
}


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Process:
    """A command whose output goes to a file, and which ends with all its descendants."""

    def __init__(self, command, environ, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            command, env=environ, stdout=self._log, stderr=self._log, **options
        )

    @property
    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self, condition, what):
        def check():
            assert self.popen.poll() is None, f"ended before {what}:\n{self.output[-8000:]}"
            return condition()

        return wait_until(check, what)

    def descendants(self):
        if self.popen.poll() is not None:
            return []
        return psutil.Process(self.popen.pid).children(recursive=True)

    def close(self):
        descendants = self.descendants()
        self.popen.kill()
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
        self._log.close()


class Cluster:
    """Ray nodes with logical GPUs, each on a loopback address of its own."""

    def __init__(self, python, environ, *, subnet, nodes, gpus, cpus, lean=False):
        """`lean` starts them as `davit serve` does, without Ray's costly agents and dashboard."""
        self.ips = [f"127.0.{subnet}.{number + 1}" for number in range(nodes)]
        port = free_port()
        self.address = f"{self.ips[0]}:{port}"
        self.folder = Path(tempfile.mkdtemp(dir="/tmp"))  # Short, as sockets go into it.
        self.nodes = []
        ray = ["davit.launch.ray_main", "--lean"] if lean else ["ray.scripts.scripts"]
        head = [
            f"--port={port}",
            f"--temp-dir={self.folder}",
            "--include-dashboard=0",
            "--no-monitor",
        ]
        try:
            for ip in self.ips:
                command = [
                    *(python, "-m", *ray, "start", "--block"),
                    *([f"--address={self.address}"] if self.nodes else ["--head", *head]),
                    *(f"--node-ip-address={ip}", f"--num-gpus={gpus}", f"--num-cpus={cpus}"),
                    *("--min-worker-port=0", "--max-worker-port=0"),
                    *("--dashboard-agent-listen-port=0", "--object-store-memory=200000000"),
                ]
                self._start(command, environ | RAY_SETTINGS | {"VLLM_HOST_IP": ip})
        except BaseException:
            self.close()
            raise

    def _start(self, command, environ, tries=5):
        node = Process(command, environ)
        self.nodes.append(node)
        try:
            node.wait_until(lambda: "Ray runtime started" in node.output, "Ray's start")
        except AssertionError:
            # Ray gives a node a fixed 30 seconds, which a busy machine can miss.
            if tries == 1 or "timed out during startup" not in node.output:
                raise
            self.nodes.pop().close()
            self._start(command, environ, tries - 1)

    @property
    def driver_environ(self):
        return {"RAY_ADDRESS": self.address, "VLLM_HOST_IP": self.ips[0]}

    def close(self):
        for node in reversed(self.nodes):
            node.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class RemoteError(Exception):
    """An exception in a probe, as "Type: message". Its traceback is printed."""


class Probe:
    """Calls the functions in inside/ in one long-lived Python, which imports vLLM only once."""

    def __init__(self, python, environ):
        read, write = os.pipe()
        self._answers = os.fdopen(read)
        self.process = Process(
            [python, str(INSIDE / "probe.py"), str(write)],
            environ,
            stdin=subprocess.PIPE,
            pass_fds=[write],
        )
        os.close(write)

    def __call__(self, function, *args, **kwargs):
        self.process.popen.stdin.write(json.dumps([function, args, kwargs]).encode() + b"\n")
        self.process.popen.stdin.flush()
        answered = select.select([self._answers], [], [], PATIENCE)[0]
        line = self._answers.readline() if answered else ""
        assert line, f"no answer from {function}:\n{self.process.output[-8000:]}"
        answer = json.loads(line)
        if "error" in answer:
            print(answer["traceback"])
            raise RemoteError(answer["error"])
        return answer["result"]

    def close(self):
        self.process.close()
        self.process.popen.stdin.close()
        self._answers.close()
