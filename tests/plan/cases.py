"""Seeded random set-ups, many of them wrong."""

import random

from tests.plan.helpers import MODELS, model, pool

CARDS = ["T4", "L4", "L40S", "A100-40GB", "H100-80GB", "H100-80GB", "H200", "B200"]
RELEASES = ["0.35.0"] * 4 + ["0.11.1", "0.14.1", "0.19.0", "0.22.0", "0.30.0"]
ARGS = [
    "max_num_seqs=64",
    "--enforce-eager=true",
    "enable-prefix-caching=false",
    "disable-log-stats=false",
    "kv-cache-dtype=fp8",
    "dtype=float32",
    "block-size=32",
    "max-num-batched-tokens=8k",
    "cpu-offload-gb=4",
    "all2all-backend=deepep_low_latency",
    "allowed-origins={a,b}",
    "cudagraph-capture-sizes={1,2,4}",
    "model-loader-extra-config.num_threads=8",
    "seed=-1",
]


def random_case(seed):
    """A model's name, its --set options and a release."""
    rng = random.Random(seed)

    def sometimes(chance, key, *choices):
        return [f"{key}={rng.choice(choices)}"] if rng.random() < chance else []

    def caps(key):
        budget = rng.choice(
            [("utilization", 0.2, 0.5, 0.9, 0.98), ("limit", "3Gi", "20Gi", "70Gi")]
        )
        return [
            *sometimes(0.25, f"{key}memory.{budget[0]}", *budget[1:]),
            *sometimes(0.2, f"{key}memory.kvCache", 1000, "300Mi", "8Gi", "100Gi"),
            *sometimes(0.5, f"{key}model.maxModelLen", 512, 2048, 8192, 32768, 131072),
        ]

    card, shared = rng.choice(CARDS), rng.random() < 0.15
    sets = [
        pool(card, rng.choice([1, 2, 3, 4, 6, 8, 8]), 1 if shared else rng.choice([1, 1, 2, 3, 8]))
    ]
    if shared:
        small = rng.choice(["qwen3-0.6b", "gemma-2-2b", "phi-4"])
        sets += [f"colocated.side.model.name={model(small)}", *caps("colocated.side.")]
    elif rng.random() < 0.3:
        other = rng.choice([card, rng.choice(CARDS)])
        sets.append(pool(other, rng.choice([1, 2, 4, 8]), rng.choice([1, 2]), name="b"))
    sets += sometimes(0.4, "parallelism.tensor", 1, 2, 2, 3, 4, 8, 10, 16)
    sets += sometimes(0.25, "parallelism.pipeline", 1, 2, 3, 4)
    sets += sometimes(0.25, "parallelism.data", 1, 2, 3, 4, 16)
    sets += sometimes(0.1, "parallelism.expert", "true")
    sets += sometimes(0.1, "vllm.env.VLLM_RAY_DP_PACK_STRATEGY", "strict", "fill", "span")
    sets += [f"vllm.args.{arg}" for arg in rng.sample(ARGS, rng.randrange(4))]
    return rng.choice(sorted(MODELS)), sets + caps(""), rng.choice(RELEASES)
