"""Downloads the files of a model that vLLM will read, into the Hub's cache. Runs as a child.

    python -m davit.launch.download '{"model": ..., "revision": ..., "args": {...}}'

The Hub's library locks each file, so nodes that share a volume fetch it once between them.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from davit.facts.safetensors import INDEX, indexed_files, one_copy
from davit.plan.words import size

HOPELESS = 3
"""The exit status when vLLM's own download would fail too."""
SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken")
SAFETENSORS_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "instanttensor")
PARALLEL_FILES = 8
PROGRESS_SECONDS = 5
ABANDONED_SECONDS = 3600


def wanted(
    names: Iterable[str], args: Mapping[str, Any], read_index: Callable[[], Any]
) -> list[str]:
    """The config, the tokenizer and one copy of the weights. vLLM fetches any other format."""
    names = list(names)
    top = [name for name in names if "/" not in name]
    tensors = [name for name in top if name.endswith(".safetensors")]
    mistral = [name for name in tensors if name.startswith("consolidated")]
    load_format = args.get("load-format", "auto")
    if mistral and load_format in ("auto", "mistral"):
        weights = mistral
    elif load_format in SAFETENSORS_FORMATS:
        weights = indexed_files(read_index()) if INDEX in top else one_copy(tensors)
    else:
        weights = []
    ignored = args.get("ignore-patterns") or []
    ignored = [ignored] if isinstance(ignored, str) else ignored
    weights = [w for w in weights if w in names and not any(fnmatch(w, p) for p in ignored)]
    return [name for name in top if name.endswith(SMALL_FILES)] + weights


def _partial_bytes(blobs: Path) -> int:
    """Also clears away what a killed download left, which the Hub's library never reuses."""
    total = 0
    for path in blobs.glob("*.incomplete"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                path.unlink()
            elif time.time() - path.stat().st_mtime < 60:
                total += path.stat().st_size
    return total


def download(model: str, revision: str | None, args: Mapping[str, Any]) -> None:
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(args.get("download-dir") or HF_HUB_CACHE)
    info = hub.HfApi().model_info(model, revision=revision, files_metadata=True, timeout=30)
    sizes = {each.rfilename: each.size or 0 for each in info.siblings or ()}
    folder = cache / f"models--{model.replace('/', '--')}"

    def fetch(name: str) -> str:
        return str(hub.hf_hub_download(model, name, revision=revision, cache_dir=cache))

    def missing_bytes() -> int:
        snapshot = folder / "snapshots" / str(info.sha)
        return sum(sizes[name] for name in files if not (snapshot / name).exists())

    files = wanted(sizes, args, lambda: json.loads(Path(fetch(INDEX)).read_text()))
    total = sum(sizes[name] for name in files)
    if not missing_bytes():
        return
    cache.mkdir(parents=True, exist_ok=True)
    needed = missing_bytes() - _partial_bytes(folder / "blobs")
    is_first = not any(folder.glob("snapshots/*/*.safetensors"))  # else blobs may be reused
    if is_first and needed > (free := shutil.disk_usage(cache).free):
        raise OSError(errno.ENOSPC, f"{cache} has {size(free)} free, and needs {size(needed)}")
    print(f"Downloading {model}: {size(missing_bytes())} of {size(total)} to go", flush=True)
    pool = ThreadPoolExecutor(PARALLEL_FILES)
    pending = {pool.submit(fetch, name) for name in files}
    while pending:
        done, pending = wait(pending, PROGRESS_SECONDS, return_when="FIRST_EXCEPTION")
        for future in done:
            future.result()
        have = min(total, total - missing_bytes() + _partial_bytes(folder / "blobs"))
        print(f"Downloading {model}: {size(have)} of {size(total)}", flush=True)


def main(job: str) -> None:
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    try:
        download(**json.loads(job))
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())}", flush=True)
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        os._exit(HOPELESS if full or type(error).__name__ == "GatedRepoError" else 1)


if __name__ == "__main__":
    main(sys.argv[1])
