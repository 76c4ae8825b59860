"""Which sizes a model can be split by, and what each GPU then holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from davit.errors import Fault
from davit.facts.release import Release
from davit.facts.shape import Shape
from davit.facts.weights import Sizes as WeightSizes
from davit.plan.problem import Sizes, Subject

PARTITION = "VLLM_PP_LAYER_PARTITION"
VOCABULARY_STEP = 64
FINEST_FP8_BLOCK = 32


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def tensor_faults(subject: Subject, tensor: int) -> Iterator[Fault]:
    shape, key = subject.model.shape, "parallelism.tensor"
    if shape is None:
        return
    if shape.heads % tensor:
        yield Fault(key, f"{tensor} does not divide the model's {shape.heads} attention heads")
        return
    if not shape.known:
        return
    vocabulary = round_up(shape.vocabulary, VOCABULARY_STEP)
    if not shape.latent and shape.kv_heads % tensor and tensor % shape.kv_heads:
        message = (
            f"{tensor} neither divides the model's {shape.kv_heads} KV heads nor is a multiple"
        )
        yield Fault(key, message + " of them")
    elif vocabulary % tensor:
        yield Fault(key, f"{tensor} does not divide the vocabulary, padded to {vocabulary:,}")
    elif shape.state_heads % tensor:
        yield Fault(key, f"{tensor} does not divide the {shape.state_heads} recurrent heads")
    elif shape.mlp_width % tensor:
        yield Fault(key, f"{tensor} does not divide the MLP's width of {shape.mlp_width:,}")
    elif (step := _dense_block(subject)) and tensor > 1 and shape.mlp_width // tensor % step:
        yield Fault(
            key,
            f"{tensor} cuts the MLP's width of {shape.mlp_width:,} into slices that are not whole "
            f"quantization blocks of {step}",
        )


def _block(subject: Subject) -> int:
    quantization = subject.model.quantization
    return quantization.block if quantization else 0


def _dense_block(subject: Subject) -> int:
    quantization = subject.model.quantization
    return quantization.block or quantization.group if quantization else 0


def pipeline_faults(subject: Subject, pipeline: int) -> Iterator[Fault]:
    shape = subject.model.shape
    if shape is None or pipeline == 1:
        return
    if pipeline > len(shape.layers):
        message = f"{pipeline:,} stages are more than the model's {len(shape.layers)} layers"
        yield Fault("parallelism.pipeline", message)
    elif PARTITION in subject.variables and not _given_partition(subject, shape, pipeline):
        message = f"must list {pipeline} numbers, one for each stage, that add up to"
        yield Fault(f"vllm.env.{PARTITION}", f"{message} {len(shape.layers)} layers")


def expert_faults(subject: Subject, sizes: Sizes, release: Release) -> Iterator[Fault]:
    shape = subject.model.shape
    if shape is None or not shape.known:
        return
    ranks = sizes.tensor * sizes.data
    if not shape.experts:
        if sizes.expert:
            yield Fault("parallelism.expert", "is on, but the model has no experts")
        return
    over = f"tensor {sizes.tensor} x data {sizes.data:,} = {ranks:,} GPUs"
    key = "parallelism.data" if sizes.data > 1 else "parallelism.tensor"
    if sizes.expert:
        if ranks > shape.experts and not subject.args.get("enable-eplb"):
            yield Fault(key, f"{over} are more than the model's {shape.experts} experts")
        return
    block = _block(subject)
    step = min(block, FINEST_FP8_BLOCK) if release.refines_fp8_blocks else block
    padded = subject.model.quantization and subject.model.quantization.method == "mxfp4"
    if shape.expert_width % ranks and not (padded and release.is_measured):
        yield Fault(key, f"{over} do not divide an expert's width of {shape.expert_width:,}")
    elif step and ranks > 1 and shape.expert_width // ranks % step:
        yield Fault(
            key,
            f"{over} cut an expert's width of {shape.expert_width:,} into slices of "
            f"{shape.expert_width // ranks}, which are not whole FP8 blocks of {step}",
        )


def splitting_faults(subject: Subject, sizes: Sizes, release: Release) -> list[Fault]:
    faults = [*tensor_faults(subject, sizes.tensor), *pipeline_faults(subject, sizes.pipeline)]
    return faults or list(expert_faults(subject, sizes, release))


def _given_partition(subject: Subject, shape: Shape, pipeline: int) -> list[int] | None:
    words = [word.strip() for word in subject.variables.get(PARTITION, "").split(",")]
    counts = [int(word) for word in words if word.isdecimal() and len(word) < 6]
    fits = len(counts) == len(words) == pipeline and sum(counts) == len(shape.layers)
    return counts if fits else None


def stages(subject: Subject, shape: Shape, pipeline: int) -> list[range]:
    """Each stage's layers. vLLM gives the odd ones to the stages before the last."""
    even, odd = divmod(len(shape.layers), pipeline)
    counts = _given_partition(subject, shape, pipeline) or [
        even + (pipeline - 1 - odd <= stage < pipeline - 1) for stage in range(pipeline)
    ]
    edges = [0, *itertools.accumulate(counts)]
    return [range(start, end) for start, end in itertools.pairwise(edges)]


def _expert_share(subject: Subject, shape: Shape, sizes: Sizes, release: Release) -> float:
    """The part of the experts' bytes that the fullest GPU holds."""
    ranks = sizes.tensor * sizes.data
    if not shape.experts:
        return 1 / ranks
    width = shape.expert_width if sizes.expert else math.ceil(shape.expert_width / ranks)
    share = math.ceil(shape.experts / ranks) / shape.experts if sizes.expert else 1 / ranks
    if subject.model.quantization and subject.model.quantization.method == "mxfp4":
        # The MXFP4 kernels pad both sides of every matrix.
        share *= round_up(shape.hidden, 256) / shape.hidden
        share *= round_up(width, 64 if release.sorts_logits else 128) / width
    return share


def stage_weights(subject: Subject, sizes: Sizes, release: Release) -> list[int]:
    """Bytes on one GPU of each stage, as vLLM's "Model loading took" counts them."""
    model = subject.model
    shape, weights = model.shape, model.weights
    assert shape is not None and weights is not None
    expert = _expert_share(subject, shape, sizes, release)
    kv_ranks = min(sizes.tensor, shape.kv_heads)

    def held(part: WeightSizes) -> float:
        return part.split / sizes.tensor + part.kv / kv_ranks + part.expert * expert + part.whole

    copied = subject.args.get("mm-encoder-tp-mode") == "data"
    everywhere = weights.tower.total if copied else held(weights.tower)
    everywhere += shape.rope_numbers * model.dtype_bytes
    absorbed = shape.absorbed_numbers * model.dtype_bytes / sizes.tensor
    totals = [
        everywhere
        + absorbed * len(layers)
        + max(0, sum(held(weights.layers[i]) for i in layers) - model.offload_bytes)
        for layers in stages(subject, shape, sizes.pipeline)
    ]
    totals[0] += weights.embedding / sizes.tensor
    totals[-1] += (weights.head or weights.embedding * (sizes.pipeline > 1)) / sizes.tensor
    return [round(total) for total in totals]
