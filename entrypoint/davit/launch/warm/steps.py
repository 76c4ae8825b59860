"""What the warm parent does ahead of time. Steps that are likelier to touch CUDA come later."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence

ENGINE = ("vllm", "vllm.v1.engine.core")
SERVER = ("vllm.entrypoints.cli.serve", f"{__name__}:build_parser:")
RAY = ("ray", "vllm.v1.executor.ray_executor_v2")
NO_RAY = ("vllm.v1.executor.multiproc_executor",)
WORKER = ("vllm.v1.worker.gpu_worker", "vllm.model_executor.model_loader")


def steps(
    *, head: bool, uses_ray: bool, architectures: Sequence[str], extra: Sequence[str]
) -> list[str]:
    models = [f"{__name__}:import_model:{name}" for name in architectures if name.isidentifier()]
    server = SERVER if head else ()
    return [*ENGINE, *(RAY if uses_ray else NO_RAY), *server, *WORKER, *extra, *models]


def build_parser(_: str) -> None:
    """vLLM reads its own source to write each flag's help, and remembers the result."""
    from davit.launch.vllm_parser import serve_parser

    serve_parser()


def import_model(architecture: str) -> None:
    """Only vLLM's and Transformers' own classes, never a model's remote code."""
    from vllm.model_executor.models.registry import ModelRegistry

    with contextlib.suppress(KeyError, AttributeError):
        module = ModelRegistry.models[architecture].module_name
        importlib.import_module(module)
        if ".transformers" in module:  # vLLM runs Transformers' implementation of this one
            getattr(importlib.import_module("transformers"), architecture)
