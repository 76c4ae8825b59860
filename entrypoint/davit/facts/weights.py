"""A model's weights, sorted by how vLLM spreads them over the GPUs."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from davit.facts.quantization import Quantization
from davit.facts.safetensors import Tensor
from davit.facts.shape import Shape

Role = Literal["split", "kv", "expert", "whole"]
"""Over tensor ranks; over KV heads at most; over tensor x data ranks; on every rank."""
Place = int | Literal["embedding", "head", "tower", "rest"]
"""A layer's index, or a part outside the layers."""


class Part(NamedTuple):
    place: Place
    role: Role
    floats: int
    """Numbers that vLLM converts to the engine's dtype."""
    packed_bytes: float = 0
    """Bytes that stay as they are stored."""
    linear: bool = False
    """--quantization would shrink it."""


@dataclass(frozen=True)
class Sizes:
    split: float = 0
    kv: float = 0
    expert: float = 0
    whole: float = 0

    @property
    def total(self) -> float:
        return self.split + self.kv + self.expert + self.whole


@dataclass(frozen=True)
class Weights:
    embedding: float
    head: float
    """0 if the embedding is tied."""
    tower: Sizes
    """Vision and audio encoders, and what else lies outside the layers."""
    layers: tuple[Sizes, ...]
    exact: bool

    @functools.cached_property
    def expert_total(self) -> float:
        return sum(layer.expert for layer in self.layers)

    @functools.cached_property
    def total(self) -> int:
        inside = sum(layer.total for layer in self.layers)
        return int(self.embedding + self.head + self.tower.total + inside)


def weights_of(
    parts: Iterable[Part], layers: int, dtype_bytes: int, online: Quantization | None, exact: bool
) -> Weights:
    sums: dict[Place, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for part in parts:
        size: float = dtype_bytes
        if online and part.linear and (part.role == "expert" or not online.experts_only):
            size = online.bytes_per_weight or size
        place = "tower" if part.place == "rest" else part.place
        sums[place][part.role] += part.floats * size + part.packed_bytes
    return Weights(
        embedding=sum(sums["embedding"].values()),
        head=sum(sums["head"].values()),
        tower=Sizes(**sums["tower"]),
        layers=tuple(Sizes(**sums[index]) for index in range(layers)),
        exact=exact,
    )


_UNUSED = re.compile(
    r"inv_freq$|\.attn\.(masked_)?bias$|position_ids$|(^|\.)(mtp|talker|token2wav)\b"
)
_TOWER = re.compile(r"vision|visual|audio|projector|patch_merger|image_|(^|\.)mlp1\.")
_LAYER = re.compile(r"(?:^|\.)(?:layers|layer|h|blocks)\.(\d{1,6})\.(.*)")
_EMBEDDING = re.compile(r"embed_tokens|tok_embeddings|wte|word_embeddings|embed_in|embeddings\.w")
_HEAD = re.compile(r"lm_head|embed_out|(^|\.)output(_layer)?\.weight")
_WHOLE = re.compile(
    r"norm|(^|\.)ln_|(^|\.)(gate|router|shared_expert_gate|indexer|wq_a|wkv_a_with_mqa)\."
    r"|q_a_proj|kv_a_proj|latent_proj"
)
_FLOATS = ("BF16", "F16", "F32", "F64")


@functools.cache
def _role(name: str) -> Role:
    if re.search(r"(?<!shared_)experts\.|block_sparse_moe\.(in|out)put_linear", name):
        return "expert"
    if _WHOLE.search(name):
        return "whole"
    return "kv" if re.search(r"(^|\.)([kv]_proj|w[kv])\.", name) else "split"


def stored_parts(tensors: Iterable[Tensor], shape: Shape | None, tied: bool) -> Iterator[Part]:
    """Leaves out what vLLM does not load: buffers, draft layers and a tied head's copy."""
    for tensor in tensors:
        layer = _LAYER.search(tensor.name)
        role: Role = "split"
        place: Place
        if _UNUSED.search(tensor.name):
            continue
        elif _TOWER.search(tensor.name):
            place = "tower"
        elif layer:
            place, role = int(layer[1]), _role(layer[2])
        elif _HEAD.search(tensor.name):
            place = "head"
        elif _EMBEDDING.search(tensor.name):
            place = "embedding"
        else:
            place, role = "rest", "whole"
        if isinstance(place, int) and shape is None:
            place = "rest"
        elif (place == "head" and tied) or (
            isinstance(place, int) and shape and place >= len(shape.layers)
        ):
            continue
        if tensor.dtype in _FLOATS and "scale" not in tensor.name:
            linear = (
                isinstance(place, int)
                and role != "whole"
                and len(tensor.shape) > 1
                and "bias" not in tensor.name
            )
            yield Part(place, role, tensor.elements, 0, linear)
        else:
            yield Part(place, role, 0, tensor.size)
