"""This host's GPUs, through NVML. CUDA is never initialised, so no memory is taken."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from davit.facts.cards import card_of
from davit.values import Pool


@dataclass(frozen=True)
class Holder:
    """A process that holds memory on a GPU."""

    pid: int
    name: str
    used_bytes: int


@dataclass(frozen=True)
class LiveGpu:
    index: int
    uuid: str
    name: str
    total_bytes: int
    """As CUDA reports it: without the part that the driver reserves."""
    free_bytes: int
    holders: tuple[Holder, ...] = ()


def card_bytes(pool: Pool) -> int:
    return card_of(pool).total_bytes


def live_gpus(environ: Mapping[str, str]) -> tuple[LiveGpu, ...]:
    """The GPUs that CUDA would show, in its order; none without a driver."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return ()
    try:
        found = []
        for index in range(nvml.nvmlDeviceGetCount()):
            with contextlib.suppress(nvml.NVMLError):  # a GPU that fell off the bus is not offered
                found += _read(nvml, index)
    finally:
        nvml.nvmlShutdown()
    return _visible(found, environ.get("CUDA_VISIBLE_DEVICES"))


def _visible(gpus: list[LiveGpu], listed: str | None) -> tuple[LiveGpu, ...]:
    """As CUDA does: by index or by the start of a UUID, up to the first entry that names none."""
    first_slices = list({gpu.index: gpu for gpu in reversed(gpus)}.values())[::-1]
    if listed is None:
        return tuple(first_slices)
    chosen: list[LiveGpu] = []
    for entry in map(str.strip, listed.split(",")):
        if entry.isdecimal():
            matches = [gpu for gpu in first_slices if gpu.index == int(entry)]
        else:
            matches = [gpu for gpu in gpus if entry and gpu.uuid.startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return ()
        chosen += matches
    return tuple(chosen)


def _read(nvml: Any, index: int) -> list[LiveGpu]:
    card = nvml.nvmlDeviceGetHandleByIndex(index)
    gpus = []
    for device in _slices(nvml, card) or [card]:
        total, free = _memory(nvml, device)
        uuid, name = nvml.nvmlDeviceGetUUID(device), nvml.nvmlDeviceGetName(device)
        gpus.append(LiveGpu(index, uuid, name, total, free, _holders(nvml, device)))
    return gpus


def _slices(nvml: Any, card: Any) -> list[Any]:
    slices = []
    with contextlib.suppress(nvml.NVMLError):
        if nvml.nvmlDeviceGetMigMode(card)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with contextlib.suppress(nvml.NVMLError):
                    slices.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot))
    return slices


def _memory(nvml: Any, device: Any) -> tuple[int, int]:
    with contextlib.suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(device, version=nvml.nvmlMemory_v2)
        return memory.total - memory.reserved, memory.free
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(device)
    except nvml.NVMLError_NotSupported:  # the GPU shares the host's memory
        import psutil

        host = psutil.virtual_memory()
        return host.total, host.available
    return memory.total, memory.free


def _holders(nvml: Any, device: Any) -> tuple[Holder, ...]:
    used: dict[int, int] = {}
    for query in (
        nvml.nvmlDeviceGetComputeRunningProcesses,
        nvml.nvmlDeviceGetGraphicsRunningProcesses,
    ):
        with contextlib.suppress(nvml.NVMLError):
            used |= {process.pid: process.usedGpuMemory or 0 for process in query(device)}
    largest_first = sorted(used.items(), key=lambda item: -item[1])
    return tuple(Holder(pid, _process_name(pid), size) for pid, size in largest_first)


def _process_name(pid: int) -> str:
    """Only the name: a command line may hold a key."""
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return "a process in another container"
