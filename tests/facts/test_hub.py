"""The real Hub client against a small Hub on loopback."""

import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from davit.facts import hub
from tests.facts.test_models import SPLIT, TENSORS, TINY, WHOLE
from tests.plan.helpers import flags_of, plan_for, pool, refusal_for, safetensors_bytes

HEADER = safetensors_bytes(TENSORS)
FILES = {
    "config.json": json.dumps(TINY).encode(),
    "model.safetensors.index.json": json.dumps({"weight_map": {"x": "a.safetensors"}}).encode(),
    "a.safetensors": HEADER + bytes(5_000_000),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        found = re.match(r"/org/(\w+)/resolve/([^/]+)/([^?]+)", self.path)
        name, revision, file = found.groups() if found else ("", "", "")
        if name == "gated" and self.headers.get("Authorization") != "Bearer hf_right":
            return self.answer(401, **{"X-Error-Code": "GatedRepo"})
        if name == "mirrored":
            file = {"model.safetensors": "a.safetensors", "config.json": file}.get(file)
            if not file:
                return self.answer(403)
        if name not in ("open", "gated", "mirrored"):
            return self.answer(401, **{"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", "v2", "c" * 40):
            return self.answer(404, **{"X-Error-Code": "RevisionNotFound"})
        if file not in FILES:
            return self.answer(404, **{"X-Error-Code": "EntryNotFound"})
        body, tag = FILES[file], hashlib.sha1(FILES[file]).hexdigest()
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, body[int(wanted[1]) : int(wanted[2]) + 1], ETag=tag)
        return self.answer(200, body, ETag=tag)

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {
            "X-Repo-Commit": "c" * 40,
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.sent = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def environ(server, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}


@pytest.fixture
def silent(environ, monkeypatch):
    """A Hub that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def switch():
            monkeypatch.setattr(hub, "DEADLINE_SECONDS", 0.2)
            return environ | {"HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}"}

        yield switch


def test_exact_sizes_without_downloading_the_weights(server, environ):
    plan = plan_for("org/open", pool(), "model.revision=v2", environ=environ)
    assert plan.memory.weights_exact and plan.memory.weights_bytes == SPLIT + WHOLE
    assert flags_of(plan.argv)["revision"] == "v2"
    assert server.sent < 500_000


def test_a_mirror_that_forbids_what_it_lacks(environ):
    assert plan_for("org/mirrored", pool(), environ=environ).memory.weights_exact


def test_a_gated_model_needs_the_right_token(environ):
    assert "gated, and HF_TOKEN is not set" in refusal_for("org/gated", pool(), environ=environ)
    wrong = refusal_for("org/gated", pool(), environ=environ | {"HF_TOKEN": "hf_wrong"})
    assert "the token has no access" in wrong and "hf_wrong" not in wrong
    assert plan_for("org/gated", pool(), "vllm.env.HF_TOKEN=hf_right", environ=environ).memory


def test_a_missing_model_and_a_missing_revision(environ):
    assert "not found on the Hub" in refusal_for("org/absent", pool(), environ=environ)
    message = refusal_for("org/open", pool(), "model.revision=v9", environ=environ)
    assert "model.revision: org/open has no revision v9" in message


def test_an_unreachable_hub(silent):
    assert "cannot be reached" in refusal_for("org/open", pool(), environ=silent())


def test_the_cache_stands_in_offline_and_when_the_hub_is_down(environ, silent):
    offline = environ | {"HF_HUB_OFFLINE": "1"}
    assert "offline mode is on" in refusal_for("org/open", pool(), environ=offline)
    plan_for("org/open", pool(), environ=environ)
    assert not plan_for("org/open", pool(), environ=offline).warnings
    assert "the cached copy" in plan_for("org/open", pool(), environ=silent()).warnings[0]
