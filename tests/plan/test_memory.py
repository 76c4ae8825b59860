import pytest

from benchmarks.planner import misses
from davit.errors import Refusal
from davit.facts.gpus import Holder, LiveGpu
from davit.plan.live import check_free_memory
from tests.plan.helpers import GIB, flags_of, model, plan_for, pool, refusal_for, sizes, suggestions

SMALL = ("qwen3-0.6b", pool("RTX-6000-Ada"), "model.maxModelLen=2048")
CAP = "memory.kvCache=331801000"
BUSY = LiveGpu(
    0,
    "GPU-0",
    "RTX 6000 Ada",
    int(47.37 * GIB),
    int(3.51 * GIB),
    (Holder(77, "trainer", 40 * GIB),),
)


def test_the_estimate_agrees_with_what_vllm_logged():
    found = [miss for miss in misses() if miss.source != "older"]
    assert len(found) > 50
    for miss in found:
        assert abs(miss.weights_share or 0) < 0.02, miss
        assert abs(miss.cache_gib or 0) < 1.5, miss
        assert abs(miss.token_share or 0) < (0.02 if miss.source == "other" else 0.001), miss


@pytest.mark.parametrize(
    ("name", "sets", "expected"),
    [
        ("mistral-small-24b", [pool(gpus=8, nodes=2), sizes(16)], 40 * 2 * 128 * 2),  # one head
        ("deepseek-v3", [pool("H200", 8), sizes(8)], 61 * (512 + 64) * 2),  # whole on every rank
        ("qwen3-next-80b", [pool("H200", 2), sizes(2)], 12 * 2 * 256 * 2),  # attention layers only
        ("llama-3.1-8b", [pool(), "vllm.args.kv-cache-dtype=fp8"], 32 * 8 * 2 * 128),
        (
            "llama-3.1-8b",
            [pool(), "vllm.args.hf-overrides.num_hidden_layers=2"],
            2 * 8 * 2 * 128 * 2,
        ),
    ],
)
def test_bytes_a_token(name, sets, expected):
    assert plan_for(name, *sets).memory.kv_bytes_per_token == expected


def test_sliding_layers_keep_only_their_window():
    long = (pool(), "model.maxModelLen=131072", "memory.kvCache=20Gi")
    assert plan_for("gemma-3-27b", *long).memory.full_length_requests == 1.11
    assert "131,072 tokens needs 62.0" in refusal_for(
        "gemma-3-27b", *long, "vllm.args.disable-hybrid-kv-cache-manager=true"
    )


def test_experts_are_split_over_tensor_and_data_ranks():
    one, two = (plan_for("qwen3-30b-a3b", pool(gpus=2), sizes(1, 1, n)).memory for n in (1, 2))
    assert one.weights_bytes - two.weights_bytes == 48 * 128 * 3 * 2048 * 768 * 2 // 2


def test_offloaded_weights_make_room():
    assert "of weights" in refusal_for("llama-3.1-8b", pool("T4"))
    plan = plan_for("llama-3.1-8b", pool("T4"), "vllm.args.cpu-offload-gb=6")
    assert plan.memory.weights_bytes / GIB == pytest.approx(14.99 - 6, abs=0.01)


def test_a_tied_embedding_is_on_the_first_and_the_last_stage():
    whole, last = (plan_for("qwen3-0.6b", pool(gpus=2), sizes(1, n, 1)).memory for n in (1, 2))
    assert 2 * last.weights_bytes - whole.weights_bytes > 151936 * 1024 * 2


def test_no_cap_passes_no_memory_flag():
    assert not [flag for flag in flags_of(plan_for(*SMALL).argv) if "memory" in flag]


def test_a_share_is_passed_as_it_is():
    flags = flags_of(plan_for(*SMALL, "memory.utilization=40%").argv)
    assert flags["gpu-memory-utilization"] == "0.4" and "kv-cache-memory-bytes" not in flags


def test_a_byte_cap_comes_with_a_share_that_covers_only_weights_and_cache():
    plan = plan_for(*SMALL, CAP)
    flags = flags_of(plan.argv)
    assert (flags["kv-cache-memory-bytes"], plan.memory.kv_cache_tokens) == ("331801000", 2880)
    assert flags["gpu-memory-utilization"] == "0.0301"


def test_a_limit_becomes_a_byte_cap():
    memory = plan_for(*SMALL, "memory.limit=8Gi").memory
    assert memory.kv_cache_capped and 8 * GIB - 2**20 < memory.budget_bytes <= 8 * GIB


@pytest.mark.parametrize("name", ["DAVIT_KV_CACHE_BYTES", "_PROFILE_OVERRIDE_VLLM_KV_CACHE_BYTES"])
def test_a_scheduler_replaces_the_memory_block(name):
    plan = plan_for(*SMALL, "memory.utilization=0.4", environ={name: "331801000"})
    assert plan.argv == plan_for(*SMALL, CAP).argv
    assert f"{name}: must be a size" in refusal_for(*SMALL, environ={name: "lots"})
    assert f"{name} gives" in refusal_for(*SMALL, environ={name: "1000"})


