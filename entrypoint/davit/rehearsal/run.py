"""`davit rehearse`: the launch code, with every node on this machine."""

from __future__ import annotations

import json
import pickle
import secrets
import socket
import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from davit.errors import Failure, Fault, Refusal
from davit.launch import network
from davit.launch.console import Console
from davit.launch.diagnosis import diagnose
from davit.launch.engine import client_of
from davit.launch.head import Head
from davit.launch.node import Launch, Node
from davit.launch.processes import Child
from davit.launch.serve import running, settle
from davit.plan import Plan
from davit.plan.types import Engine
from davit.rehearsal import machine
from davit.rehearsal.loopback import Loopback
from davit.values import Values

QUESTION = "What is the capital of France?"
ANSWER_TOKENS, ANSWER_SECONDS = 24, 600


def _spare_port(wanted: int) -> int:
    if not network.port_fault("", "", wanted):
        return wanted
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


def _with_spare_ports(values: Values) -> Values:
    """A laptop may run Redis on Ray's port. A port that the values name is kept."""
    changes: dict[str, Any] = {}
    if "status_port" not in values.model_fields_set:
        changes["status_port"] = _spare_port(values.status_port)
    if "port" not in values.ray.model_fields_set:
        changes["ray"] = values.ray.model_copy(update={"port": _spare_port(values.ray.port)})
    return values.model_copy(update=changes)


def _prepare(values: Values, environ: Mapping[str, str], placement_only: bool) -> Launch:
    token = environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    environ = {**environ, "RAY_AUTH_TOKEN": token}
    launch = settle(_with_spare_ports(values), environ, machine.default_gpus(), "127.0.0.2")
    machine.check_release(launch.facts)
    faults = [] if placement_only else machine.model_faults(launch.facts)
    faults += machine.memory_faults(launch.plan, placement_only=placement_only)
    if faults:
        raise Refusal(*faults)
    return machine.simulated(launch)


def rehearse(
    values: Values,
    environ: Mapping[str, str],
    *,
    once: bool,
    placement_only: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    console = Console(quiet=not verbose)
    launch = _prepare(values, environ, placement_only)
    plan = launch.plan
    console.announce(plan, "simulated GPUs")
    if placement_only and not plan.uses_ray:
        console.say("The layout fits one node, where vLLM needs no Ray and places ranks in order")
        ranks = [vars(rank) | {"node": "127.0.0.1"} for rank in plan.nodes[0].ranks]
        print(_placement_report({"groups": 0, "ranks": ranks}, plan, as_json))
        return
    loopback = Loopback(machine.address(0, plan), console.say)
    site = machine.site(
        api_host="127.0.0.1", loads_model=not placement_only, confine=loopback.confine
    )
    node = Node(launch, site, network.own_address(loopback.head), console, head=True)
    with running(node, None), Head(node) as head:
        joiners = _start_joiners(node, launch, loopback)
        if placement_only:
            print(_placement_report(_place(head, joiners), plan, as_json))
            return
        head.start()
        head.wait(lambda: _check(joiners) or head.is_settled())
        if not once:
            console.say("Press Ctrl-C to stop")
            head.wait()
        answers = [_ask(node, each) for each in plan.engines if each.name not in head.errors]
        for answer in answers:
            text = f"{answer['model']}\nQ: {QUESTION}\nA: {answer['answer']}"
            print(json.dumps(answer) if as_json else text, flush=True)
        head.raise_errors()


def _start_joiners(node: Node, launch: Launch, loopback: Loopback) -> list[Child]:
    path, joiners = node.folder / "launch.pickle", []
    path.write_bytes(pickle.dumps(replace(launch, environ=dict(launch.environ))))
    mode = "full" if node.site.loads_model else "placement"
    for index in range(1, len(launch.plan.nodes) if launch.plan.uses_ray else 1):
        argv = [sys.executable, "-m", "davit.rehearsal.joiner", str(path), str(index), mode]
        joiners.append(node.family.start(argv, launch.environ, node.console.relay))
        loopback.joiners[joiners[-1].pid] = machine.address(index, launch.plan)
    return joiners


def _check(joiners: list[Child]) -> bool:
    """Nobody would restart a joiner here, so there is no point in waiting for one that ended."""
    for index, joiner in enumerate(joiners, 1):
        if joiner.ended.is_set():
            raise Failure(Fault(f"node {index}", f"{joiner.how_it_ended()}: {joiner.last_words()}"))
    return False


def _ask(node: Node, engine: Engine) -> dict[str, str]:
    client = client_of(node, engine)
    request = {"model": engine.served_name, "temperature": 0, "max_tokens": ANSWER_TOKENS}
    chat = request | {"messages": [{"role": "user", "content": QUESTION}]}
    try:
        status, body = client.ask("/v1/chat/completions", chat, timeout=ANSWER_SECONDS)
        if status == 400:  # a base model has no chat template, or the model's length is tiny
            plain = request | {"prompt": QUESTION, "max_tokens": 8}
            status, body = client.ask("/v1/completions", plain, timeout=ANSWER_SECONDS)
        if status != 200:
            raise OSError(f"status {status}: {body[:300].decode(errors='replace')}")
    except OSError as error:
        raise Failure(Fault(f"{engine.key}model", f"did not answer: {error}")) from None
    choice = json.loads(body)["choices"][0]
    text = choice["message"]["content"] if "message" in choice else choice["text"]
    return {"model": engine.served_name, "question": QUESTION, "answer": (text or "").strip()}


def _place(head: Head, joiners: list[Child]) -> dict[str, Any]:
    node, answer = head.node, head.node.folder / "placement.json"
    assert head.cluster is not None
    head.cluster.form(lambda: _check(joiners))
    node.console.say("Running vLLM's placement")
    argv = [sys.executable, "-m", "davit.rehearsal.placement", str(answer), *node.plan.argv]
    child = node.family.start(argv, node.env, node.console.relay)
    while not child.ended.is_set():
        node.pause()
    child.end()
    if not answer.exists():
        raise Failure(diagnose(child.tail, f"the placement {child.how_it_ended()}").fault)
    placed: dict[str, Any] = json.loads(answer.read_text())
    return placed


def _placement_report(placed: dict[str, Any], plan: Plan, as_json: bool) -> str:
    nodes = {machine.address(node.index, plan): node for node in reversed(list(plan.nodes))}
    for rank in placed["ranks"]:
        rank |= {"nodeIndex": nodes[rank["node"]].index, "pool": nodes[rank["node"]].pool}
    if as_json:
        return json.dumps(placed, indent=2)
    lines = [f"{placed['groups']} placement group{'' if placed['groups'] == 1 else 's'}"]
    for _, run in groupby(placed["ranks"], lambda r: (r["data"], r["pipeline"], r["node"])):
        first, *rest = run
        tensors = f"{first['tensor']}-{rest[-1]['tensor']}" if rest else first["tensor"]
        lines.append(
            f"  data {first['data']}, pipeline {first['pipeline']}, tensor {tensors}: "
            f"node {first['nodeIndex']} ({first['pool']}, {first['node']})"
        )
    return "\n".join(lines)
