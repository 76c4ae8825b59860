import pytest

from davit.facts.gpus import LiveGpu
from davit.plan import shm_bytes
from davit.plan.types import Rank
from tests.plan.helpers import (
    GIB,
    MODELS,
    flags_of,
    layout_of,
    plan_for,
    pool,
    refusal_for,
    sizes,
    suggestions,
    write_model,
)

SHORT = "model.maxModelLen=8192"
STRATEGY = "VLLM_RAY_DP_PACK_STRATEGY"
EIGHT_AND_FOUR = (pool("A100-80GB", 8), pool("A100-80GB", 4, name="b"))


@pytest.mark.parametrize(
    ("name", "sets", "expected"),
    [
        ("llama-3.1-8b", [pool(gpus=8), SHORT], (1, 1, 8)),
        ("llama-3.1-70b", [pool(gpus=8), SHORT], (2, 1, 4)),
        ("llama-3.1-70b", [pool(gpus=8)], (4, 1, 2)),  # room for its own 131,072 tokens
        ("llama-3.1-70b-awq", [pool(gpus=8), SHORT], (1, 1, 8)),
        ("llama-3.1-405b", [pool(gpus=8, nodes=2), SHORT], (8, 2, 1)),
        ("llama-3.1-405b", [pool(gpus=8, nodes=5), SHORT], (8, 2, 2)),
        ("llama-3.1-405b", [pool(gpus=8, nodes=2), sizes(pipeline=1), SHORT], (16, 1, 1)),
        ("llama-3.1-405b", [pool("H200", 6, 2), SHORT], (2, 3, 2)),  # 4 would straddle nodes
        ("llama-3.1-405b", [pool(gpus=8), pool(gpus=4, nodes=2, name="b"), SHORT], (4, 3, 1)),
        ("llama-3.1-70b", [pool(nodes=3), SHORT], (1, 2, 1)),
        ("deepseek-v3", [pool(gpus=8, nodes=2), SHORT], (8, 2, 1)),
        ("qwen3-30b-a3b", [pool(gpus=7), SHORT], (1, 1, 6)),  # 7 does not divide an expert
        ("qwen3-30b-a3b", [pool(gpus=7), SHORT, "parallelism.expert=true"], (1, 1, 7)),
        ("qwen3-32b", [pool(gpus=8), pool("L4", 4, name="b"), SHORT], (1, 1, 8)),
    ],
)
def test_auto(name, sets, expected):
    assert layout_of(plan_for(name, *sets)) == expected


def test_one_node_needs_no_ray_even_if_the_pools_have_more():
    plan = plan_for("qwen3-8b", pool(gpus=8, nodes=2), sizes(2, 1, 4))
    assert not plan.uses_ray and STRATEGY not in plan.env
    assert not {"distributed-executor-backend", "data-parallel-backend"} & set(flags_of(plan.argv))
    assert "8 of 16 GPUs will be idle" in plan.warnings[0]
    assert shm_bytes(plan) == (160 + 8 * 240) * 2**20


@pytest.mark.parametrize(
    ("sets", "strategy", "local", "used"),
    [
        ([pool(gpus=8, nodes=3), sizes(8, 1, 2)], "strict", 1, [8, 8, 0]),
        ([pool(gpus=8, nodes=2), sizes(2, 1, 5)], "strict", 4, [8, 2]),
        ([*EIGHT_AND_FOUR, sizes(4, 1)], "fill", 2, [8, 4]),
        ([pool(gpus=8, nodes=4), sizes(8, 2, 2)], "span", 1, [8, 8, 8, 8]),
        (
            [
                pool(gpus=4),
                pool(gpus=2, nodes=2, name="b"),
                sizes(2, 1, 3),
                f"vllm.env.{STRATEGY}=strict",
            ],
            "strict",
            1,
            [2, 2, 2],
        ),
    ],
)
def test_data_parallel_ranks_across_nodes(sets, strategy, local, used):
    plan = plan_for("qwen3-8b", *sets, head_address="10.0.0.1")
    flags = flags_of(plan.argv)
    assert plan.env[STRATEGY] == strategy
    assert flags["data-parallel-size-local"] == str(local)
    assert flags["data-parallel-backend"] == flags["distributed-executor-backend"] == "ray"
    assert flags["data-parallel-address"] == "10.0.0.1"
    assert [len(node.ranks) for node in plan.nodes] == used


def test_one_rank_across_nodes_uses_the_ray_executor_but_not_its_data_backend():
    plan = plan_for("mistral-small-24b", pool(gpus=8, nodes=2), sizes(16))
    flags = flags_of(plan.argv)
    assert flags["distributed-executor-backend"] == "ray" and "data-parallel-backend" not in flags
    assert plan.nodes[1].ranks[0] == Rank(0, 0, 8)
    assert any("runs across nodes" in warning for warning in plan.warnings)


def test_the_head_is_in_the_pool_with_most_gpus_a_node_then_by_name():
    pools = [pool(gpus=2, name="a"), pool(gpus=4, name="z"), pool(gpus=4, name="m")]
    assert [node.pool for node in plan_for("qwen3-8b", *pools).nodes] == ["m", "z", "a"]


def test_mixed_cards_are_planned_for_the_smallest():
    plan = plan_for("qwen3-0.6b", pool(gpus=2), pool("L4", 2, name="b"))
    assert plan.memory.card_bytes == round(22.03 * GIB)
    assert any("mixed cards" in warning for warning in plan.warnings)


