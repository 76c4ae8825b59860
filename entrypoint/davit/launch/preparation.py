"""What a node does before an engine may start: checks with vLLM, and the download. All at once."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sys
import time

from davit.errors import Failure, Fault, Refusal
from davit.launch.diagnosis import diagnose
from davit.launch.download import HOPELESS
from davit.launch.node import Node
from davit.launch.processes import Child
from davit.plan.types import Engine

DOWNLOAD_FLAGS = ("load-format", "download-dir", "ignore-patterns")


class Preparation:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._began = time.monotonic()
        self._answer = node.folder / "answer.json"
        engines = node.plan.engines if node.is_head else ()
        question = json.dumps({engine.key: engine.argv for engine in engines})
        anywhere = question.replace(node.address.ip, "")  # a new pod has a new address
        digest = hashlib.sha256(anywhere.encode()).hexdigest()[:16]
        self._verdict = node.cache / f"accepted-{digest}" if node.cache else None
        self._checks: Child | None = None
        self._downloads: dict[Child, Engine] = {}
        self.hopeless: dict[str, Fault] = {}
        """Engines whose model cannot be had, by name."""
        if not node.site.loads_model:
            return
        (node.folder / "question.json").write_text(question)
        files = [str(node.folder / "question.json"), str(self._answer)]
        argv = [*node.python(), "-m", "davit.launch.checks", *files]
        self._checks = node.family.start(argv, node.env, node.console.relay)
        for engine in node.plan.engines:
            self._download(engine)

    def _download(self, engine: Engine) -> None:
        node, env = self.node, {**self.node.env, **engine.env}
        elsewhere = engine.model.startswith("/") or ":" in engine.model
        switches = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "VLLM_USE_MODELSCOPE")
        no_hub = any(env.get(name, "").lower() in ("1", "true", "yes", "on") for name in switches)
        if elsewhere or no_hub or not node.values.startup.prefetch:
            return
        given = node.facts.engines[engine.key].arguments.values
        args = {name: given[name] for name in DOWNLOAD_FLAGS if name in given}
        job = json.dumps({"model": engine.model, "revision": engine.revision, "args": args})

        def show(line: str) -> None:
            (node.console.say if line.startswith("Downloading") else node.console.relay)(line)

        argv = [sys.executable, "-m", "davit.launch.download", job]
        self._downloads[node.family.start(argv, env, show)] = engine

    def flags_accepted(self) -> bool:
        """This vLLM has accepted these flags, now or at an earlier start, so Ray may start."""
        self.done()
        return self._checks is None or bool(self._verdict and self._verdict.exists())

    def done(self) -> bool:
        """Raises Refusal or Failure if it never will be."""
        if self._checks and self._checks.ended.is_set():
            checks, self._checks = self._checks, None
            self._judge_checks(checks)
        for child in [child for child in self._downloads if child.ended.is_set()]:
            self._judge_download(child, self._downloads.pop(child))
        if not (self._checks or self._downloads):
            return True
        budget = self.node.values.startup.timeout_seconds
        if time.monotonic() - self._began > budget:
            task = "the download" if self._downloads else "importing vLLM"
            fix = "raise it; files that were downloaded whole are kept"
            raise Failure(Fault("startup.timeoutSeconds", f"{task} took over {budget} s", fix))
        return False

    def _judge_checks(self, checks: Child) -> None:
        checks.end()
        if not self._answer.exists():
            cause = diagnose(checks.tail, f"the check of vLLM {checks.how_it_ended()}")
            raise Failure(cause.fault)
        if faults := json.loads(self._answer.read_text()):
            raise Refusal(*(Fault(*fault) for fault in faults))
        if self._verdict:
            with contextlib.suppress(OSError):
                self._verdict.touch()

    def _judge_download(self, child: Child, engine: Engine) -> None:
        child.end()
        if child.status == HOPELESS:
            self.hopeless[engine.name] = diagnose(child.tail, "", engine.key).fault
            if len(self.hopeless) == len(self.node.plan.engines):
                raise Failure(*self.hopeless.values())
        elif child.status:
            self.node.console.say(
                f"Could not download {engine.model} ahead of vLLM, which will try by itself: "
                f"{child.last_words(1)[:300]}"
            )
