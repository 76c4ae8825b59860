"""Faults in the values that no layout can mend."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from davit.errors import Fault
from davit.facts import engines_of
from davit.plan.placement import STRATEGIES
from davit.plan.problem import PACK_STRATEGY, Problem
from davit.values import MAIN_ENGINE, Values

LAST_PORT = 65535
_OWNED_VARIABLES = {
    "VLLM_HOST_IP": "each node has its own: start it with --address",
    "VLLM_PORT": "it is not the API's port; set port",
    "RAY_ADDRESS": "Davit starts Ray itself; join its head with --join",
    **dict.fromkeys(
        ("VLLM_DP_SIZE", "VLLM_DP_RANK", "VLLM_DP_RANK_LOCAL", "VLLM_DP_MASTER_IP"),
        "set parallelism.data",
    ),
}


def _reserved_ports(values: Values) -> dict[int, str]:
    return {values.status_port: "statusPort", values.ray.port: "ray.port"}


def ports_of(values: Values) -> list[int]:
    """Colocated engines without a port take the free ones after `port`, in name order."""
    given = [engine.port for _, _, engine in engines_of(values)]
    taken = {*given, *_reserved_ports(values)}
    free = (port for port in itertools.count(values.port + 1) if port not in taken)
    return [port or next(free) for port in given]


def value_faults(values: Values, problem: Problem) -> Iterator[Fault]:
    if values.status_port == values.ray.port:
        yield Fault("ray.port", f"{values.ray.port} is also statusPort", "choose another port")
    owners = _reserved_ports(values)
    for (_, key, engine), port in zip(engines_of(values), ports_of(values), strict=True):
        if port in owners or port > LAST_PORT:
            trouble = f"is also {owners[port]}" if port in owners else "is not a port"
            yield Fault(f"{key}port", f"{port} {trouble}", "choose another port")
        owners[port] = f"{key}port"
        for name in sorted(_OWNED_VARIABLES.keys() & engine.vllm.env.keys()):
            fix = f"remove it: {_OWNED_VARIABLES[name]}"
            yield Fault(f"{key}vllm.env.{name}", "is Davit's to set", fix)
    for subject in problem.subjects:
        if subject.args.get("dtype") == "bfloat16" and problem.pools[0].card.name == "T4":
            message = "the T4 has no bfloat16"
            yield Fault(f"{subject.key}vllm.args.dtype", message, "write float16, or remove it")
        capped = subject.caps.kv_cache or subject.caps.limit or values.colocated
        if capped and subject.args.get("enable-extensible-kv-cache"):
            key = f"{subject.key}vllm.args.enable-extensible-kv-cache"
            yield Fault(key, "cannot be combined with a byte cap", "remove it")
    if problem.strategy not in (None, *STRATEGIES):
        message = f"must be one of {', '.join(STRATEGIES)}"
        yield Fault(f"vllm.env.{PACK_STRATEGY}", message, "remove it, and Davit chooses")
    if MAIN_ENGINE in values.colocated:
        yield Fault(f"colocated.{MAIN_ENGINE}", "is the first engine's name", "choose another")
    if values.colocated and (nodes := sum(pool.nodes for pool in problem.pools)) > 1:
        message = f"engines share the GPUs of one node, but the pools have {nodes:,} nodes"
        yield Fault("colocated", message, "describe one node, and set replicas for more copies")


def length_faults(given: Problem, cut: Problem) -> Iterator[Fault]:
    for subject, shorter in zip(given.subjects, cut.subjects, strict=True):
        if subject.length != shorter.length:
            yield Fault(
                f"{subject.key}model.maxModelLen",
                f"{subject.length:,} is more than the model's own {shorter.length:,} tokens "
                "(to stretch it, give RoPE scaling and max_position_embeddings in hf-overrides)",
            )
