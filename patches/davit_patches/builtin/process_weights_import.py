"""RL trainers import `process_weights_after_loading` from where vLLM 0.9.0 moved it.

Before that it is `loader._process_weights_after_loading`, with the same signature. It repacks
quantized weights after an update, so a stand-in that did nothing would give wrong answers.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from davit_patches.api import Patch, Target


def apply(loader: ModuleType) -> None:
    # `loader` is the target because it imports `utils`, and their package always imports it.
    utils = importlib.import_module("vllm.model_executor.model_loader.utils")
    vars(utils)["process_weights_after_loading"] = loader._process_weights_after_loading


PATCH = Patch(
    symptom="`ImportError: cannot import name 'process_weights_after_loading' from "
    "'vllm.model_executor.model_loader.utils'`",
    remedy="Exports vLLM's own function under that name.",
    upstream="https://github.com/volcengine/verl/issues/4202",
    retire="When no supported release is older than 0.9.0.",
    targets=[
        Target(
            "vllm.model_executor.model_loader.loader",
            apply,
            since="0.8.5",
            fixed="0.9.0",
            marks=["def _process_weights_after_loading("],
        )
    ],
)
