"""Gathers what the values do not say: the model's shape, the cards and the vLLM release."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from davit.errors import Fault, Refusal
from davit.facts.cards import Card, card_of, find_card
from davit.facts.flags import Arguments, read_arguments
from davit.facts.gpus import LiveGpu, live_gpus
from davit.facts.model import ModelFacts, describe_model
from davit.facts.release import PINNED, PINNED_RAY, Release, installed_version
from davit.facts.source import read_model
from davit.values import MAIN_ENGINE, Colocated, Values, scalars

CAP_VARIABLES = ("DAVIT_KV_CACHE_BYTES", "_PROFILE_OVERRIDE_VLLM_KV_CACHE_BYTES")
LOCAL_POOL = "local"


@dataclass(frozen=True)
class PoolFacts:
    name: str
    card: Card
    nodes: int
    gpus: int


@dataclass(frozen=True)
class EngineFacts:
    model: ModelFacts
    arguments: Arguments
    variables: Mapping[str, str]
    """The VLLM_ variables that the engine will see."""


@dataclass(frozen=True)
class Facts:
    release: Release
    pools: tuple[PoolFacts, ...]
    """The head's pool first."""
    engines: Mapping[str, EngineFacts]
    """By what precedes the engine's keys: "" or "colocated.NAME."."""
    scheduler_cap: tuple[str, int] | None = None
    """The variable that replaces the `memory` block, and its bytes."""
    head_address: str | None = None
    patches: tuple[str, ...] = ()


def engines_of(values: Values) -> Iterator[tuple[str, str, Values | Colocated]]:
    """Each engine's name, what precedes its keys, and its values."""
    yield MAIN_ENGINE, "", values
    for name, engine in sorted(values.colocated.items()):
        yield name, f"colocated.{name}.", engine


@contextmanager
def _collecting(faults: list[Fault]) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        faults += refusal.faults


def gather(
    values: Values,
    environ: Mapping[str, str],
    *,
    vllm_version: str | None = None,
    gpus: Sequence[LiveGpu] | None = None,
    head_address: str | None = None,
) -> Facts:
    """`gpus` stands for this host's GPUs, which count only where the values have no pools."""
    faults: list[Fault] = []
    variables = {**environ, **values.vllm.env}
    release, cap = Release.named(PINNED), None
    with _collecting(faults):
        release = Release.named(vllm_version or installed_version("vllm") or PINNED)
    with _collecting(faults):
        cap = _scheduler_cap({**values.vllm.env, **environ})
    pools = []
    for name, pool in values.pools.items():
        with _collecting(faults):
            card = card_of(pool, f"pools.{name}")
            pools.append(PoolFacts(name, card, pool.nodes, pool.gpus_per_node))
    if not values.pools:
        with _collecting(faults):
            pools = [_local_pool(live_gpus(variables) if gpus is None else gpus)]
    engines = {}
    # Faults in the flags wait for the planner's own, so that the user sees all at once.
    flag_faults: list[Fault] = []
    for _, key, engine in engines_of(values):
        arguments = read_arguments(engine.vllm.args, release, key)
        flag_faults += arguments.faults
        with _collecting(faults):
            seen = variables | engine.vllm.env
            files = read_model(engine.model, arguments.values, seen, key)
            model = describe_model(files, arguments.values, release, key)
            own = {name: text for name, text in seen.items() if name.startswith("VLLM_")}
            engines[key] = EngineFacts(model, arguments, own)
    if faults:
        raise Refusal(*faults, *flag_faults)
    pools.sort(key=lambda pool: (-pool.gpus, pool.name))
    return Facts(release, tuple(pools), engines, cap, head_address, _patches(release, variables))


def _local_pool(gpus: Sequence[LiveGpu]) -> PoolFacts:
    if not gpus:
        raise Refusal(
            Fault(
                "pools",
                "is empty, and this host shows no NVIDIA GPU",
                "describe the GPUs, as in --set pools.gpus.gpu=H100-80GB,pools.gpus.gpusPerNode=8; "
                "in a container, check --gpus and CUDA_VISIBLE_DEVICES",
            )
        )
    smallest = min(gpus, key=lambda gpu: gpu.total_bytes)
    card = Card(find_card(smallest.name) or smallest.name, smallest.total_bytes)
    return PoolFacts(LOCAL_POOL, card, 1, len(gpus))


def _scheduler_cap(environ: Mapping[str, str]) -> tuple[str, int] | None:
    name = next((name for name in CAP_VARIABLES if environ.get(name, "").strip()), None)
    try:
        return (name, scalars.byte_count(environ[name])) if name else None
    except ValueError as error:
        raise Refusal(Fault(name or "", *error.args)) from None


def _patches(release: Release, environ: Mapping[str, str]) -> tuple[str, ...]:
    from davit_patches import due

    return due({"vllm": release.version, "ray": installed_version("ray") or PINNED_RAY}, environ)
