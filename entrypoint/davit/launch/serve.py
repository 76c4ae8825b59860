"""`davit serve`: from values to a running node."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from davit.errors import DavitError, Fault
from davit.facts import gather
from davit.facts.gpus import LiveGpu
from davit.launch import network, preflight
from davit.launch.console import Console
from davit.launch.head import Head
from davit.launch.joiner import Joiner, idle, never_joined
from davit.launch.node import Launch, Node, Site
from davit.plan import make_plan
from davit.values import Values


@dataclass(frozen=True)
class Role:
    """What tells the nodes of a replica apart."""

    join: str | None = None
    address: str | None = None
    pool: str | None = None


def locate(values: Values, role: Role, console: Console) -> network.Address:
    """A joiner takes the address on its route to the head, whose name may not resolve yet."""
    host = network.split_port(role.join)[0] if role.join else None
    deadline = time.monotonic() + values.startup.join_seconds
    while True:
        try:
            return network.own_address(role.address, host)
        except OSError as error:
            reason = error.strerror or str(error)
            if time.monotonic() > deadline:
                raise never_joined(str(host), values.startup.join_seconds, reason) from None
            console.progress("head", f"Waiting for the head at {host}: {reason}")
            time.sleep(0.5)


def settle(
    values: Values, environ: Mapping[str, str], gpus: Sequence[LiveGpu], head_address: str
) -> Launch:
    preflight.require("vllm")
    facts = gather(values, environ, gpus=gpus, head_address=head_address)
    return Launch(values, facts, make_plan(values, facts), environ)


@contextlib.contextmanager
def running(node: Node, pool: str | None) -> Iterator[list[str]]:
    """Checks the host, then runs the block inside the node. Yields the pools that it fits."""
    pools = preflight.check_host(node, pool)
    try:
        with node:
            yield [each.name for each in pools]
    except DavitError as error:
        node.console.release()
        clean = node.console.clean
        faults = (Fault(fault.key, clean(fault.message), fault.fix) for fault in error.faults)
        raise type(error)(*faults) from None


def serve(
    launch: Launch, site: Site, role: Role, address: network.Address, console: Console
) -> None:
    node = Node(launch, site, address, console, head=not role.join)
    with running(node, role.pool) as pools:
        if not role.join:
            with Head(node) as head:
                head.start()
                head.wait()
        elif launch.plan.uses_ray:
            host, port = network.split_port(role.join)
            if port in (None, launch.values.ray.port):  # HEAD:6379 is Ray's habit
                port = launch.values.status_port
            Joiner(node, host, port or 0, pools).run()
        else:
            idle(node)
