"""Plans from short descriptions. A model's name is a key of models.yaml."""

import functools
import json
import math
import re
import shlex
import tempfile
from pathlib import Path

import pytest
import yaml

from davit.errors import Refusal
from davit.facts import gather
from davit.plan import make_plan
from davit.values import load_values

GIB = 2**30
MODELS = yaml.load(Path(__file__).with_name("models.yaml").read_text(), yaml.CSafeLoader)
_FOLDERS = tempfile.TemporaryDirectory(prefix="davit-models-")


@functools.cache
def model(name):
    return write_model(Path(_FOLDERS.name) / name, MODELS[name])


def write_model(folder, config, name="config.json"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(config))
    return str(folder)


def safetensors_bytes(tensors):
    """A file's header, from name -> (dtype, shape). The planner never reads what follows."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * {"F32": 4, "I32": 4, "BF16": 2, "F16": 2}.get(dtype, 1)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    raw = json.dumps(header).encode()
    return len(raw).to_bytes(8, "little") + raw


def pool(gpu="H100-80GB", gpus=1, nodes=1, name="a"):
    return f"pools.{name}.gpu={gpu},pools.{name}.gpusPerNode={gpus},pools.{name}.nodes={nodes}"


def sizes(tensor="auto", pipeline="auto", data="auto"):
    return f"parallelism.tensor={tensor},parallelism.pipeline={pipeline},parallelism.data={data}"


def values_for(name, *sets, text=None):
    return load_values(
        [], [f"model.name={model(name) if name in MODELS else name}", *sets], text=text
    )


def plan_of(values, release="0.35.0", environ=None, **options):
    return make_plan(values, gather(values, environ or {}, vllm_version=release, **options))


def plan_for(name, *sets, text=None, **options):
    return plan_of(values_for(name, *sets, text=text), **options)


def refusal_for(name, *sets, **options):
    with pytest.raises(Refusal) as caught:
        plan_for(name, *sets, **options)
    return str(caught.value)


def flags_of(argv):
    following = zip(argv, [*argv[1:], "--"], strict=True)
    return {
        word[2:]: True if after.startswith("--") else after
        for word, after in following
        if word.startswith("--")
    }


def layout_of(plan):
    return plan.layout.tensor, plan.layout.pipeline, plan.layout.data


def suggestions(message):
    return [shlex.split(found)[0] for found in re.findall(r"--set (\S+)", message)]
