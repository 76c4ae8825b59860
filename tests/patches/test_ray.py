"""The hook in Ray's own processes, and Ray's silence. No request here is ever sent."""

import sys
from contextlib import closing

import pytest

from tests.patches.support.processes import Cluster, RemoteError, wait_until
from tests.patches.support.releases import CURRENT, Release, on

pytestmark = pytest.mark.engine

METADATA_HOSTS = {"169.254.169.254", "metadata.google.internal"}


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "requests"
    path.touch()
    return path


def hosts(log):
    return {url.split("/")[2] for url in log.read_text().split()}


@pytest.mark.parametrize("patched", [False, True], ids=["stock", "patched"])
def test_a_real_head_with_usage_stats_off(plugin, tmp_path, log, patched):
    # Every Python of the node loads this; with the hook, through the chain.
    (tmp_path / "sitecustomize.py").write_text("import no_http")
    environ = Release(CURRENT, plugin).environ(patched=patched)
    environ |= {"PYTHONPATH": f"{environ['PYTHONPATH']}:{tmp_path}", "HTTP_LOG": str(log)}
    with closing(Cluster(sys.executable, environ, subnet=73, nodes=1, gpus=0, cpus=1)) as head:
        dashboard = head.folder / "session_latest/logs/dashboard.log"
        # Ray says this after it has asked about the cloud.
        wait_until(dashboard.exists, "the log")
        wait_until(lambda: "Usage reporting is disabled" in dashboard.read_text(), "usage stats")
        assert hosts(log) & METADATA_HOSTS == (set() if patched else METADATA_HOSTS)
        if not patched:
            wait_until(lambda: "usage-stats.ray.io" in hosts(log), "the report that it is off", 300)


@on("0.8.5.post1", CURRENT)  # With Ray 2.48.0 and 2.61.0, which keep the code in different places.
class TestUsageModule:
    def test_off_means_no_request(self, stock, patched, log):
        assert patched("usage.call", "describe", "0", str(log)) == "unknown"
        patched("usage.call", "report", "0", str(log))
        assert hosts(log) == set()
        stock("usage.call", "describe", "0", str(log))
        assert hosts(log) == METADATA_HOSTS

    def test_on_is_left_alone(self, patched, log):
        patched("usage.call", "describe", "1", str(log))
        assert hosts(log) == METADATA_HOSTS
        with pytest.raises(RemoteError, match="not sent"):
            patched("usage.call", "report", "1", str(log))

    def test_the_autoscaler_may_still_ask(self, patched, log):
        patched("usage.call", "autoscale", "0", str(log))
        assert hosts(log) == METADATA_HOSTS


@on(CURRENT)
def test_workers_on_every_node_are_patched_whatever_the_driver(cluster, stock):
    stock("placing.connect", cluster.address)
    assert stock("report.in_workers") == {ip: ["ray-usage-stats-off"] for ip in cluster.ips}
