"""The values that say what to run and on which GPUs."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from davit.values import scalars
from davit.values.base import (
    Anything,
    Bool,
    Bytes,
    Count,
    DropNulls,
    Port,
    Section,
    Share,
    Text,
    written_as,
)
from davit.values.kubernetes import KubernetesValues, PoolScheduling
from davit.values.runtime import RuntimeValues

MAIN_ENGINE = "main"
MAX_NODES = 100_000
MAX_GPUS_PER_NODE = 256


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "auto"


def _size(value: object) -> int | Literal["auto"]:
    if _is_auto(value):
        return "auto"
    size = scalars.whole_number(value, "auto or a whole number")
    if size < 1:
        raise ValueError(f"must be auto or at least 1, not {size}")
    return size


def _length(value: object) -> int | None:
    """vLLM's own spellings: auto or -1, 32k for 32,000 and 32K for 32,768."""
    if _is_auto(value) or value in (-1, "-1"):
        return None
    if isinstance(value, str) and (short := re.fullmatch(r"(\d{1,9}) ?([kKmM])", value.strip())):
        return int(short[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[short[2]]
    return scalars.whole_number(value, "a number of tokens")


def _word(text: str) -> str:
    """Text that goes on a command line by itself."""
    text = text.strip()
    if not text or text.startswith("-") or re.search(r"[\0-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("must be one line of text that is not empty and does not start with -")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,62}", text, re.A):
        raise ValueError("is not a name", "use up to 63 letters, digits, dots and hyphens")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.A):
        raise ValueError("is not a variable's name", "use letters, digits and underscores")
    return text


def _argument(value: Any) -> Any:
    """JSON's own types, with whole numbers whole however Helm printed them."""
    if isinstance(value, dict):
        return {scalars.text(key): _argument(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_argument(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    return scalars.text(value) if isinstance(value, str) else value


Size = Annotated[
    int | Literal["auto"],
    PlainValidator(_size),
    written_as("integer or auto", r"^ *([aA][uU][tT][oO]|[1-9][0-9]*) *$", "integer", minimum=1),
]
Length = Annotated[
    Annotated[int, Field(ge=1)] | None,
    BeforeValidator(_length),
    written_as("integer", r"^ *([aA]uto|-1|[1-9][0-9_]* ?[kKmM]?) *$", "integer", minimum=-1),
]
Word = Annotated[Text, AfterValidator(_word)]
Name = Annotated[str, AfterValidator(_name)]


class Model(Section):
    name: Word = Field(description="Hub id, such as `Qwen/Qwen3-8B`, or a folder.")
    revision: Word | None = Field(default=None, description="Branch, tag or commit on the Hub.")
    served_name: Word | None = Field(
        default=None, description="The name that clients ask for. Default: `model.name`."
    )
    max_model_len: Length = Field(
        default=None,
        description="Longest request, in tokens. Default: the model's own, or what the cache "
        "holds if that is less.",
    )


class Pool(PoolScheduling):
    gpu: Word | None = Field(
        default=None,
        description="The card, such as `H100-80GB`; also as `nvidia-smi` or the node label "
        "spells it, in any case.",
    )
    gpu_memory: Bytes | None = Field(
        default=None, description="Memory of a card outside the catalogue, or of a MIG slice."
    )
    nodes: Annotated[Count, Field(le=MAX_NODES)] = Field(default=1, description="Number of nodes.")
    gpus_per_node: Annotated[Count, Field(le=MAX_GPUS_PER_NODE)] = Field(
        default=1, description="GPUs on each node."
    )

    @model_validator(mode="after")
    def _has_a_card(self) -> Pool:
        if self.gpu is None and self.gpu_memory is None:
            raise ValueError("names no card", "set gpu, such as H100-80GB, or gpuMemory")
        return self


class Parallelism(Section):
    tensor: Size = Field(
        default="auto",
        description="GPUs that share each layer. `auto`: the fewest that fit within a node; "
        "failing that, a whole node.",
    )
    pipeline: Size = Field(
        default="auto", description="Stages that share the layers. `auto`: the fewest that fit."
    )
    data: Size = Field(
        default="auto", description="Copies behind one port. `auto`: as many as the pools hold."
    )
    expert: Bool = Field(
        default=False, description="Give each GPU whole experts, not a slice of every expert."
    )


class MemoryCaps(Section):
    utilization: Share | None = Field(default=None, description="Share of each card, such as 0.9.")
    limit: Bytes | None = Field(
        default=None,
        description="All that this engine may use on each GPU. Not with `utilization`.",
    )
    kv_cache: Bytes | None = Field(
        default=None, description="Exact size of the KV cache on each GPU."
    )

    @model_validator(mode="after")
    def _one_budget(self) -> MemoryCaps:
        if self.utilization is not None and self.limit is not None:
            raise ValueError(
                "memory.utilization and memory.limit both say how much the engine may use",
                "set one of them to null",
            )
        return self


class Vllm(Section):
    args: Annotated[dict[str, Annotated[Anything, AfterValidator(_argument)]], DropNulls] = Field(
        default_factory=dict,
        description="Any other `vllm serve` flag, such as `max-num-seqs: 100`. A value may be a "
        "switch, a list or a map.",
    )
    env: Annotated[dict[Annotated[str, AfterValidator(_variable)], Text], DropNulls] = Field(
        default_factory=dict, description="Environment variables for vLLM on every node."
    )


class Colocated(Section):
    model: Model = Field(description="What this engine serves.")
    memory: MemoryCaps = Field(
        default_factory=MemoryCaps,
        description="This engine's part of each card. Default: an equal part of what is left.",
    )
    vllm: Vllm = Field(default_factory=Vllm, description="This engine's flags and variables.")
    port: Port | None = Field(default=None, description="Default: the next free one after `port`.")


class EngineValues(Section):
    model: Model = Field(description="What to serve.")
    pools: Annotated[dict[Name, Pool], DropNulls] = Field(
        default_factory=dict,
        description="Groups of equal nodes, by name. If empty, this host's GPUs; the chart "
        "needs a pool.",
    )
    parallelism: Parallelism = Field(
        default_factory=Parallelism,
        description="How the model is spread over the GPUs.",
    )
    memory: MemoryCaps = Field(
        default_factory=MemoryCaps,
        description="Caps on each GPU. With none, vLLM sizes its cache itself.",
    )
    replicas: Count = Field(
        default=1, description="Independent copies, each on its own set of the pools' nodes."
    )
    port: Port = Field(default=8000, description="Port of the OpenAI-compatible API.")
    vllm: Vllm = Field(default_factory=Vllm, description="What goes to vLLM as is.")
    colocated: Annotated[dict[Name, Colocated], DropNulls] = Field(
        default_factory=dict, description="More engines on the same GPUs of one node, by name."
    )


class Values(KubernetesValues, RuntimeValues, EngineValues):
    """Everything that a values file can say."""
