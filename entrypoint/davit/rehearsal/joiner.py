"""One joiner of a rehearsal: `davit serve --join`, on the plan that the head already made.

python -m davit.rehearsal.joiner LAUNCH.pickle INDEX full|placement
"""

from __future__ import annotations

import pickle
import sys
from pathlib import Path

from davit.errors import DavitError
from davit.launch.console import Console
from davit.launch.network import own_address
from davit.launch.node import Launch
from davit.launch.serve import Role, serve
from davit.rehearsal import machine


def main(path: str, number: str, mode: str) -> int:
    launch: Launch = pickle.loads(Path(path).read_bytes())
    plan, index = launch.plan, int(number)
    role = Role(machine.address(0, plan), machine.address(index, plan), plan.nodes[index].pool)
    site = machine.site(api_host="127.0.0.1", loads_model=mode == "full")
    try:
        serve(launch, site, role, own_address(role.address), Console(f"node {index}"))
    except DavitError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
