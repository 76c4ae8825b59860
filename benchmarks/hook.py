"""What the import hook adds to the start of every Python."""

from __future__ import annotations

import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import davit_patches
from davit_patches import environment

RUNS = 300
TARGET_MS = 3.0


def make_environment(folder: Path, *, pth: bool = False) -> tuple[str, Path]:
    """An empty environment with the hook laid out as the wheel does. Gives its Python and site."""
    # Empty, since other packages' .pth files would import, and so hide, what the hook needs.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/python*/site-packages"))
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(davit_patches.__file__).parent, site / "davit_patches", ignore=ignore)
    (site / "davit_hook").mkdir()
    shutil.copy(Path(environment.hook_folder(), "sitecustomize.py"), site / "davit_hook")
    if pth:
        (site / "davit_patches.pth").write_text(environment.PTH_TEXT)
    return str(folder / "bin/python"), site


def milliseconds(python: str, environ: dict[str, str], code: str = "pass") -> float:
    start = time.perf_counter()
    subprocess.run([python, "-c", code], env=environ, check=True)
    return (time.perf_counter() - start) * 1000


def run() -> str:
    base = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "DAVIT_PATCHES"))}
    with tempfile.TemporaryDirectory() as scratch:
        plain, site = make_environment(Path(scratch, "plain"))
        installed, _ = make_environment(Path(scratch, "installed"), pth=True)
        uncompiled, bare_site = make_environment(Path(scratch, "uncompiled"))
        hooked = base | {"PYTHONPATH": str(site / "davit_hook")}
        no_bytecode = {"PYTHONPATH": str(bare_site / "davit_hook"), "PYTHONDONTWRITEBYTECODE": "1"}
        cases = {
            "No hook": (plain, base),
            "`davit run`, `davit serve`": (plain, hooked),
            "`davit patches install`": (installed, base),
            "`davit run`, no bytecode": (uncompiled, base | no_bytecode),
            "`davit run`, `DAVIT_PATCHES_PATH` set": (
                plain,
                hooked | {"DAVIT_PATCHES_PATH": scratch},
            ),
        }
        for name, (python, environ) in cases.items():  # This also writes the bytecode.
            check = f"import sys; assert ('davit_patches' in sys.modules) == {name != 'No hook'}"
            milliseconds(python, environ, check)
        # In turns, so that a busy moment slows all cases alike.
        rounds = [{name: milliseconds(*case) for name, case in cases.items()} for _ in range(RUNS)]
    lines = [
        f"`python -c pass`, median of {RUNS} runs, Python {platform.python_version()}. "
        f"The target is under {TARGET_MS:g} ms added.",
        "",
        "| Case | Time (ms) | Added (ms) |",
        "|---|---|---|",
    ]
    for name in cases:
        total = statistics.median(each[name] for each in rounds)
        added = statistics.median(each[name] - each["No hook"] for each in rounds)
        lines.append(f"| {name} | {total:.2f} | {added:.2f} |")
    return "\n".join(lines)
