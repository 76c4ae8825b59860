"""Rehearsals whose ranks are on several nodes, or share a card."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import api
from testbed.programs import until
from testbed.replica import LAYOUTS, ranks, write_values
from tests.engine.helpers import davit, greedy_texts, listening, rehearsal

pytestmark = pytest.mark.engine
HEAD, SECOND = "127.0.0.2", "127.0.0.3"


def nodes_of(program):
    return {rank: address for rank, (address, _) in ranks(program.output).items()}


def test_tensor_parallel_across_nodes(tmp_path, reference):
    with rehearsal(write_values(tmp_path, LAYOUTS["TP 3"])) as program:
        assert greedy_texts() == [reference, reference]
        assert nodes_of(program) == {(0, 0, 0): HEAD, (0, 0, 1): HEAD, (0, 0, 2): SECOND}
        assert "ordinary way" not in program.output
        if "cannot keep Ray on loopback" not in program.output:
            assert listening(program) == {"127.0.0.1", HEAD, SECOND}


def test_pipeline_across_uneven_pools(tmp_path, reference):
    own = {
        "pools": {"small": {"gpu": "L4"}, "wide": {"gpu": "A10G", "gpusPerNode": 2}},
        "parallelism": {"tensor": 1, "pipeline": 3},
    }
    with rehearsal(write_values(tmp_path, own)) as program:
        assert greedy_texts() == [reference, reference]
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(greedy_texts, "abc")) == [[reference, reference]] * 3
        assert nodes_of(program) == {(0, 0, 0): HEAD, (0, 1, 0): HEAD, (0, 2, 0): SECOND}


def test_every_shortcut_can_be_switched_off(tmp_path, reference):
    own = {
        "pools": {"a": {"gpu": "L4", "nodes": 2}},
        "parallelism": {"pipeline": 2},
        "startup": dict.fromkeys(["warmParent", "leanRay", "prefetch", "compileCache"], False),
    }
    with rehearsal(
        write_values(tmp_path, own), {"DAVIT_CACHE_DIR": str(tmp_path / "c")}
    ) as program:
        assert greedy_texts() == [reference, reference]
        commands = " ".join(word for each in program.family() for word in each.cmdline())
        assert "launch/warm" not in commands
        assert "dashboard/agent.py" in commands
    assert not (tmp_path / "c").exists()


def test_colocated_engines_answer_and_fail_alone(tmp_path, reference):
    def engine(**args):
        return {
            "model": {"name": api.MODEL, "servedName": "second", "maxModelLen": 512},
            "memory": {"kvCache": 50_000_000},
            "vllm": {"args": {"dtype": "float32", **args}},
        }

    colocated = {"colocated": {"good": engine(), "lora": engine(**{"enable-lora": True})}}
    with rehearsal(write_values(tmp_path, LAYOUTS["one GPU"], colocated)) as program:
        assert "colocated.lora.model.name: the simulated GPUs cannot run this" in program.output
        assert api.get("/readyz/lora") == (503, "failed\n")
        assert greedy_texts(port=8001, model="second") == [reference, reference]

        (pid,) = [pid for _, pid in ranks("".join(_lines(program, "[good]"))).values()]
        next(each for each in program.family() if each.pid == pid).kill()
        until(lambda: api.get("/readyz/good")[0] == 503, "the fault to be noticed")
        assert greedy_texts() == [reference, reference]
        until(lambda: api.get("/readyz/good")[0] == 200, "the restart")
        engines = json.loads(api.get("/status")[1])["engines"]
        assert [engines[name]["restarts"] for name in ("main", "good", "lora")] == [0, 1, 0]


def _lines(program, prefix):
    return [line for line in program.output.splitlines(True) if line.startswith(prefix)]


@pytest.fixture
def wide_model(tmp_path):
    """Only a config: placement loads no weights."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_hidden_layers": 32,
        "vocab_size": 128256,
        "max_position_embeddings": 8192,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return f"model.name={tmp_path},pools.h.gpu=H100-80GB,pools.h.gpusPerNode=8"


def placed(sets):
    done = davit("rehearse", "--placement-only", "-o", "json", "--set", sets)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    return answer["groups"], Counter((rank["data"], rank["node"]) for rank in answer["ranks"])


def test_a_spare_node_gets_no_group(wide_model):
    groups, gpus = placed(f"{wide_model},pools.h.nodes=3,parallelism.tensor=8,parallelism.data=2")
    assert groups == 2
    assert gpus in [{(0, HEAD): 8, (1, other): 8} for other in (SECOND, "127.0.0.4")]


def test_tensor_16_makes_one_group_across_two_nodes(wide_model):
    groups, gpus = placed(f"{wide_model},pools.h.nodes=2,parallelism.tensor=16")
    assert (groups, gpus) == (1, {(0, HEAD): 8, (0, SECOND): 8})


def test_a_rehearsal_too_large_for_this_machine_offers_placement(wide_model):
    done = davit("rehearse", "--set", f"{wide_model},pools.h.nodes=64")
    assert done.returncode == 2
    assert "of RAM" in done.stderr
    assert "--placement-only" in done.stderr
