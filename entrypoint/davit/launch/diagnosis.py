"""Finds the root cause in a dead engine's output, and the key that would change it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from davit.errors import Fault


@dataclass(frozen=True)
class Rule:
    pattern: str
    key: str
    meaning: str
    fix: str
    passing: bool = False
    """The same start may succeed another time."""


@dataclass(frozen=True)
class Cause:
    fault: Fault
    passing: bool


_SMALLER = "or spread the model over more GPUs"
_PER_ENGINE = ("model", "memory", "vllm", "port")

# The first rule that matches any line wins, so causes stand above their consequences.
RULES = (
    Rule(
        r"A rehearsal cannot simulate",
        "model.name",
        "the simulated GPUs cannot run this",
        "try `davit rehearse --placement-only`, or a dense, unquantized model",
    ),
    Rule(
        r"GatedRepoError|Cannot access gated repo|trying to access a gated repo",
        "model.name",
        "the model is gated",
        "accept its licence on the Hub, and set HF_TOKEN to that account's token",
    ),
    Rule(
        r"No space left on device|Disk quota exceeded|\[Errno 28\]",
        "HF_HOME",
        "a disk is full",
        "enlarge the model cache's volume; if the path is under /dev/shm, raise --shm-size",
    ),
    Rule(
        r"trust_remote_code=True",
        "vllm.args.trust-remote-code",
        "the model brings code of its own",
        "read that code, then set it to true",
    ),
    Rule(
        r"Model architectures .* are not supported|Transformers does not recognize this arch",
        "model.name",
        "this vLLM does not know the model's architecture",
        "use an image with a newer vLLM",
    ),
    Rule(
        r"Cannot find any model weights|LocalEntryNotFoundError|IncompleteSnapshotError",
        "model.name",
        "the weights are not here, and could not be downloaded",
        "check the folder, or this node's way to the Hub and HF_HUB_OFFLINE",
    ),
    Rule(
        r"SafetensorError|Error while deserializing header",
        "model.name",
        "a file of weights is damaged",
        "delete it from the cache or folder, and download it again",
    ),
    Rule(
        r"Free memory on device .* is less than desired",
        "memory.utilization",
        "another process holds part of the GPU",
        "lower it, or set memory.kvCache; `davit doctor` names the process",
    ),
    Rule(
        r"Error in memory profiling",
        "memory.kvCache",
        "another process changed its use of the GPU while vLLM measured it",
        "set it: with a byte cap vLLM does not measure",
        passing=True,
    ),
    Rule(
        r"KV cache is needed, which is larger than|larger than the maximum number of tokens",
        "model.maxModelLen",
        "the KV cache cannot hold one request of that length",
        f"lower it, give the cache more under `memory`, {_SMALLER}",
    ),
    Rule(
        r"max_model_len \(\d+\) is greater than the derived",
        "model.maxModelLen",
        "it is longer than the model supports",
        "lower it, or remove it",
    ),
    Rule(
        r"No available memory for the cache blocks|Cannot auto-fit max_model_len",
        "memory.utilization",
        "the weights leave no room for a KV cache",
        f"raise it, {_SMALLER}",
    ),
    Rule(
        r"out of memory occurred when warming up",
        "vllm.args.max-num-seqs",
        "the GPU ran out of memory at the largest batch",
        "lower it, or lower memory.utilization",
    ),
    Rule(
        r"CUDA out of memory|OutOfMemoryError: CUDA|CUDA error: out of memory",
        "memory.utilization",
        "the GPU ran out of memory",
        f"lower it (try 0.85), lower memory.kvCache or vllm.args.max-num-seqs, {_SMALLER}",
    ),
    Rule(
        r"attention heads \(\d+\) must be divisible|AssertionError: \d+ is not divisible by \d+",
        "parallelism.tensor",
        "it does not divide the model's heads or vocabulary",
        "set it to auto, or use parallelism.pipeline",
    ),
    Rule(
        r"Pipeline parallelism is not supported for this model",
        "parallelism.pipeline",
        "vLLM cannot split this model into stages",
        "set it to 1, and raise parallelism.tensor",
    ),
    Rule(
        r"Bfloat16 is only supported on GPUs",
        "vllm.args.dtype",
        "this card has no bfloat16",
        "set it to half",
    ),
    Rule(
        r"/dev/shm.*(too small|[Ii]nsufficient)|Insufficient space in /dev/shm|Bus error"
        r"|Error while creating shared memory segment",
        "/dev/shm",
        "shared memory ran out",
        "raise docker's --shm-size, or the chart's shmSize",
    ),
    Rule(
        r"Created \d+ DP placement groups, expected|Zero or multiple node IP keys"
        r"|local_world_size \(\d+\) must be less than or equal",
        "DAVIT_PATCHES_OFF",
        "vLLM met a defect that Davit has a patch for",
        "switch the patch back on; `davit patches` shows what is active",
    ),
    Rule(
        r"(cannot be|is) larger than the number of available GPUs",
        "pools",
        "vLLM sees fewer GPUs than the plan uses",
        "check gpusPerNode and CUDA_VISIBLE_DEVICES with `davit doctor`",
    ),
    Rule(
        r"Ray could not place every|Not enough resources to allocate|Cannot provide a placement",
        "pools",
        "Ray could not place every rank",
        "check that the nodes are as the pools say, and that no other job uses this Ray",
        passing=True,
    ),
    Rule(
        r"DP master node \(ip: .*\) is missing or dead|Every node should have a unique IP",
        "--address",
        "vLLM and Ray disagree on a node's address",
        "give each node its own address, one that the others can reach",
    ),
    Rule(
        r"Failed to infer device type|Found no NVIDIA driver|driver on your system is too old"
        r"|CUDA driver version is insufficient|no kernel image is available"
        r"|libcuda\.so.*cannot open",
        "GPU",
        "this vLLM cannot use the node's driver or card",
        "start the container with --gpus, and match the image's CUDA release to the driver",
    ),
    Rule(
        r"Cannot re-initialize CUDA in forked subprocess|CUDA error: initialization error",
        "startup.warmParent",
        "CUDA was initialised before a fork",
        "set it to false, and leave VLLM_WORKER_MULTIPROC_METHOD unset",
    ),
    Rule(
        r"AuthenticationError|Invalid or missing auth token|InvalidAuthToken",
        "RAY_AUTH_TOKEN",
        "Ray turned the token down",
        "give every node the same one",
    ),
    Rule(
        r"Address already in use|EADDRINUSE",
        "port",
        "another program took a port",
        "stop it, or change the port",
        passing=True,
    ),
    Rule(
        r"Timed out waiting for engines? .*(start|initial message)",
        "startup.timeoutSeconds",
        "the engine took too long to start",
        "raise it",
    ),
    Rule(
        r"uncorrectable ECC|fallen off the bus|illegal memory access|unspecified launch failure",
        "GPU",
        "a kernel or the card failed",
        "if it recurs, look for Xid errors in the node's `dmesg`",
        passing=True,
    ),
    Rule(
        r"connectFullMesh failed|Unable to find address for|NCCL error|ncclSystemError"
        r"|DistNetworkError|DistStoreError",
        "--address",
        "the ranks could not reach each other",
        "open every TCP port between the nodes, and run `davit doctor --join HEAD`; "
        "NCCL_DEBUG: INFO in vllm.env shows more",
        passing=True,
    ),
    Rule(
        r"node running low on memory|killed by the OOM killer.*confirmed|MemoryError"
        r"|Cannot allocate memory",
        "resources",
        "the node ran out of RAM",
        "give the pod or host more memory",
    ),
    Rule(
        r"ActorDiedError|ActorUnavailableError|died unexpectedly|EngineDeadError",
        "engine",
        "one of its processes died",
        "with no error above it, suspect the kernel's out-of-memory killer (`dmesg`)",
        passing=True,
    ),
)

_DECORATION = re.compile(
    r"\x1b\[[\d;]*m|\([\w.:-]+ pid=\d+[^)]*\) ?"
    r"|(?:ERROR|CRITICAL|WARNING) [\d-]+ [\d:]+ \[[^\]]+\] ?"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(\([\w.]+\))?: \S|Value error, ")
_CONSEQUENCE = re.compile(
    r"root cause|RayTaskError|validation errors? for"
    r"|RuntimeError: (cancelled|Executor failed)|Connection (closed|reset) by peer"
)
_CHATTER = re.compile(r"\b(INFO|DEBUG|WARNING)\b[ :]")


def diagnose(output: Iterable[str], ending: str, engine_key: str = "") -> Cause:
    """`ending` says how the process ended, for when its output says nothing better."""
    # Source lines in a traceback are indented; they quote errors that were not raised.
    plain = (_DECORATION.sub("", line) for line in list(output) if not _CHATTER.search(line[:120]))
    lines = [line.strip() for line in plain if not line.startswith("    ")]
    for rule in RULES[:-1]:
        if line := next((line for line in lines if re.search(rule.pattern, line)), None):
            return _cause(rule, line, engine_key)
    # Whichever came first: a process that died without a word, or an error that no rule knows.
    for line in lines:
        if re.search(RULES[-1].pattern, line):
            return _cause(RULES[-1], line, engine_key)
        if _EXCEPTION.match(line) and not _CONSEQUENCE.search(line):
            return Cause(Fault("engine", line[:400], "vLLM's own output is above"), False)
    return Cause(Fault("engine", ending, RULES[-1].fix), "signal" in ending)


def _cause(rule: Rule, line: str, engine_key: str) -> Cause:
    key = (engine_key if rule.key.startswith(_PER_ENGINE) else "") + rule.key
    return Cause(Fault(key, f"{rule.meaning}. {line[:400]}", rule.fix), rule.passing)
