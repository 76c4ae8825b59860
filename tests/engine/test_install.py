"""Davit installed outside the checkout, from the cache of uv that `make setup` filled."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.programs import PATIENCE

pytestmark = pytest.mark.engine
ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools/uv/bin/uv"
PINS = ["--offline", "-q", "--build-constraints", ROOT / "requirements-dev.txt"]
MODEL = "model.name=HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*argv, cwd, check=True):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def test_wheel_and_git_url(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    for name in ("entrypoint", "patches"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*git, *command, cwd=source)
    run(UV, "build", *PINS, "--wheel", "--python", sys.executable, "-o", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    run(UV, "venv", "-q", "--python", sys.executable, venv, cwd=tmp_path)

    def install(requirement):
        python, pins = venv / "bin/python", ["-c", ROOT / "requirements-dev.txt"]
        again = ["--reinstall-package", "vllm-davit"]
        run(
            UV,
            "pip",
            "install",
            "--python",
            python,
            *PINS,
            *pins,
            *again,
            requirement,
            cwd=tmp_path,
        )

    def davit(*arguments, check=True):
        return run(venv / "bin/davit", *arguments, "--set", MODEL, cwd=tmp_path, check=check)

    try:
        install(wheel)
        assert "vllm serve" in davit("plan", "--set", "pools.a.gpu=L4").stdout
        refused = davit("serve", check=False)
        assert refused.returncode == 2
        assert "pip install 'vllm-davit[engine]'" in refused.stderr

        install(f"vllm-davit[engine] @ {wheel.as_uri()}")
        assert "Paris" in davit("rehearse", "--once").stdout

        install(f"vllm-davit[engine] @ git+{source.as_uri()}")
        assert "Paris" in davit("rehearse", "--once", "-f", ROOT / "examples/demo.yaml").stdout
    finally:
        shutil.rmtree(venv)
