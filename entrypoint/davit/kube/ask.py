"""HTTP requests to an engine or a node within the cluster."""

from __future__ import annotations

import json
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

from davit.errors import Failure, Fault

PROMPT = "The capital of France is"
# A proxy that is set for the Hub cannot reach a Service.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def is_up(url: str) -> bool:
    try:
        with _DIRECT.open(url, timeout=5):
            return True
    except (OSError, HTTPException):
        return False


def phases(status_url: str) -> dict[str, str]:
    """Each engine's phase on a head; empty while it does not answer."""
    try:
        with _DIRECT.open(f"{status_url}/status", timeout=5) as response:
            return {name: state["phase"] for name, state in json.load(response)["engines"].items()}
    except (OSError, HTTPException, ValueError):
        return {}


def ask(url: str, api_key: str | None) -> str:
    """Has the engine compute something, and says what came back. Raises Failure."""
    models = _call(f"{url}/v1/models", api_key)
    if not models:
        raise Failure(Fault(url, "serves no model", "check that this is the release's Service"))
    model = models["data"][0]["id"]
    # vLLM has only the routes that suit its model.
    request = {"model": model, "prompt": PROMPT, "max_tokens": 8, "temperature": 0}
    if reply := _call(f"{url}/v1/completions", api_key, request):
        return f"{model} continued {PROMPT!r} with {reply['choices'][0]['text']!r}"
    if reply := _call(f"{url}/v1/embeddings", api_key, {"model": model, "input": PROMPT}):
        return f"{model} gave an embedding of {len(reply['data'][0]['embedding'])} numbers"
    _call(f"{url}/health", api_key)
    return f"{model} is healthy; it neither completes nor embeds text, so nothing was computed"


def _call(url: str, api_key: str | None, body: dict[str, Any] | None = None) -> Any:
    """The reply's JSON; None if it is empty, or there is no such route."""
    headers = {"Content-Type": "application/json"}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key.strip()}"
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    fix = "read the log of a head pod"
    try:
        with _DIRECT.open(request, timeout=120) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return None
        if error.code == HTTPStatus.UNAUTHORIZED:
            fix = "pods read apiKey's Secret as they start: change podAnnotations to restart them"
        problem = f"answered {error.code}: {error.read(500).decode(errors='replace')}"
    except (OSError, HTTPException, ValueError) as error:
        problem = f"did not answer: {error}"
    raise Failure(Fault(url, problem, fix))
