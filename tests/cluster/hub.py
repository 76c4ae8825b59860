"""A stand-in for the Hugging Face Hub that serves one model from this machine's cache."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import try_to_load_from_cache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def snapshot():
    return Path(try_to_load_from_cache(MODEL, "config.json")).parent


class Hub(ThreadingHTTPServer):
    """It answers only to its token, as for a gated model."""

    def __init__(self, address, token):
        super().__init__((address, 0), _Handler)
        self.url, self.token = f"http://{address}:{self.server_port}", token
        self.commit = snapshot().name
        self.files = {path.name: path for path in snapshot().iterdir() if path.is_file()}
        self.downloads = []
        """The name of each file that was sent whole."""


def _tag(name):
    return hashlib.sha1(name.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        file = re.fullmatch(rf"/{MODEL}/resolve/\w+/(.+)", path)
        if self.headers["Authorization"] != f"Bearer {hub.token}":
            self._send(401, b"", {"X-Error-Code": "GatedRepo"})
        elif re.fullmatch(rf"/api/models/{MODEL}(/revision/\w+)?", path):
            siblings = [{"rfilename": name} for name in hub.files]
            self._json({"id": MODEL, "sha": hub.commit, "siblings": siblings})
        elif re.fullmatch(rf"/api/models/{MODEL}/tree/\w+/?", path):
            self._json(
                [
                    {"type": "file", "path": name, "size": file.stat().st_size, "oid": _tag(name)}
                    for name, file in hub.files.items()
                ]
            )
        elif file and file[1] in hub.files:
            self._file(file[1])
        else:
            self._send(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _json(self, data):
        self._send(200, json.dumps(data).encode(), {"Content-Type": "application/json"})

    def _file(self, name):
        body, headers = self.server.files[name].read_bytes(), {"ETag": f'"{_tag(name)}"'}
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(part[1]), min(int(part[2] or len(body)), len(body) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            self._send(206, body[first : last + 1], headers)
        else:
            self.server.downloads += [name] * (self.command == "GET")
            self._send(200, body, headers)

    def _send(self, status, body, headers):
        self.send_response(status)
        always = {"Content-Length": str(len(body)), "X-Repo-Commit": self.server.commit}
        for name, value in (always | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