def test_the_largest_cluster_is_described_in_a_few_spans():
    plan = plan_for("qwen3-8b", pool(gpus=8, nodes=100_000))
    assert len(plan.spans) == 1 and plan.nodes[-1].ranks[-1] == Rank(799_999, 0, 0)
    assert flags_of(plan.argv)["api-server-count"] == "8"


def test_without_pools_this_hosts_gpus_are_used():
    gpus = [LiveGpu(i, f"GPU-{i}", "NVIDIA L4", 22 * GIB, 22 * GIB) for i in range(4)]
    plan = plan_for("llama-3.1-8b", gpus=gpus)
    assert layout_of(plan) == (2, 1, 2) and plan.pools[0].gpu == "L4"
    assert "use 8 GPUs" in refusal_for("llama-3.1-70b", gpus=gpus)
    assert "no NVIDIA GPU" in refusal_for("llama-3.1-8b", gpus=[])


@pytest.mark.parametrize(
    ("name", "sets", "release", "said"),
    [
        (
            "llama-3.1-70b",
            [pool(gpus=8), sizes(16)],
            "0.35.0",
            "needs 16 GPUs, but the pools have 8",
        ),
        ("qwen3-8b", [*EIGHT_AND_FOUR, sizes(10)], "0.35.0", "32 attention heads"),
        ("phi-4", [pool(gpus=4), sizes(4)], "0.35.0", "10 KV heads"),
        ("qwen3-0.6b", [pool(gpus=8, nodes=4), sizes(1, 29)], "0.35.0", "28 layers"),
        ("qwen3-8b", [pool(), "parallelism.expert=true"], "0.35.0", "has no experts"),
        ("qwen3-30b-a3b", [pool(gpus=8), sizes(1, 1, 5)], "0.35.0", "expert's width of 768"),
        ("qwen3-235b-fp8", [pool(gpus=8), sizes(8)], "0.19.0", "not whole FP8 blocks of 128"),
        ("qwen3-8b", [pool(gpus=6, nodes=2), sizes(4, 1, 3)], "0.35.0", "hold 2 of them, not 3"),
        ("qwen3-8b", [pool(gpus=8, nodes=3), sizes(4, 3, 2)], "0.35.0", "whole nodes"),
        ("qwen3-8b", [pool(nodes=2), sizes(data=2)], "0.22.0", "hangs"),
        ("qwen3-8b", [pool(), "model.maxModelLen=131072"], "0.35.0", "model's own 40,960"),
        ("qwen3-235b", [pool()], "0.35.0", "GiB of weights"),
        (
            "qwen3-30b-a3b",
            [
                *(pool(gpus=8, nodes=2), sizes(1, 1, 16), "parallelism.expert=true"),
                f"vllm.args.all2all-backend=deepep_low_latency,vllm.env.{STRATEGY}=fill",
            ],
            "0.35.0",
            "refuses fill with DeepEP",
        ),
        (
            "qwen3-8b",
            [pool(gpus=2), sizes(1, 2), r"vllm.env.VLLM_PP_LAYER_PARTITION=10\,10"],
            "0.35.0",
            "add up to 36 layers",
        ),
    ],
)
def test_a_refusal_names_the_cause_and_offers_what_works(name, sets, release, said):
    message = refusal_for(name, *sets, release=release)
    assert said in message and suggestions(message)
    for option in suggestions(message):
        plan_for(name, *sets, option, release=release)


def test_the_nearest_layout_comes_first_and_the_gpu_count_last():
    offered = suggestions(refusal_for("llama-3.1-70b", pool(gpus=8), sizes(16)))
    assert (offered[0], offered[-1]) == (sizes(8, 1, 1), "pools.a.nodes=2")


def test_the_vocabulary_must_divide(tmp_path):
    config = MODELS["llama-3.1-8b"] | {"num_attention_heads": 24, "num_key_value_heads": 24}
    folder = write_model(tmp_path, config | {"vocab_size": 32000})
    assert "padded to 32,000" in refusal_for(folder, pool(gpus=3), sizes(3))


def test_later_releases_slice_fp8_experts_more_finely():
    assert layout_of(plan_for("qwen3-235b-fp8", pool(gpus=8), sizes(8))) == (8, 1, 1)


def test_a_longer_context_is_allowed_where_vllm_allows_it():
    long = (pool(), "model.maxModelLen=131072")
    scaling = "{rope_type: yarn, factor: 4.0, original_max_position_embeddings: 32768}"
    stretched = f"vllm: {{args: {{hf-overrides: {{rope_scaling: {scaling}}}}}}}"
    assert plan_for("qwen3-8b", *long, text=stretched, release="0.29.0")
    assert "max_position_embeddings" in refusal_for("qwen3-8b", *long, text=stretched)
    longer = "vllm.args.hf-overrides.max_position_embeddings=131072"
    assert plan_for("qwen3-8b", *long, longer, text=stretched).memory.max_model_len == 131072
    assert plan_for("qwen3-8b", *long, "vllm.env.VLLM_ALLOW_LONG_MAX_MODEL_LEN=1")


def test_every_fault_is_listed_at_once():
    wrong = "vllm.args.tp=2,port=9400,vllm.env.VLLM_HOST_IP=10.0.0.1,vllm.args.dtype=bfloat16"
    message = refusal_for("qwen3-8b", pool("T4", 2), sizes(3), wrong)
    for said in ("vllm.args.tp", "statusPort", "VLLM_HOST_IP", "no bfloat16", "3 GPUs", "32 att"):
        assert said in message


@pytest.mark.parametrize(
    ("release", "said"), [("0.8.5.post1", "0.11.1"), ("latest", "not a release")]
)
def test_releases_that_cannot_be_launched(release, said):
    assert said in refusal_for("qwen3-8b", pool(), release=release)
