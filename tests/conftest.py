import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """However pytest was started, run it in a network namespace with no route out."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if os.environ.get("DAVIT_ISOLATED"):
        return
    config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
    isolate = str(ROOT / "scripts/isolate")
    os.execv(isolate, [isolate, sys.executable, "-m", "pytest", *config.invocation_params.args])
