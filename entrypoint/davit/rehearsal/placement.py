"""Runs vLLM's own placement on the rehearsal's Ray, and records where each rank went.

    python -m davit.rehearsal.placement ANSWER.json vllm serve ...

Placement depends on the parallel flags alone, so a tiny config stands in for the model.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.v1.engine.utils import CoreEngineActorManager
from vllm.v1.executor import ray_utils

from davit.launch.vllm_parser import serve_parser

PARALLEL_FLAGS = (
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("data_parallel_size_local", "data_parallel_backend", "data_parallel_address"),
    *("distributed_executor_backend", "all2all_backend"),
)
PLACE_SECONDS = 120


def engine_config(argv: list[str], folder: Path) -> Any:
    parsed = serve_parser()[0].parse_args(argv[1:])
    heads = parsed.tensor_parallel_size
    stand_in = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_attention_heads": heads,
        "hidden_size": 64 * heads,
        "num_hidden_layers": parsed.pipeline_parallel_size,
    }
    (folder / "config.json").write_text(json.dumps(stand_in))
    flags = {name: getattr(parsed, name) for name in PARALLEL_FLAGS}
    return AsyncEngineArgs(str(folder), skip_tokenizer_init=True, **flags).create_engine_config()


def place(config: Any) -> list[Any]:
    parallel = config.parallel_config
    if parallel.data_parallel_backend != "ray":
        ray_utils.initialize_ray_cluster(parallel)
        return [parallel.placement_group]
    groups: list[Any] = CoreEngineActorManager.create_dp_placement_groups(config)[0]
    ray.get([group.ready() for group in groups], timeout=PLACE_SECONDS)
    return groups


def main(answer: str, *argv: str) -> None:
    ray.init(os.environ["RAY_ADDRESS"])
    with tempfile.TemporaryDirectory(dir=Path(answer).parent) as folder:
        config = engine_config(list(argv), Path(folder))
    tensor = config.parallel_config.tensor_parallel_size
    ranks = [
        {"data": data, "pipeline": rank // tensor, "tensor": rank % tensor, "node": bundle[2]}
        for data, group in enumerate(place(config))
        for rank, bundle in enumerate(ray_utils.get_bundles_sorted_by_node(group))
    ]
    held = [g for g in ray.util.placement_group_table().values() if g["state"] != "REMOVED"]
    Path(answer).write_text(json.dumps({"groups": len(held), "ranks": ranks}))


if __name__ == "__main__":
    main(*sys.argv[1:])
