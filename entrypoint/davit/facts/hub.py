"""Reads a model's small files and its safetensors headers from the Hub, or from its cache."""

from __future__ import annotations

import contextlib
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from huggingface_hub import HfApi, constants, errors, try_to_load_from_cache
from huggingface_hub.utils.tqdm import disable_progress_bars

from davit.errors import Fault, Refusal
from davit.facts import safetensors
from davit.facts.safetensors import Tensor
from davit.facts.source import (
    MODELOPT_CONFIG,
    ModelFiles,
    guessed_note,
    read_config,
    read_json,
    with_modelopt,
)

DEADLINE_SECONDS = 15.0
"""For each step. The Hub's client would retry for minutes."""
THREADS = 16

T = TypeVar("T")


class Repository:
    def __init__(
        self,
        name: str,
        revision: str | None,
        environ: Mapping[str, str],
        download_dir: object,
        key: str,
    ) -> None:
        self.name, self.revision, self.key = name, revision, key
        self.offline = any(
            environ.get(variable, "").lower() in ("1", "true", "yes", "on")
            for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
        )
        home = environ.get("HF_HOME")
        cache = environ.get("HF_HUB_CACHE") or (f"{home}/hub" if home else constants.HF_HUB_CACHE)
        self.caches = [Path(str(path)).expanduser() for path in (cache, download_dir) if path]
        self.token = environ.get("HF_TOKEN", "").strip() or None
        self.api = HfApi(endpoint=environ.get("HF_ENDPOINT") or None, token=self.token)
        self.scratch: str | None = None

    def read(self, configs: Sequence[str]) -> ModelFiles:
        logger = logging.getLogger("huggingface_hub")
        level = logger.level
        logger.setLevel(logging.ERROR)
        disable_progress_bars()
        try:
            with tempfile.TemporaryDirectory() as self.scratch, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._read(configs)
        finally:
            logger.setLevel(level)

    def _read(self, configs: Sequence[str]) -> ModelFiles:
        notes = []
        try:
            path = self._first(configs)
        except Exception as error:  # the client's errors differ between its releases
            self.offline, fault = True, self._fault(error)
            if (path := self._first(configs)) is None:
                raise Refusal(fault) from None
            notes.append(f"{fault.key}: {fault.message}; the cached copy was planned.")
        if path is None:
            raise Refusal(self._absent())
        config = read_config(path, self.key)
        try:
            tensors = self._tensors()
            if not tensors or any(tensor.dtype.startswith(("F8", "U8")) for tensor in tensors):
                config = with_modelopt(config, self._optional(MODELOPT_CONFIG), self.key)
        except Exception as error:
            tensors, reason = None, f"the headers could not be read ({type(error).__name__})"
            notes.append(guessed_note(self.key, reason))
        return ModelFiles(self.name, config, tensors, tuple(notes))

    def _first(self, names: Sequence[str]) -> Path | None:
        return next((path for path in map(self._file, names) if path), None)

    def _cached(self, name: str) -> Path | None:
        for cache in self.caches:
            found = try_to_load_from_cache(self.name, name, cache, self.revision)
            if isinstance(found, str):
                return Path(found)
        return None

    def _file(self, name: str) -> Path | None:
        if self.offline:
            return self._cached(name)
        return _in_time([partial(self._download, name)])[0]

    def _optional(self, *names: str) -> Path | None:
        """Mirrors answer 403 for a file that is not there."""
        for name in names:
            with contextlib.suppress(errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
                if path := self._file(name):
                    return path
        return None

    def _download(self, name: str) -> Path | None:
        cache = self.caches[0]
        writable = os.access(next(p for p in (cache, *cache.parents) if p.exists()), os.W_OK)
        try:
            path = self.api.hf_hub_download(
                self.name,
                name,
                revision=self.revision,
                cache_dir=cache if writable else self.scratch,
            )
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return None
        return Path(path)

    def _tensors(self) -> list[Tensor] | None:
        if self._cached("model.safetensors"):
            files = ["model.safetensors"]
        elif index := self._optional(safetensors.INDEX, safetensors.MISTRAL_INDEX):
            files = safetensors.indexed_files(read_json(index))
        else:
            for name in ("model.safetensors", "consolidated.safetensors"):
                if tensors := _in_time([partial(self._header, name)])[0]:
                    return tensors
            return None
        headers = _in_time([partial(self._header, name) for name in files])
        return [t for header in headers for t in header or ()] if all(headers) else None

    def _header(self, name: str) -> list[Tensor] | None:
        if path := self._cached(name):
            return safetensors.read_header(path)
        if self.offline:
            return None
        try:
            header = self.api.parse_safetensors_file_metadata(
                self.name, name, revision=self.revision
            )
        except errors.EntryNotFoundError:
            return None
        return safetensors.stacked(
            (name, info.dtype, info.shape, info.data_offsets)
            for name, info in header.tensors.items()
        )

    def _absent(self) -> Fault:
        if self.offline:
            at = f" at revision {self.revision}" if self.revision else ""
            return Fault(
                self.key,
                f"{self.name} is not a folder, is not in the cache ({self.caches[0]}){at}, "
                "and offline mode is on",
                f"run `hf download {self.name}` first, or unset HF_HUB_OFFLINE",
            )
        message = f"{self.name} has no config.json or params.json"
        return Fault(self.key, message, "name a model in Transformers' or Mistral's format")

    def _fault(self, error: BaseException) -> Fault:
        """Never quotes the client's message, which may hold a token or a signed address."""
        causes = [cause for cause in (error, error.__cause__) if cause]
        responses = (getattr(cause, "response", None) for cause in causes)
        status = next((r.status_code for r in responses if r is not None), None)
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            lacks = "the token has no access" if self.token else "HF_TOKEN is not set"
            fix = "accept its terms on the Hub, and set HF_TOKEN to a token of that account"
            return Fault(self.key, f"{self.name} is gated, and {lacks}", fix)
        if isinstance(error, errors.RevisionNotFoundError):
            key = self.key.removesuffix("name") + "revision"
            message = f"{self.name} has no revision {self.revision}"
            return Fault(key, message, "name a branch, tag or commit that exists")
        if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            message = f"{self.name} is not a folder, and was not found on the Hub"
            fix = (
                "check the spelling; for a private model, set HF_TOKEN to a token that may read it"
            )
            return Fault(self.key, message + (f" (HTTP {status})" if status else ""), fix)
        why = f"HTTP {status}" if status else type(causes[-1]).__name__
        return Fault(
            self.key,
            f"the Hub cannot be reached ({why}) to read {self.name}",
            "check the network, HF_ENDPOINT and HTTPS_PROXY, or name a folder that holds the model",
        )


def _in_time(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Runs the calls on daemon threads, so that one that hangs cannot hold up the exit."""
    results: dict[int, Any] = {}
    failures: list[Exception] = []
    waiting = list(enumerate(calls))

    def work() -> None:
        while not failures:
            try:
                index, call = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = call()
            except Exception as error:
                failures.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in calls[:THREADS]]
    deadline = monotonic() + DEADLINE_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - monotonic()))
    if len(results) < len(calls):
        failures.append(TimeoutError())
        raise failures[0]
    return [results[index] for index in range(len(calls))]
