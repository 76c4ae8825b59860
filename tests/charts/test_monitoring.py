"""The alerts and the dashboard, on a real Prometheus."""

import json
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from davit.kube.ask import is_up
from tests.charts.control_plane import free_port
from tests.charts.tools import TOOLS, TWO_NODES, container, render, until

ON = {"enabled": True}
VALUES = {
    **TWO_NODES,
    "replicas": 2,
    "monitoring": {"podMonitor": ON, "rules": ON, "dashboard": ON},
}
RELEASES = ("well", "half", "ill")


class Heads(BaseHTTPRequestHandler):
    """Two heads for each release. One of `half`, and both of `ill`, have every trouble."""

    scrapes = 0

    def do_GET(self):
        Heads.scrapes += 1
        self.send_response(200)
        self.end_headers()
        for troubled, release in enumerate(RELEASES):
            for replica in range(2):
                ill = int(replica < troubled)
                labels = f'namespace="default",release="{release}",replica="{replica}",role="head"'
                for name, more, value in (
                    ("davit_phase", 'engine="main",phase="ready"', 1 - ill),
                    ("davit_restarts_total", 'engine="main",reason="died"', ill * Heads.scrapes),
                    ("davit_nodes", 'state="planned"', 2),
                    ("davit_nodes", 'state="joined"', 2 - ill),
                    ("vllm:num_requests_waiting", 'model_name="m"', ill),
                    ("vllm:num_preemptions_total", 'model_name="m"', ill * Heads.scrapes),
                ):
                    self.wfile.write(f"{name}{{{labels},{more}}} {value}\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    for release in RELEASES:
        rules = render(VALUES, release=release).one("PrometheusRule")["spec"]
        (folder / f"{release}.rules").write_text(json.dumps(rules))
    heads = ThreadingHTTPServer(("127.0.0.1", 0), Heads)
    threading.Thread(target=heads.serve_forever, daemon=True).start()
    targets = [{"targets": [f"127.0.0.1:{heads.server_port}"]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["*.rules"],
        "scrape_configs": [{"job_name": "heads", "static_configs": targets}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [TOOLS / "linters/bin/prometheus", f"--web.listen-address={address}"]

    def ask(route, **query):
        url = f"http://{address}/api/v1/{route}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url) as reply:
            return json.load(reply)["data"]

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            until(lambda: process.poll() or is_up(f"http://{address}/-/ready"))
            yield ask
        finally:
            process.kill()
            heads.shutdown()


def test_each_alert_is_raised_by_its_trouble_only(prometheus):
    def raised():
        alerts = [alert["labels"] for alert in prometheus("alerts")["alerts"]]
        return {(labels["release"], labels["alertname"]) for labels in alerts}

    (group,) = render(VALUES).one("PrometheusRule")["spec"]["groups"]
    every = {(release, rule["alert"]) for rule in group["rules"] for release in ("half", "ill")}
    assert len(every) == 12
    until(lambda: raised() == every - {("half", "DavitModelDown")})


def test_prometheus_accepts_every_query_of_the_dashboard(prometheus):
    (text,) = render(VALUES, release="half").one("ConfigMap")["data"].values()
    panels = {
        panel["title"]: [t["expr"].replace("$__rate_interval", "1m") for t in panel["targets"]]
        for panel in json.loads(text)["panels"]
    }
    for queries in panels.values():
        assert all(prometheus("query", query=q)["resultType"] == "vector" for q in queries)
    (ready,) = until(lambda: prometheus("query", query=panels["Ready replicas"][0])["result"])
    assert ready["value"][1] == "1"


def test_the_monitor_scrapes_davit_and_every_engine():
    manifest = render({**VALUES, "colocated": {"small": {"model": {"name": "a/b"}}}})
    monitor, head = manifest.one("PodMonitor")["spec"], manifest.nodes()[0]
    assert monitor["selector"]["matchLabels"].items() <= head["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in container(head)["ports"]}
    assert [ports[e["port"]] for e in monitor["podMetricsEndpoints"]] == [9400, 8000, 8001]
    for endpoint in monitor["podMetricsEndpoints"]:
        assert [r["targetLabel"] for r in endpoint["relabelings"]] == ["release", "replica", "role"]
