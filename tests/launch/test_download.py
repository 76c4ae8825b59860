"""The real Hub client against a small Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from davit.launch.diagnosis import diagnose
from davit.launch.download import HOPELESS, wanted

COMMIT = "c" * 40
INDEX = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
NEEDED = {
    "config.json": b"{}",
    "model.safetensors.index.json": json.dumps(INDEX).encode(),
    "one.safetensors": b"1" * 100_000,
    "two.safetensors": b"2" * 100_000,
}
FILES = NEEDED | dict.fromkeys(["pytorch_model.bin", "old.safetensors", "onnx/config.json"], b"x")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.partition("/resolve/main/")[2]
        siblings = [{"rfilename": n, "size": len(b) * hub.scale} for n, b in FILES.items()]
        body = (
            FILES.get(name)
            or json.dumps({"id": "o/m", "sha": COMMIT, "siblings": siblings}).encode()
        )
        status, code = hub.refusals.get(name, (200, ""))
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": len(body), "X-Error-Code": code}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            hub.sent += [name] if name and status == 200 else []
            time.sleep(0.2)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.sent, hub.refusals, hub.scale = [], {}, 1
        url = f"http://127.0.0.1:{hub.server_port}"
        env = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HOME": str(tmp_path)}
        job = json.dumps({"model": "o/m", "revision": None, "args": {}})
        argv = [sys.executable, "-m", "davit.launch.download", job]
        hub.download = lambda: subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def test_nodes_that_share_a_volume_fetch_each_needed_file_once(hub, tmp_path):
    nodes = [hub.download() for _ in range(3)]
    printed = "".join(node.communicate()[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0, 0], printed
    assert sorted(hub.sent) == sorted(NEEDED)
    assert "Downloading o/m: " in printed
    snapshot = tmp_path / "models--o--m/snapshots" / COMMIT
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == NEEDED


def test_a_second_try_fetches_only_what_is_missing_and_clears_leftovers(hub, tmp_path):
    assert hub.download().wait() == 0
    shard = tmp_path / "models--o--m/snapshots" / COMMIT / "two.safetensors"
    leftover = shard.resolve().rename(shard.resolve().with_suffix(".0a1b.incomplete"))
    os.utime(leftover, (0, 0))
    shard.unlink()
    hub.sent.clear()
    assert hub.download().wait() == 0
    assert hub.sent == ["two.safetensors"]
    assert not leftover.exists()


def test_a_gated_model_is_hopeless_and_names_the_token(hub):
    hub.refusals["one.safetensors"] = (403, "GatedRepo")
    process = hub.download()
    lines = process.communicate()[0].splitlines()
    assert process.returncode == HOPELESS
    assert "HF_TOKEN" in diagnose(lines, "").fault.fix


def test_a_disk_that_is_too_small_is_found_before_the_weights(hub):
    hub.scale = 10**13
    process = hub.download()
    fault = diagnose(process.communicate()[0].splitlines(), "").fault
    assert (process.returncode, fault.key) == (HOPELESS, "HF_HOME")
    assert "one.safetensors" not in hub.sent


@pytest.mark.parametrize(
    ("args", "weights"),
    [
        ({}, ["consolidated.safetensors"]),
        ({"load-format": "safetensors"}, ["model.safetensors"]),
        ({"load-format": "dummy"}, []),
        ({"ignore-patterns": ["consolidated*"]}, []),
    ],
)
def test_one_copy_of_a_model_that_is_published_twice(args, weights):
    names = ["params.json", "consolidated.safetensors", "model.safetensors"]
    assert wanted(names, args, dict) == ["params.json", *weights]
