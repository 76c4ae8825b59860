import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.charts.tools import ROOT, run

MODELS = {"/v1/models": {"data": [{"id": "m"}]}}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status = 200 if self.path in self.server.routes else 404
            if self.path.startswith("/v1") and self.headers["Authorization"] != "Bearer key":
                status = 401
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(self.server.routes.get(self.path)).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def kube(tmp_path):
    def kube(command, content, **env):
        file = tmp_path / "input.json"
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        done = run("davit", "kube", command, file, env=env, check=False)
        assert "Traceback" not in done.stdout
        return done.returncode, done.stdout

    return kube


@pytest.mark.parametrize(
    ("routes", "key", "status", "said"),
    [
        ({"/v1/completions": {"choices": [{"text": " Paris"}]}}, "key", 0, "with ' Paris'"),
        ({"/v1/embeddings": {"data": [{"embedding": [0, 1]}]}}, "key", 0, "of 2 numbers"),
        ({"/health": None}, "key", 0, "nothing was computed"),
        ({}, "rotated", 1, "answered 401"),
    ],
)
def test_the_test_asks_what_the_model_can_answer(kube, server, routes, key, status, said):
    server.routes = MODELS | routes
    urls = {"main": f"http://127.0.0.1:{server.server_port}"}
    code, output = kube("test", urls, VLLM_API_KEY=key, http_proxy="http://127.0.0.1:1")
    assert code == status
    assert said in output


def test_the_test_fails_if_nothing_answers(kube):
    code, output = kube("test", {"main": "http://127.0.0.1:1"})
    assert code == 1
    assert "did not answer" in output


def test_the_planner_lists_bad_secrets_beside_the_plans_faults(kube):
    values = {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "pools": {"a": {"gpu": "L4"}},
        "parallelism": {"tensor": 3},
        "hfToken": {"secretName": "hub"},
        "apiKey": {"secretName": "key"},
    }
    code, output = kube("plan", values, HF_TOKEN="", VLLM_API_KEY="hunter2\n")
    assert code == 2
    assert "Secret hub is not in this namespace" in output
    assert "Secret key starts or ends with a space or a line break" in output
    assert "parallelism.tensor" in output
    assert "hunter2" not in output


def test_a_rollout_outside_its_job_is_refused(kube):
    assert kube("rollout", "{")[0] == 2
    keys = ("namespace", "clusters", "spec", "urls", "needs", "wait", "timeoutSeconds")
    code, output = kube("rollout", dict.fromkeys(keys), KUBERNETES_SERVICE_HOST="")
    assert code == 2
    assert "use `helm upgrade`" in output


@pytest.mark.parametrize(("routes", "status"), [({"/readyz": None}, 0), ({}, 1)])
def test_the_images_health_check_finds_the_status_port(server, tmp_path, routes, status):
    server.routes = routes
    (tmp_path / "davit-status-port").write_text(str(server.server_port))
    command = (sys.executable, "-I", "-S", ROOT / "entrypoint/davit/kube/healthcheck.py")
    assert run(*command, env={"TMPDIR": str(tmp_path)}, check=False).returncode == status
