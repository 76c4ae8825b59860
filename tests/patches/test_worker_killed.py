"""Kills a real worker process of a `vllm serve` that has two data-parallel ranks on Ray."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from tests.patches.support.processes import PATIENCE, Cluster, Process, free_port, wait_until
from tests.patches.support.releases import CURRENT

pytestmark = pytest.mark.engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WATCH_SECONDS = 15
"""How long a stock server must stay healthy. vLLM's monitor looks every 5 seconds."""


def cases(*, quick=(), slow):
    """Pairs of a release and a number of API servers. Each takes over a minute."""
    params = [*quick, *(pytest.param(*case, marks=pytest.mark.releases) for case in slow)]
    return pytest.mark.parametrize(("release", "servers"), params, indirect=["release"])


class Server:
    def __init__(self, release, cluster, *, patched, servers):
        self.cluster, port = cluster, free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [
            *(release.python, "-m", "vllm.entrypoints.cli.main", "serve", MODEL),
            *("--host=127.0.0.1", f"--port={port}", f"--api-server-count={servers}"),
            *("--enforce-eager", "--max-model-len=256", "--kv-cache-memory-bytes=16777216"),
            *("--data-parallel-size=2", "--data-parallel-size-local=1"),
            "--distributed-executor-backend=ray",
            *("--data-parallel-backend=ray", f"--data-parallel-address={cluster.ips[0]}"),
        ]
        self.process = Process(command, release.environ(patched=patched) | cluster.driver_environ)

    def health(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", timeout=60, trust_env=False).status_code

    def complete(self):
        """The status of a request, or None if its connection was cut."""
        body = {"model": MODEL, "prompt": "A davit is", "max_tokens": 16, "ignore_eos": True}
        with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
            url = f"{self.url}/v1/completions"
            return httpx.post(url, json=body, timeout=PATIENCE, trust_env=False).status_code

    def workers(self):
        """The model workers on each node, by process."""
        found = []
        for process in (each for node in self.cluster.nodes for each in node.descendants()):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "RayWorker" in "".join(process.cmdline()[:1]):
                    found.append(process)
        return found


@contextlib.contextmanager
def after_a_worker_dies(request, release, **options):
    """A server that has answered and then lost a worker, and the requests sent since."""
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(8))
        if release.version == CURRENT:
            cluster = request.getfixturevalue("cluster")
        else:  # The nodes run the engines, so they must be of the same release.
            environ = release.environ(patched=True)
            cluster = Cluster(release.python, environ, subnet=72, nodes=2, gpus=1, cpus=2)
            stack.enter_context(closing(cluster))
        server = Server(release, cluster, **options)
        stack.callback(wait_until, lambda: not server.workers(), "the workers' end")
        stack.enter_context(closing(server.process))
        stack.callback(lambda: print(server.process.output[-6000:]))
        server.process.wait_until(lambda: server.health() == 200, "the server's start")
        assert server.complete() == 200
        workers = server.workers()
        assert len(workers) == 2
        # Old releases notice only when they next use the worker, so send enough to reach both.
        workers[0].kill()
        requests = [pool.submit(server.complete) for _ in range(8)]
        yield server, requests


@cases(slow=[("0.11.1", 1), (CURRENT, 1)])
def test_stock_vllm_stays_healthy(request, release, servers):
    with after_a_worker_dies(request, release, patched=False, servers=servers) as (server, sent):
        fatal = "EngineCore encountered a fatal error"
        server.process.wait_until(lambda: fatal in server.process.output, "the engine's failure")
        time.sleep(WATCH_SECONDS)
        assert server.health() == 200
        assert not all(each.done() for each in sent)


@cases(quick=[(CURRENT, 1)], slow=[("0.11.1", 1), (CURRENT, 2)])
def test_patched_vllm_goes_down(request, release, servers):
    with after_a_worker_dies(request, release, patched=True, servers=servers) as (server, sent):
        killed = time.monotonic()
        server.process.popen.wait(PATIENCE)
        print(f"exit status {server.process.popen.returncode}, {time.monotonic() - killed:.1f} s")
        assert "A data-parallel engine failed; shutting down" in server.process.output
        assert server.health() is None
        assert {each.result() for each in sent} != {200}
        wait_until(lambda: not server.workers(), "the other rank's worker to end")
