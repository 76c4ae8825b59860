"""A model's config and tensor sizes, from a folder or the Hub. No code of the model's is run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from davit.errors import Fault, Refusal
from davit.facts import safetensors
from davit.facts.safetensors import Tensor
from davit.values import Model

MAX_JSON_BYTES = 64 * 2**20
CONFIGS = ("config.json", "params.json")
MODELOPT_CONFIG = "hf_quant_config.json"
_HUB_ID = re.compile(r"(\w[-\w.]{0,95}/)?\w[-\w.]{0,95}", re.A)


@dataclass(frozen=True)
class ModelFiles:
    location: str
    """What vLLM is given: the Hub id, or the folder's absolute path."""
    config: Mapping[str, Any] | None = None
    tensors: list[Tensor] | None = None
    notes: tuple[str, ...] = ()


def read_model(
    model: Model, args: Mapping[str, Any], environ: Mapping[str, str], key: str
) -> ModelFiles:
    name, key = model.name, f"{key}model.name"
    configs = CONFIGS[::-1] if args.get("config-format") == "mistral" else CONFIGS
    if "://" in name or re.search(r"\.gguf$|^[^/]+/[^/]+:\w+$", name, re.I):
        return ModelFiles(name)
    try:
        path = Path(name).expanduser()
        is_folder, is_file = path.is_dir(), path.is_file()
    except (OSError, RuntimeError) as error:
        message = f"cannot be read: {getattr(error, 'strerror', error)}"
        raise Refusal(Fault(key, message, "give a Hub id or a readable folder")) from None
    if is_folder:
        return _read_folder(path.absolute(), configs, key, "hf-config-path" in args)
    if is_file:
        raise Refusal(Fault(key, f"{name} is a file", f"name its folder, {path.parent}"))
    if not _HUB_ID.fullmatch(name):
        fix = "give a Hub id such as Qwen/Qwen3-8B, or a folder that is mounted here"
        raise Refusal(Fault(key, f"there is no folder {name}, and it is not a Hub id", fix))
    if environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true") or "hf-config-path" in args:
        return ModelFiles(name)
    from davit.facts.hub import Repository

    repository = Repository(name, model.revision, environ, args.get("download-dir"), key)
    return repository.read(configs)


def read_json(path: Path) -> dict[str, Any]:
    """Raises ValueError, naming the file and the line."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_JSON_BYTES + 1)
        if len(raw) > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than {MAX_JSON_BYTES // 2**20} MiB")
        data = json.loads(raw)
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{path.name} cannot be read as JSON: {error}") from None
    if not isinstance(data, dict):
        raise ValueError(f"{path.name} does not hold a JSON object")
    return data


def read_config(path: Path, key: str) -> dict[str, Any]:
    try:
        return read_json(path)
    except ValueError as error:
        raise Refusal(Fault(key, str(error), "mend the file, or download it again")) from None


def with_modelopt(config: dict[str, Any], path: Path | None, key: str) -> dict[str, Any]:
    """NVIDIA's checkpoints describe their quantization in a file of its own."""
    if path is None or config.get("quantization_config"):
        return config
    return config | {"quantization_config": read_config(path, key).get("quantization")}


def guessed_note(key: str, error: object) -> str:
    return f"{key}: the weights' sizes come from the config alone, because {error}."


def _read_folder(folder: Path, configs: tuple[str, ...], key: str, elsewhere: bool) -> ModelFiles:
    if elsewhere:
        return ModelFiles(str(folder))
    try:
        present = {path.name for path in folder.iterdir()}
    except OSError as error:
        message = f"{folder} cannot be read: {error.strerror}"
        raise Refusal(Fault(key, message, "let this user read the folder")) from None
    found = next((name for name in configs if name in present), None)
    if found is None:
        fix = "name the folder that holds the model's files"
        if "snapshots" in present:
            fix = "name the model's Hub id, or a folder under snapshots/"
        raise Refusal(Fault(key, f"{folder} has no config.json or params.json", fix))
    modelopt = folder / MODELOPT_CONFIG if MODELOPT_CONFIG in present else None
    config = with_modelopt(read_config(folder / found, key), modelopt, key)
    try:
        if safetensors.INDEX in present:
            files = safetensors.indexed_files(read_json(folder / safetensors.INDEX))
        else:
            files = safetensors.one_copy(n for n in present if n.endswith(".safetensors"))
        if missing := [name for name in files if not (folder / name).is_file()]:
            raise ValueError(f"{len(missing)} of {len(files)} files are missing ({missing[0]})")
        tensors = [tensor for name in files for tensor in safetensors.read_header(folder / name)]
    except (OSError, ValueError) as error:
        return ModelFiles(str(folder), config, None, (guessed_note(key, error),))
    return ModelFiles(str(folder), config, tensors or None)
