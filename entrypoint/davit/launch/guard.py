"""ASGI middleware inside vLLM's servers: the API key on every route, and draining.

The supervisor and the servers share a folder. While a server has a request, it holds a shared lock
on BUSY. LEAVING asks clients to reconnect, and CLOSED turns new requests away.
"""

from __future__ import annotations

import fcntl
import hmac
import json
import os
from collections.abc import Awaitable, Callable, MutableMapping
from pathlib import Path
from typing import Any

FOLDER = "DAVIT_GATE"
BUSY, LEAVING, CLOSED = "busy", "leaving", "closed"
OPEN_PATHS = ("/health", "/health_generate", "/metrics")

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Guard:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app
        self.key = os.environb.get(b"VLLM_API_KEY", b"")
        self.folder = Path(os.environ[FOLDER])
        self.busy = os.open(self.folder / BUSY, os.O_RDWR | os.O_CREAT)
        self.running = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "lifespan" or path in OPEN_PATHS:
            await self.app(scope, receive, send)
            return
        if not self._may_enter(scope):
            await _turn_away(scope, send, 401, "Unauthorized")
            return

        async def send_and_hint(message: Message) -> None:
            if message["type"] == "http.response.start" and (self.folder / LEAVING).exists():
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        # The lock comes before the look at CLOSED, so the supervisor cannot miss this request.
        self._count(+1)
        try:
            if (self.folder / CLOSED).exists():
                await _turn_away(scope, send_and_hint, 503, "This replica is shutting down")
            else:
                await self.app(scope, receive, send_and_hint)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self.running += change
        if self.running == max(change, 0):
            fcntl.flock(self.busy, fcntl.LOCK_SH if self.running else fcntl.LOCK_UN)

    def _may_enter(self, scope: Message) -> bool:
        headers = dict(scope["headers"])
        scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
        # A browser's preflight carries no key; the CORS layer answers it and no route runs.
        is_preflight = scope.get("method") == "OPTIONS" and (
            {b"origin", b"access-control-request-method"} <= headers.keys()
        )
        has_key = scheme.lower() == b"bearer" and hmac.compare_digest(offered, self.key)
        return not self.key or has_key or is_preflight


async def _turn_away(scope: Message, send: Send, status: int, text: str) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1008})
        return
    body = json.dumps({"error": {"message": text, "code": status}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers.append((b"www-authenticate", b"Bearer") if status == 401 else (b"retry-after", b"1"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def is_idle(folder: Path) -> bool:
    """For the supervisor: no server has a request."""
    with (folder / BUSY).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
