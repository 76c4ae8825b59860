"""The variables that Ray and vLLM get on this node."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import davit_patches
from davit.errors import Fault, Refusal
from davit.facts.release import installed_version
from davit.launch.network import Address
from davit.plan import Plan
from davit.values import Values
from davit.values.secrets import is_secret_name

TOKEN_FIX = (
    "give every node the same one, from `openssl rand -hex 32`, in RAY_AUTH_TOKEN or in the file "
    "that RAY_AUTH_TOKEN_PATH names"
)

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1", "PYTHONUNBUFFERED": "1"}
RAY_DEFAULTS = {
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # or it kills workers as they load weights
    "RAY_DEDUP_LOGS": "0",  # or one rank's error hides behind another's
    "RAY_COLOR_PREFIX": "0",
}
LEAN_RAY = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_task_events_report_interval_ms": "0",
}
CACHES = {
    "VLLM_CACHE_ROOT": "vllm",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
COMPILERS = ("vllm", "torch", "triton", "flashinfer-python", "transformers")
NODE_LOCAL = (
    *CACHES,
    *("VLLM_CONFIG_ROOT", "VLLM_HOST_IP", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH", "DAVIT_WARM_SOCKET", "PYTHONPATH"),
    "PROMETHEUS_MULTIPROC_DIR",
)


def ray_token(environ: Mapping[str, str]) -> str:
    """From where Ray itself looks, in its order."""
    if token := environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    named = environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or Path(environ.get("HOME", "/"), ".ray", "auth_token"))
    try:
        token, reason = path.read_text().strip(), "is empty"
    except (OSError, UnicodeError) as error:
        reason = f"cannot be read ({getattr(error, 'strerror', 'it is not text')})"
    if token:
        return token
    if named:
        raise Refusal(Fault("RAY_AUTH_TOKEN_PATH", f"{path} {reason}", TOKEN_FIX))
    raise Refusal(Fault("RAY_AUTH_TOKEN", "is not set, and nodes join only by token", TOKEN_FIX))


def secrets_of(env: Mapping[str, str]) -> dict[str, str]:
    ours = ("RAY_AUTH_TOKEN", "VLLM_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
    return {
        name: value
        for name, value in env.items()
        if name in ours or (is_secret_name(name) and len(value) >= 8 and value[0] not in "/~")
    }


def cache_folder(environ: Mapping[str, str], cards: tuple[str, ...]) -> Path | None:
    """Named after everything that compiled code depends on, so an upgrade starts a new one.

    None if it cannot be written.
    """
    cache_home = environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "/tmp"), ".cache")
    hub = environ.get("HF_HOME") or Path(cache_home, "huggingface")
    driver = Path("/proc/driver/nvidia/version")
    parts = [
        *map(installed_version, COMPILERS),
        sys.version,
        os.uname().machine,
        driver.read_text() if driver.exists() else None,
        sorted(set(cards)),
        davit_patches.fingerprint(environ),
    ]
    key = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
    folder = Path(environ.get("DAVIT_CACHE_DIR") or Path(hub, "davit"), f"vllm-{parts[0]}-{key}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def node_environment(
    values: Values,
    plan: Plan,
    environ: Mapping[str, str],
    address: Address,
    folder: Path,
    cache: Path | None,
) -> dict[str, str]:
    """Davit's defaults, under the process's own variables, under `vllm.env`."""
    budget = str(values.startup.timeout_seconds)
    env = QUIET | {"VLLM_ENGINE_READY_TIMEOUT_S": budget, "GLOO_SOCKET_IFNAME": address.interface}
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as NVML, which the checks read, numbers them
    if cache:
        env |= {name: str(cache / part) for name, part in CACHES.items()}
    if plan.uses_ray:
        env |= RAY_DEFAULTS | (LEAN_RAY if values.startup.lean_ray else {})
        env["NCCL_SOCKET_IFNAME"] = address.interface
        env["DAVIT_PLACEMENT_TIMEOUT_S"] = str(min(120, values.startup.timeout_seconds))
    env |= {**environ, **values.vllm.env, **plan.env, "VLLM_HOST_IP": address.ip}
    if "VLLM_PORT" not in values.vllm.env:
        env.pop("VLLM_PORT", None)  # a Service named vllm sets it; it is not the HTTP port
    env.pop("DAVIT_VALUES", None)
    env.pop("RAY_ADDRESS", None)
    if plan.uses_ray:
        env["VLLM_CONFIG_ROOT"] = str(_keep_on_this_node(env, folder))
    return davit_patches.activate(env)


def _keep_on_this_node(env: Mapping[str, str], folder: Path) -> Path:
    """vLLM copies the head's variables to every worker, through a Ray command line and log.

    That would show secrets, and replace each node's own paths and interface.
    """
    name = "ray_non_carry_over_env_vars.json"
    theirs = Path(env.get("VLLM_CONFIG_ROOT") or Path(env.get("HOME", "/"), ".config/vllm"), name)
    try:
        kept = list(json.loads(theirs.read_text()))
    except (OSError, ValueError, TypeError):
        kept = []
    (folder / name).write_text(json.dumps([*kept, *NODE_LOCAL, *secrets_of(env)]))
    return folder
