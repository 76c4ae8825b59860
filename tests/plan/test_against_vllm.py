"""The planner's beliefs, checked by vLLM's own parser, start-up check and placement."""

import contextlib
import json
import math
import subprocess
import sys
from collections import Counter
from importlib import resources
from pathlib import Path

import pytest

from davit.errors import Refusal
from davit.facts.families import KNOWN
from davit.facts.model import describe_model
from davit.facts.release import PINNED, Release
from davit.facts.safetensors import Tensor
from davit.facts.source import ModelFiles
from tests.facts.test_flags import SPELLINGS, planned
from tests.plan.cases import random_case
from tests.plan.helpers import model, plan_for
from tests.plan.test_memory import BUSY, CAP, SMALL

pytestmark = pytest.mark.engine

# Transformers has no text-only model for these, or cannot build one from its own defaults.
FAMILIES = sorted(
    family
    for family in KNOWN - {"internlm2", "kimi_k2", "ministral", "nemotron"}
    if "_vl" not in family
)
CUDA_CONTEXT = 2**29


@pytest.fixture(scope="module")
def plans():
    found = []
    for seed in range(400):
        name, sets, _ = random_case(seed)
        with contextlib.suppress(Refusal):
            found.append(plan_for(name, *sets, head_address="127.0.0.1"))
    return found


@pytest.fixture(scope="module")
def answers(plans, tmp_path_factory):
    capped = plan_for(*SMALL, CAP).argv
    share = capped.index("--gpu-memory-utilization")
    card = (BUSY.free_bytes - CUDA_CONTEXT, BUSY.total_bytes)
    questions = {
        "commands": [plan.argv for plan in (*plans, *(planned(args) for args, _ in SPELLINGS))],
        "starts": [(capped, *card), (capped[:share] + capped[share + 2 :], *card)],
        "families": FAMILIES,
    }
    path = tmp_path_factory.mktemp("probe") / "exchange.json"
    path.write_text(json.dumps(questions))
    subprocess.run([sys.executable, Path(__file__).with_name("vllm_probe.py"), path], check=True)
    return json.loads(path.read_text())


def test_the_flag_table_is_vllms(answers):
    assert resources.files("davit.facts").joinpath("flags.txt").read_text() == answers["table"]


def test_vllms_parser_accepts_generated_plans_and_reads_what_was_planned(plans, answers):
    assert len(plans) > 100 and None not in answers["parsed"]
    for plan, args in zip(plans, answers["parsed"], strict=False):
        for name in ("tensor", "pipeline", "data"):
            assert args.get(f"{name}_parallel_size", 1) == getattr(plan.layout, name)
        assert args["max_model_len"] in (-1, plan.memory.max_model_len)
        assert args.get("kv_cache_memory_bytes") == (
            plan.memory.kv_cache_bytes if plan.memory.kv_cache_capped else None
        )


def test_vllms_parser_reads_each_spelling_as_meant(plans, answers):
    read = dict(zip((args for args, _ in SPELLINGS), answers["parsed"][len(plans) :], strict=True))
    assert read["enable-prefix-caching: false"]["enable_prefix_caching"] is False
    assert read["allowed-origins: [a, b]"]["allowed_origins"] == ["a", "b"]
    assert read["middleware: [a.b, c.d]"]["middleware"] == ["a.b", "c.d"]
    assert read["response-role: --port"]["response_role"] == "--port"


def test_vllms_start_up_check_passes_on_a_busy_card_only_with_the_planned_share(answers):
    assert answers["starts"] == [True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_from_the_config_and_from_headers_equal_transformers_count(answers, family):
    config, shapes = answers["models"][family]
    config.pop("quantization_config", None)
    tensors = [Tensor(name, "BF16", tuple(s), 2 * math.prod(s)) for name, s in shapes.items()]
    counted, read = (
        describe_model(ModelFiles("", config, t), {}, Release.named(PINNED)).weights
        for t in (None, tensors)
    )
    total = sum(tensor.size for tensor in tensors)
    assert read.total == total
    assert counted.total == pytest.approx(total, rel=0.015)
    assert counted.expert_total == pytest.approx(read.expert_total, rel=0.002)


def generated(strategy):
    """The first small generated set-up that Ray places with this strategy."""
    for seed in range(1000, 10_000):
        name, sets, _ = random_case(seed)
        with contextlib.suppress(Refusal):
            plan = plan_for(name, *sets)
            small = len(plan.nodes) <= 4 and plan.layout.tensor * plan.layout.pipeline > 1
            # Where GPUs are to spare, Ray is free to put a single rank on any nodes.
            bound = strategy or not plan.layout.gpus_idle
            if plan.uses_ray and small and bound and plan.layout.pack_strategy == strategy:
                return name, sets
    raise AssertionError(strategy)


@pytest.mark.parametrize("strategy", ["strict", "fill", "span", None])
def test_real_placement_makes_the_planned_groups(strategy, tmp_path):
    name, sets = generated(strategy)
    plan = plan_for(name, *sets)
    options = [
        word for option in (f"model.name={model(name)}", *sets) for word in ("--set", option)
    ]
    command = ["davit", "rehearse", "--placement-only", "-o", "json", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    placed = json.loads(done.stdout)
    assert placed["groups"] == plan.layout.data
    expected = [(rank.data, node.index) for node in plan.nodes for rank in node.ranks]
    actual = [(rank["data"], rank["nodeIndex"]) for rank in placed["ranks"]]
    assert (0, 0) in actual

    # Among the other nodes, Ray's order is not the plan's.
    def groups(pairs):
        shares = Counter(pairs)
        by_rank = [sorted(n for (d, _), n in shares.items() if d == data) for data in range(99)]
        return sorted(by_rank), sum(node == 0 for _, node in pairs)

    assert groups(actual) == groups(expected), sets
