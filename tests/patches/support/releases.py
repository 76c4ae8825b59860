"""The official vLLM wheels under test, each in its own environment."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import davit_patches

ROOT = Path(__file__).resolve().parents[3]
INSIDE = ROOT / "tests/patches/inside"
CURRENT = "0.35.0"
QUICK = ("0.11.1", CURRENT)
ALL = ("0.8.5.post1", "0.11.1", "0.22.1", CURRENT)
WITH_RAY_DP = ALL[1:]


def on(*versions):
    """Run a test on these releases: on those of `make test`, or on all in `make test-releases`."""
    params = [pytest.param(v, marks=() if v in QUICK else pytest.mark.releases) for v in versions]
    return pytest.mark.parametrize("release", params, indirect=True)


def clean_environ():
    """This process's environment, less whatever would change what the hook does."""
    dropped = ("PYTHON", "DAVIT_P", "DAVIT_REHEARSAL", "RAY_", "VLLM_")
    return {key: value for key, value in os.environ.items() if not key.startswith(dropped)}


@dataclass(frozen=True)
class Release:
    version: str
    plugin: Path
    """A folder with the metadata that registers inside/nogpu as a vLLM platform."""

    @property
    def python(self):
        if self.version == CURRENT:
            return sys.executable
        python = ROOT / f".tools/vllm-{self.version}/bin/python"
        if not python.exists():
            pytest.fail(f"vLLM {self.version} is missing: run `make test` or `make test-releases`")
        return str(python)

    def environ(self, *, patched):
        environ = clean_environ() | {
            "PYTHONPATH": f"{INSIDE}:{self.plugin}",
            "RAY_AUTH_TOKEN": "a-token-for-the-tests-of-the-patches",
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_CACHE_ROOT": str(ROOT / f".tools/vllm-cache/{self.version}"),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        if self.version == CURRENT:
            environ |= {"DAVIT_REHEARSAL": "1", "PYTHONPATH": str(INSIDE)}
        return davit_patches.activate(environ) if patched else environ


def write_plugin(folder):
    info = folder / "nogpu-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: nogpu\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vllm.platform_plugins]\nnogpu = nogpu:register\n")
    return folder
