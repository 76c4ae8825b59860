import importlib.util
import re
from pathlib import Path

import pytest

from davit.launch.diagnosis import RULES, diagnose

PREFIX = "(EngineCore pid=48) ERROR 12-25 07:58:30 [core.py:1400] "
AFTERMATH = [
    "(APIServer pid=4) Traceback (most recent call last):",
    "(APIServer pid=4) RuntimeError: Engine core initialization failed. See root cause above.",
]
VLLM = Path(importlib.util.find_spec("vllm").origin).parent

# Words of vLLM, and the key that mends each.
FROM_VLLM = [
    ("is less than desired GPU memory", "memory.utilization"),
    ("Error in memory profiling", "memory.kvCache"),
    ("No available memory for the cache blocks", "memory.utilization"),
    ("KV cache is needed, which is larger than", "model.maxModelLen"),
    ("Cannot find any model weights", "model.name"),
    ("Pipeline parallelism is not supported for this model", "parallelism.pipeline"),
    ("Bfloat16 is only supported on GPUs", "vllm.args.dtype"),
    ("Not enough resources to allocate", "pools"),
    ("DP master node (ip: 1) is missing or dead", "--address"),
    ("Failed to infer device type", "GPU"),
]


@pytest.mark.parametrize(
    ("line", "key"),
    [
        *((f"ValueError: Free memory on device 0 {text}", key) for text, key in FROM_VLLM[:1]),
        *((f"ValueError: {text}", key) for text, key in FROM_VLLM[1:]),
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            "memory.utilization",
        ),
        ("OSError: You are trying to access a gated repo.", "model.name"),
        ("AssertionError: Created 3 DP placement groups, expected 2", "DAVIT_PATCHES_OFF"),
        ("TimeoutError: Ray could not place every data-parallel rank within 120 s", "pools"),
        ("RuntimeError: Gloo connectFullMesh failed with 127.0.0.1", "--address"),
        ("RuntimeError: Insufficient space in /dev/shm: 160 MiB required", "/dev/shm"),
        (
            "TimeoutError: Timed out waiting for engine core processes to start.",
            "startup.timeoutSeconds",
        ),
        ("RuntimeError: Cannot re-initialize CUDA in forked subprocess.", "startup.warmParent"),
    ],
)
def test_the_cause_is_found_above_its_aftermath(line, key):
    fault = diagnose([PREFIX + line, "ray.exceptions.ActorDiedError: died", *AFTERMATH], "").fault
    assert fault.key == key
    assert fault.message.endswith(line)


def test_vllm_still_words_its_errors_so():
    sources = (path.read_text() for path in VLLM.rglob("*.py") if "models" not in path.parts)
    joined = re.sub(r"\"\s*\n\s*f?\"", "", "".join(sources))
    assert [text for text, _ in FROM_VLLM if text.split(" (")[0] not in joined] == []


def test_warnings_and_quoted_source_are_no_cause():
    output = [
        "(Worker pid=3) WARNING 12-25 08:00:00 [a.py:1] If you see CUDA out of memory, lower it",
        PREFIX + '    if "CUDA out of memory" in str(e):',
        PREFIX + "KeyError: 'layers.0.w'",
        "ray.exceptions.ActorDiedError: The actor died",
        *AFTERMATH,
    ]
    cause = diagnose(output, "vLLM exited with status 1")
    assert (cause.fault.message, cause.passing) == ("KeyError: 'layers.0.w'", False)


def test_errors_that_follow_a_workers_death_are_no_cause():
    output = [PREFIX + "RayWorkerProc rank=[0] died unexpectedly", PREFIX + "AssertionError: rpc"]
    assert diagnose(output, "").fault.message.startswith("one of its processes died")


def test_a_silent_kill_may_pass_and_a_colocated_engine_gets_its_own_key():
    assert diagnose([], "vLLM was killed by signal 9").passing
    fault = diagnose(["CUDA out of memory"], "", "colocated.b.").fault
    assert fault.key == "colocated.b.memory.utilization"


def test_the_operations_page_lists_every_cause():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert [rule.meaning for rule in RULES if rule.meaning not in page] == []
