import json
from pathlib import Path

import jsonschema
import pytest

from davit.values import generate, load_values

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = jsonschema.Draft7Validator(json.loads(generate.json_schema()))
MODEL = {"model": {"name": "org/model"}}


def test_the_committed_schema_and_reference_are_current():
    hint = "run `python -m davit.values.generate`"
    assert (ROOT / generate.SCHEMA_PATH).read_text() == generate.json_schema(), hint
    assert (ROOT / generate.REFERENCE_PATH).read_text() == generate.reference(), hint


def test_every_key_is_explained():
    assert not [row for row in generate.reference().splitlines() if row.endswith("|  |")]


@pytest.mark.parametrize(
    "values",
    [
        {"memory": {"kvCache": "20 GB", "utilization": "90%"}},
        {"memory": {"limit": 2.1e10, "utilization": None}},
        {"pools": {"a": {"gpu": "l4", "nodes": "2"}, "b": None}},
        {"parallelism": {"tensor": "auto", "data": 2.0, "pipeline": "2", "expert": True}},
        {"model": {"name": "m", "maxModelLen": "32K"}},
        {"vllm": {"args": {"a": [1], "b": None}, "env": {"A": 1, "B": True}}},
    ],
)
def test_helm_lets_through_what_davit_takes(values):
    load_values([], [], text=json.dumps(MODEL | values))
    SCHEMA.validate(MODEL | values)


@pytest.mark.parametrize(
    "values",
    [
        {"paralelism": {}},
        {"pools": {"a": {"gpu": "L4", "node": 1}}},
        {"pools": {"a": {"gpu": "L4", "nodes": 0}}},
        {"pools": {"a": {"gpu": "L4", "gpusPerNode": 100_000}}},
        {"memory": {"utilization": 1.5}},
        {"memory": {"limit": "lots"}},
        {"parallelism": {"tensor": "all"}},
        {"port": 70000},
        {"model": {}},
    ],
)
def test_helm_refuses_plain_mistakes(values):
    assert not SCHEMA.is_valid(MODEL | values)
