"""Simulated GPUs: vLLM's own server, scheduler, placement and collectives, computing on the CPU."""

from __future__ import annotations

import os
from collections.abc import Mapping

SWITCH = "DAVIT_REHEARSAL"
GPU_COUNT = "DAVIT_REHEARSAL_GPUS"
CACHE_CEILING = "DAVIT_REHEARSAL_CACHE_BYTES"

DEFAULT_CACHE_BYTES = 512 * 2**20
"""A simulated GPU's KV cache where the values cap none: a card's worth would not fit in RAM."""


def is_on(environ: Mapping[str, str]) -> bool:
    return environ.get(SWITCH) == "1"


def register_platform() -> str | None:
    """vLLM calls this in every process, wherever Davit is installed. It must stay cheap."""
    return "davit.rehearsal.platform.RehearsalPlatform" if is_on(os.environ) else None
