"""The `docker run` command for each host."""

from __future__ import annotations

import json
import re
from typing import Any

from davit import __version__
from davit.plan import shm_bytes
from davit.plan.types import Plan
from davit.plan.words import GIB
from davit.report.document import shown_value
from davit.report.templating import shell_word
from davit.values import Values
from davit.values.kubernetes import KubernetesValues, PoolScheduling
from davit.values.secrets import hide

HOSTS_IN_FULL = 16
"""Beyond this many, the hosts of a pool share one command."""
STOP_MARGIN_SECONDS = 30
HEAD = '"${DAVIT_HEAD:?set it to the address of the head}"'


def _portable(plan: Plan, values: Values) -> tuple[dict[str, Any], list[str]]:
    """The values that a container needs, and the secret variables taken out of them."""
    data = values.model_dump(
        by_alias=True,
        exclude_unset=True,
        exclude={
            **dict.fromkeys(KubernetesValues.model_fields, True),
            "pools": {"__all__": set(PoolScheduling.model_fields)},
        },
        warnings=False,
    )
    sections = [data, *(data["colocated"][engine.name] for engine in plan.engines[1:])]
    for section, engine in zip(sections, plan.engines, strict=True):
        if section["model"]["name"] != engine.model:  # a folder, which is mounted by its full path
            section["model"] |= {"name": engine.model, "servedName": engine.served_name}
    env = data.get("vllm", {}).get("env", {})
    secrets = [name for name, value in env.items() if shown_value(name, value) != value]
    for name in secrets:
        del env[name]
    return data, secrets


def _holds_secret(plan: Plan, data: dict[str, Any], content: dict[str, Any]) -> bool:
    """Whether a secret remains where no variable of the host can stand in for it."""
    pairs = zip(plan.engines, content["engines"], strict=True)
    colocated = data.get("colocated", {}).values()
    variables = [item for c in colocated for item in c.get("vllm", {}).get("env", {}).items()]
    return any(list(engine.argv) != shown["argv"] for engine, shown in pairs) or any(
        shown_value(name, value) != value for name, value in variables
    )


def _image(values: Values) -> str:
    image = values.image
    suffix = f"@{image.digest}" if image.digest else f":{image.tag or __version__}"
    return image.repository + suffix


def _options(plan: Plan, values: Values) -> list[list[str]]:
    stop = values.shutdown.grace_seconds + values.shutdown.delay_seconds + STOP_MARGIN_SECONDS
    options = [
        ["--detach", "--name", "davit", "--restart", "unless-stopped"],
        ["--gpus", "all"],
        # Twice the need: NCCL and Ray keep buffers there too, and unused pages cost nothing.
        ["--shm-size", f"{-(-2 * shm_bytes(plan) // GIB)}g", "--stop-timeout", str(stop)],
        ["--volume", "davit-cache:/cache"],
    ]
    if plan.uses_ray:
        options.append(["--network", "host"])
    else:
        ports = [*(engine.port for engine in plan.engines), values.status_port]
        options.append([word for port in ports for word in ("--publish", f"{port}:{port}")])
    # The files of a snapshot in the Hub's cache are links to blobs two levels up.
    models = (re.sub(r"/snapshots/\w+$", "", engine.model) for engine in plan.engines)
    for folder in dict.fromkeys(model for model in models if model.startswith("/")):
        fields = [f"source={folder}", f"target={folder}"]
        if re.search('[,"]', folder):  # Docker reads the option as a line of CSV
            fields = ['"' + field.replace('"', '""') + '"' for field in fields]
        options.append(["--mount", ",".join(["type=bind", *fields, "readonly"])])
    if plan.scheduler_cap:
        options.append(["--env", f"DAVIT_KV_CACHE_BYTES={plan.scheduler_cap}"])
    return options


def commands(plan: Plan, values: Values, content: dict[str, Any]) -> dict[str, Any]:
    data, secrets = _portable(plan, values)
    withheld = _holds_secret(plan, data, content)
    passed = ["HF_TOKEN", "VLLM_API_KEY", *["RAY_AUTH_TOKEN"] * plan.uses_ray, *secrets]
    options = [
        *_options(plan, values),
        [word for name in dict.fromkeys(passed) for word in ("--env", name)],
        ["--env", "DAVIT_VALUES" if withheld else f"DAVIT_VALUES={json.dumps(data)}"],
    ]
    lines = [" ".join(map(shell_word, option)) for option in options]
    serve = f"{shell_word(hide(_image(values)))} serve"
    hosts = [{"label": "Host 0, the head", "pool": plan.pools[0].name, "lines": [*lines, serve]}]
    first = 1
    for pool in plan.pools if plan.uses_ray else ():
        indexes = range(first, first + pool.nodes - (pool is plan.pools[0]))
        first = indexes.stop
        labels = [f"Host {index}" for index in indexes[:HOSTS_IN_FULL]]
        if len(plan.nodes) > HOSTS_IN_FULL and len(indexes) > 1:
            labels = [f"Each of hosts {indexes[0]} to {indexes[-1]}"]
        join = f"{serve} --join {HEAD} --pool {shell_word(pool.name)}"
        hosts += [{"label": label, "pool": pool.name, "lines": [*lines, join]} for label in labels]
    return {"hosts": hosts, "secrets": secrets, "withheld": withheld}
