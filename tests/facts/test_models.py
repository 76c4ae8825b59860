import json
import random

import pytest

from davit.errors import Refusal
from tests.plan.helpers import (
    GIB,
    MODELS,
    flags_of,
    layout_of,
    plan_for,
    pool,
    refusal_for,
    safetensors_bytes,
    sizes,
    write_model,
)

TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "vocab_size": 128,
}
TENSORS = {
    "model.embed_tokens.weight": ("F32", [128, 64]),
    "lm_head.weight": ("BF16", [128, 64]),
    "model.layers.0.self_attn.k_proj.weight": ("BF16", [16, 64]),
    "model.layers.0.mlp.up_proj.qweight": ("I32", [8, 256]),
    "model.layers.0.mlp.up_proj.scales": ("F32", [256]),
    "model.layers.0.input_layernorm.weight": ("BF16", [64]),
    "model.layers.0.self_attn.rotary_emb.inv_freq": ("F32", [8]),
    "model.layers.1.mlp.experts.0.up_proj.weight": ("BF16", [999, 64]),  # a draft layer
}
SPLIT, WHOLE = 2 * 128 * 64 * 2 + 8 * 256 * 4 + 256 * 4, 16 * 64 * 2 + 64 * 2


def with_tensors(folder, config, tensors=TENSORS, name="model.safetensors"):
    (folder / name).write_bytes(safetensors_bytes(tensors))
    return write_model(folder, config)


def test_sizes_come_from_the_headers_as_vllm_would_load_them(tmp_path):
    folder = with_tensors(tmp_path, TINY)
    one, two = (plan_for(folder, pool(gpus=2), sizes(n)).memory for n in (1, 2))
    assert one.weights_exact
    assert (one.weights_bytes, two.weights_bytes) == (SPLIT + WHOLE, SPLIT // 2 + WHOLE)


def test_every_expert_in_a_header_counts(tmp_path):
    experts = {f"model.layers.0.mlp.experts.{n}.w1.weight": ("BF16", [8, 64]) for n in range(4)}
    folder = with_tensors(
        tmp_path, TINY | {"model_type": "mixtral", "num_local_experts": 4}, TENSORS | experts
    )
    one, two = (plan_for(folder, pool(gpus=2), sizes(1, 1, n)).memory for n in (1, 2))
    assert (one.weights_bytes, two.weights_bytes) == (SPLIT + WHOLE + 4096, SPLIT + WHOLE + 2048)


def test_a_tied_head_and_mistrals_second_copy_count_once(tmp_path):
    with_tensors(tmp_path, TINY, name="consolidated.safetensors")
    folder = with_tensors(tmp_path, TINY | {"tie_word_embeddings": True})
    assert plan_for(folder, pool()).memory.weights_bytes == SPLIT + WHOLE - 128 * 64 * 2


def test_an_index_names_the_files_and_a_missing_one_falls_back_to_the_config(tmp_path):
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    plan = plan_for(with_tensors(tmp_path, TINY, name="a.safetensors"), pool())
    assert not plan.memory.weights_exact and "1 of 2 files are missing" in plan.warnings[0]
    with_tensors(tmp_path, TINY, {}, "b.safetensors")
    with_tensors(tmp_path, TINY, name="stray.safetensors")
    assert plan_for(str(tmp_path), pool()).memory.weights_bytes == SPLIT + WHOLE


@pytest.mark.parametrize("content", [b"version https://git-lfs", b"", b"\2\0\0\0\0\0\0\0[]"])
def test_a_file_that_is_no_checkpoint_is_a_warning(tmp_path, content):
    (tmp_path / "model.safetensors").write_bytes(content)
    assert "from the config alone" in plan_for(write_model(tmp_path, TINY), pool()).warnings[0]


def test_mistrals_params_json(tmp_path):
    params = {"dim": 4096, "n_layers": 32, "head_dim": 128, "hidden_dim": 14336, "n_heads": 32}
    params |= {"n_kv_heads": 8, "vocab_size": 32000, "moe": {"num_experts": 8}}
    memory = plan_for(write_model(tmp_path, params, "params.json"), pool("H200")).memory
    assert memory.reliable and memory.kv_bytes_per_token == 131072
    assert memory.weights_bytes == pytest.approx(46.7e9 * 2, rel=0.002)  # Mixtral 8x7B


def test_modules_that_a_checkpoint_spares_stay_large(tmp_path):
    def weights(*ignore):
        groups = {"g": {"weights": {"num_bits": 8, "type": "int"}}}
        section = {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}
        config = MODELS["llama-3.1-8b"] | {"quantization_config": section}
        return plan_for(write_model(tmp_path, config), pool()).memory.weights_bytes

    mlp = 32 * 3 * 4096 * 14336
    assert weights(r"re:.*mlp\.(gate|up|down)_proj.*") - weights() == mlp
    assert weights("model.language_model.layers.0.mlp*") - weights() == mlp // 32


def test_nvidias_quantization_file(tmp_path):
    section = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}
    write_model(tmp_path, section, "hf_quant_config.json")
    memory = plan_for(write_model(tmp_path, MODELS["llama-3.1-8b"]), pool()).memory
    assert memory.kv_bytes_per_token == 65536 and 5.5 < memory.weights_bytes / GIB < 5.7


