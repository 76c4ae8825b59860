"""The launcher on older official wheels, whose GPU is a worker that repeats one token."""

import json

import psutil
import pytest

from testbed import api
from testbed.programs import Census, Program, until
from testbed.replica import LAYOUTS, write_values
from tests.patches.support.releases import ROOT, Release, write_plugin

pytestmark = [pytest.mark.engine, pytest.mark.releases]

SERVE = """
import os, pathlib, sys
from davit.launch import serve
from davit.launch.console import Console
from davit.launch.node import Site
from davit.values import load_values

values, console = load_values([pathlib.Path(sys.argv[1])], []), Console()
role = serve.Role(sys.argv[2] or None, sys.argv[3])
address = serve.locate(values, role, console)
serve.serve(serve.settle(values, os.environ, [], address.ip), Site(None), role, address, console)
"""


@pytest.mark.parametrize("version", ["0.11.1", "0.22.1"])
def test_serves_across_two_nodes_and_recovers(tmp_path, version):
    release, census = Release(version, write_plugin(tmp_path)), Census()
    env = release.environ(patched=False)
    env["PYTHONPATH"] += f":{ROOT}/entrypoint:{ROOT}/patches"
    argv = [release.python, "-c", SERVE, str(write_values(tmp_path, LAYOUTS["DP 2"]))]
    head = Program([*argv, "", "127.0.0.2"], env, tmp_path / "head.log")
    joiner = Program([*argv, "127.0.0.2", "127.0.0.3"], env, tmp_path / "joiner.log")

    def is_ready_after(restarts):
        head.check()
        joiner.check()
        engine = json.loads(api.get("/status", host="127.0.0.2")[1])["engines"]["main"]
        return engine["ready"] and engine["restarts"] == restarts

    try:
        head.expect("Ready: ")
        assert api.complete(2)
        worker = joiner.named("ray::RayWorker")
        worker.kill()
        until(lambda: is_ready_after(1), "the restart")
        assert api.complete(2)
        assert not psutil.pid_exists(worker.pid)
    finally:
        statuses = [head.stop(), joiner.stop()]
    assert statuses == [0, 0]
    assert census.newcomers() == []