@pytest.mark.parametrize(("release", "longest"), [("0.35.0", 2816), ("0.19.0", 2880)])
def test_the_longest_request_under_a_cap_follows_the_release(release, longest):
    plan_for(*SMALL, CAP, f"model.maxModelLen={longest}", release=release)
    message = refusal_for(*SMALL, CAP, f"model.maxModelLen={longest + 1}", release=release)
    assert "2,880 tokens" in message and f"model.maxModelLen={longest}" in suggestions(message)


def test_with_no_length_vllm_fits_it_or_davit_does():
    new, old = (plan_for("llama-3.1-8b", pool("L4"), release=v) for v in ("0.14.0", "0.13.0"))
    assert flags_of(new.argv)["max-model-len"] == "auto"
    assert 8192 < int(flags_of(old.argv)["max-model-len"]) < old.memory.kv_cache_tokens
    assert all("fewer than the model's own" in plan.warnings[0] for plan in (new, old))
    assert "max-model-len" not in flags_of(plan_for("qwen3-8b", pool(), release="0.13.0").argv)


def test_near_the_margin_is_a_warning_and_past_it_a_refusal():
    near = ("llama-3.1-70b-fp8", pool(), "memory.utilization=0.9", "model.maxModelLen=4096")
    assert "tight" in plan_for(*near, release="0.19.0").warnings[0]
    assert "no room for a cache" in refusal_for(*near, release="0.11.1")  # logged: -1.44 GiB


def beside(name="qwen3-0.6b", key="small"):
    return f"colocated.{key}.model.name={model(name)},colocated.{key}.model.maxModelLen=2048"


def test_colocated_engines_each_get_a_byte_cap_and_a_port():
    sets = (
        beside(),
        beside(key="b"),
        "colocated.small.port=8001,colocated.b.memory.utilization=0.2",
    )
    plan = plan_for("qwen3-8b", pool("L40S"), *sets)
    assert {e.name: e.port for e in plan.engines} == {"main": 8000, "b": 8002, "small": 8001}
    assert all("kv-cache-memory-bytes" in flags_of(engine.argv) for engine in plan.engines)
    assert 0.99 < sum(e.memory.budget_bytes for e in plan.engines) / plan.memory.card_bytes <= 1


def test_colocated_caps_are_added_up():
    caps = "memory.limit=20Gi,colocated.small.memory.limit=6Gi,model.maxModelLen=4096"
    message = refusal_for("qwen3-8b", pool("L4"), beside(), caps)
    assert "main 20.00 GiB + small 6.00 GiB" in message and "22.03 GiB" in message


def test_a_colocated_model_that_cannot_be_split_alike_takes_fewer_gpus():
    plan = plan_for("qwen3-8b", pool(gpus=4), sizes(4), beside("phi-4"))
    assert [engine.gpus for engine in plan.engines] == [4, 2]


@pytest.mark.parametrize(
    ("sets", "said"),
    [
        ([pool(nodes=2), beside()], "one node"),
        ([pool(), beside(), "colocated.small.port=8000"], "8000 is also port"),
        ([pool(), beside(key="main")], "first engine's name"),
        ([pool(), beside(), "colocated.small.vllm.args.port=1"], "set colocated.small.port"),
    ],
)
def test_colocated_mistakes(sets, said):
    assert said in refusal_for("qwen3-8b", *sets)


@pytest.mark.parametrize("release", ["0.19.0", "0.35.0"])
def test_a_busy_card_takes_a_capped_engine_and_tells_an_uncapped_one_what_fits(release):
    check_free_memory(plan_for(*SMALL, CAP, release=release), [BUSY])
    for cap in ("memory.utilization=null", "memory.utilization=0.4", "memory.limit=20Gi"):
        with pytest.raises(Refusal) as caught:
            check_free_memory(plan_for(*SMALL, cap, release=release), [BUSY])
        message = str(caught.value)
        assert (
            "3.51 GiB of 47.37 GiB is free" in message and "trainer (pid 77) 40.00 GiB" in message
        )
        (option,) = suggestions(message)
        check_free_memory(plan_for(*SMALL, cap, option, release=release), [BUSY])


def test_a_card_with_a_small_neighbour_is_refused_only_where_vllm_would_refuse():
    gpu = LiveGpu(0, "GPU-0", "RTX 6000 Ada", int(47.37 * GIB), 40 * GIB)
    assert "40.00 GiB of 47.37 GiB is free" in check_free_memory(plan_for(*SMALL), [gpu])[0]
    with pytest.raises(Refusal, match=r"needs at least 42\.63 GiB"):
        check_free_memory(plan_for(*SMALL, release="0.19.0"), [gpu])


def test_only_the_gpus_in_use_are_checked():
    free = LiveGpu(1, "GPU-1", BUSY.name, BUSY.total_bytes, BUSY.total_bytes)
    plan = plan_for(*SMALL, "pools.a.gpusPerNode=2", sizes(1, 1, 1))
    assert check_free_memory(plan, [free, BUSY]) == ()
    with pytest.raises(Refusal, match="no cap fits"):
        check_free_memory(plan_for("qwen3-8b", pool("RTX-6000-Ada")), [BUSY])