def test_an_unknown_architecture_is_warned_of_and_its_code_never_runs(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = MODELS["llama-3.1-405b"] | {
        "model_type": "new",
        "auto_map": {"AutoConfig": "custom.C"},
    }
    plan = plan_for(write_model(tmp_path, config), pool(), "vllm.args.trust-remote-code=true")
    assert not plan.memory.reliable and "unknown" in plan.warnings[0]
    assert not (tmp_path / "ran").exists()


def test_an_unknown_architecture_is_refused_on_the_size_of_its_files(tmp_path):
    folder = with_tensors(tmp_path, {"model_type": "new"}, {"w": ("BF16", [100, GIB])})
    assert "200.00 GiB of weights" in refusal_for(folder, pool())
    assert layout_of(plan_for(folder, pool("H200", 8))) == (4, 1, 2)


@pytest.mark.parametrize("name", ["s3://bucket/model", "org/model-GGUF:Q4_K_M"])
def test_a_model_that_cannot_be_read_gets_a_whole_node_and_its_limit_as_a_share(name):
    plan = plan_for(name, pool("L4", 4), "memory.limit=11Gi")
    assert plan.memory is None and layout_of(plan) == (4, 1, 1)
    assert flags_of(plan.argv)["gpu-memory-utilization"] == "0.4993"


def test_a_relative_folder_is_served_under_the_name_given(tmp_path, monkeypatch):
    write_model(tmp_path / "m", TINY)
    monkeypatch.chdir(tmp_path)
    argv = plan_for("./m", pool()).argv
    assert argv[2] == str(tmp_path / "m") and flags_of(argv)["served-model-name"] == "./m"


def test_folders_that_hold_no_model(tmp_path):
    assert "there is no folder" in refusal_for(str(tmp_path / "absent"), pool())
    assert "has no config.json" in refusal_for(str(tmp_path), pool())
    (tmp_path / "config.json").write_text('{\n"a": }')
    assert "line 2" in refusal_for(str(tmp_path), pool())
    assert "is a file" in refusal_for(str(tmp_path / "config.json"), pool())


def test_a_config_with_nonsense_in_it_never_crashes_the_planner(tmp_path):
    rng, planned = random.Random(0), 0
    nonsense = [
        None,
        0,
        -1,
        1,
        3,
        0.5,
        10**11,
        10**400,
        float("nan"),
        "x",
        True,
        [],
        [None],
        {"a": {}},
    ]
    for _ in range(200):
        config = json.loads(json.dumps(MODELS[rng.choice(sorted(MODELS))]))
        for _ in range(3):
            section = rng.choice(
                [config, *(v for v in config.values() if isinstance(v, dict) and v)]
            )
            section[rng.choice(sorted(section))] = json.loads(json.dumps(rng.choice(nonsense)))
        try:
            planned += bool(plan_for(write_model(tmp_path, config), pool("H200", 8)))
        except Refusal as refusal:
            assert refusal.faults[0].key
    assert planned > 100
