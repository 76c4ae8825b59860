"""Simulated GPUs: vLLM's own server, scheduler, placement and collectives, computing on the CPU."""

from __future__ import annotations

import os

SWITCH = "DAVIT_REHEARSAL"
GPU_COUNT = "DAVIT_REHEARSAL_GPUS"
CACHE_CEILING = "DAVIT_REHEARSAL_CACHE_BYTES"

DEFAULT_CACHE_BYTES = 512 * 2**20
"""A simulated GPU's KV cache where the values cap none: a card's worth would not fit in RAM."""


def register_platform() -> str | None:
    """vLLM calls this in every process, wherever Davit is installed. It must stay cheap."""
    if os.environ.get(SWITCH) != "1":
        return None
    return "davit.rehearsal.platform.RehearsalPlatform"
