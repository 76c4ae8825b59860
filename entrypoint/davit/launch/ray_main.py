"""`ray start`, with adjustments that its command line has no flag for. Runs as a child.

python -m davit.launch.ray_main [--lean] [--warm] start --node-ip-address=IP ...
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ray._private import node, services
from ray.scripts import scripts

IDLE_AGENT = Path(__file__).parent / "idle_agent.sh"
WARM_CLIENT = Path(__file__).parent / "warm" / "client.py"


def _flags(command: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in command)}


def _without_agent(flags: dict[str, str]) -> dict[str, str]:
    """The raylet insists on an agent, dies with it, and waits for it to name its ports."""
    from ray import _raylet

    if hasattr(_raylet, "persist_port"):
        for name in ("DASHBOARD_AGENT_LISTEN", "METRICS_AGENT", "METRICS_EXPORT"):
            port_name = getattr(_raylet, f"{name}_PORT_NAME")
            _raylet.persist_port(flags["--session_dir"], flags["--node_id"], port_name, -1)
    return {
        "--dashboard_agent_command": f"/bin/sh {IDLE_AGENT}",
        # vLLM's actors set a runtime_env, which prestarted workers cannot serve.
        "--num_prestart_python_workers": "0",
    }


def _through_warm_parent(flags: dict[str, str]) -> dict[str, str]:
    worker = str(Path(services.RAY_PATH, "_private", "workers", "default_worker.py"))
    command = flags["--python_worker_command"]
    return {"--python_worker_command": command.replace(worker, f"{WARM_CLIENT} {worker}")}


def main(argv: list[str]) -> None:
    lean, warm = "--lean" in argv, "--warm" in argv
    start_process = services.start_ray_process

    def start(command: list[str], *args: Any, **kwargs: Any) -> Any:
        flags = _flags(command)
        changes: dict[str, str] = {}
        if "--raylet_socket_name" in flags:
            changes |= _without_agent(flags) if lean else {}
            changes |= _through_warm_parent(flags) if warm else {}
        command = [word for word in command if word.partition("=")[0] not in changes]
        return start_process([*command, *map("=".join, changes.items())], *args, **kwargs)

    services.start_ray_process = start
    # Ray looks up its route to a public resolver even when it is told its address.
    services.get_node_ip_address = lambda *_: _flags(argv)["--node-ip-address"]
    node.Node.start_ray_client_server = lambda *_, **__: None  # a way in that vLLM never uses
    if lean:
        node.Node.start_api_server = lambda *_, **__: None
    sys.argv = ["ray", *argv[argv.index("start") :]]
    scripts.main()


if __name__ == "__main__":
    main(sys.argv[1:])
