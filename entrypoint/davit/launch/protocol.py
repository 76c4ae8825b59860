"""What a joiner and its head say to each other, twice a second."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

import davit
import davit_patches
from davit.values import Values

HEARTBEAT_SECONDS = 0.5
WRONG_TOKEN = 401


class Report(BaseModel):
    process: str
    """Differs after the joiner restarts."""
    address: str
    pools: list[str]
    """Those that its GPUs fit, best first."""
    software: str
    settings: dict[str, str]
    generation: str | None = None
    """The start of Ray that it has joined."""
    prepared: bool = False
    leaving: bool = False
    trouble: str | None = None
    """Why its Ray is down, or why it is exiting."""
    gone: bool = False


class Orders(BaseModel):
    generation: str | None = None
    """The start of Ray to be part of. Each restart has a new one; None means none."""
    ray_host: str = ""
    ray_port: int = 0
    gpus: int = 0
    note: str = ""
    refusal: list[tuple[str, str, str]] = []
    ending: Literal["stopped", "failed"] | None = None


def credential(token: str) -> str:
    """Proves the token to the head without handing over the one that opens Ray."""
    return "Bearer " + hashlib.sha256(f"davit join {token}".encode()).hexdigest()


def software(env: Mapping[str, str]) -> str:
    return f"Davit {davit.__version__}, {davit_patches.fingerprint(env)}"


def settings(values: Values) -> dict[str, str]:
    """A digest of each section that all nodes must agree on."""
    data = values.model_dump(include={"model", "parallelism", "memory", "vllm"}, warnings=False)
    data["pools"] = {name: (pool.nodes, pool.gpus_per_node) for name, pool in values.pools.items()}
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for key, part in data.items()
    }
