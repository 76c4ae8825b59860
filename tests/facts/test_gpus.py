from types import SimpleNamespace

import pynvml
import pytest

from davit.facts.cards import CATALOGUE, find_card
from davit.facts.gpus import live_gpus
from tests.plan.helpers import GIB, plan_for, pool, refusal_for


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((name.lower(), name) for name in CATALOGUE),
        ("NVIDIA H100 80GB HBM3", "H100-80GB"),
        ("NVIDIA-H100-80GB-HBM3", "H100-80GB"),
        ("NVIDIA H100 PCIe", "H100-80GB"),
        ("nvidia-h100-mega-80gb", "H100-80GB"),
        ("h100", "H100-80GB"),
        ("NVIDIA H100 NVL", "H100-NVL"),
        ("nvidia-h200-141gb", "H200"),
        ("NVIDIA A100-SXM4-40GB", "A100-40GB"),
        ("NVIDIA A100 80GB PCIe", "A100-80GB"),
        ("a100_80G", "A100-80GB"),
        ("Tesla T4", "T4"),
        ("Tesla-T4-SHARED", "T4"),
        ("NVIDIA A10G", "A10G"),
        ("L4 24GB", "L4"),
        ("NVIDIA GeForce RTX 4090", "RTX-4090"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX-6000-Ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"),
        ("RTX 4090 48GB", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", None),
    ],
)
def test_card_spellings(spelling, name):
    assert find_card(spelling) == name


def test_cards_outside_the_catalogue():
    assert "A100-40GB or A100-80GB" in refusal_for("qwen3-8b", pool("a100"))
    assert "pools.a.gpuMemory" in refusal_for("qwen3-8b", pool("Voodoo"))
    assert "give it a unit" in refusal_for("qwen3-8b", "pools.a.gpuMemory=24")
    assert (
        plan_for("qwen3-8b", pool("Voodoo"), "pools.a.gpuMemory=30Gi").memory.card_bytes == 30 * GIB
    )


@pytest.fixture
def three_gpus(monkeypatch):
    def unsupported(device):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetMigMode": unsupported,
        "nvmlDeviceGetUUID": lambda device: f"GPU-{'abc'[device] * 8}",
        "nvmlDeviceGetName": lambda device: "NVIDIA L4",
        "nvmlDeviceGetMemoryInfo": lambda device, version: SimpleNamespace(
            total=23 * GIB, reserved=GIB, free=device * GIB
        ),
        "nvmlDeviceGetComputeRunningProcesses": lambda device: [
            SimpleNamespace(pid=2**30, usedGpuMemory=None),
            SimpleNamespace(pid=2**30 + 1, usedGpuMemory=GIB),
        ],
        "nvmlDeviceGetGraphicsRunningProcesses": unsupported,
    }.items():
        monkeypatch.setattr(pynvml, name, function)


@pytest.mark.parametrize(
    ("visible", "indexes"),
    [
        (None, [0, 1, 2]),
        ("2, 0", [2, 0]),
        ("GPU-bb,GPU-aaaaaaaa", [1, 0]),
        ("1,7,0", [1]),
        ("", []),
        ("-1", []),
        ("0,0", []),
    ],
)
def test_cuda_visible_devices(three_gpus, visible, indexes):
    environ = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert [gpu.index for gpu in live_gpus(environ)] == indexes


def test_memory_is_as_cuda_sees_it_and_the_largest_holder_is_first(three_gpus):
    gpu = live_gpus({})[2]
    assert (gpu.total_bytes, gpu.free_bytes) == (22 * GIB, 2 * GIB)
    assert [holder.used_bytes for holder in gpu.holders] == [GIB, 0]


def test_without_a_driver_there_are_no_gpus(monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", missing)
    assert live_gpus({}) == ()
