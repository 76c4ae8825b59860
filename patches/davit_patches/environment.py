"""Puts the hook into other interpreters: through PYTHONPATH, or for good with a .pth file."""

from __future__ import annotations

import os
import site
import sysconfig
from collections.abc import Mapping

from davit_patches import catalog

_PARENT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# Python runs the lines of a .pth file that begin with "import". Should Davit be uninstalled and
# this file stay behind, it does nothing.
PTH_TEXT = """\
# Written by `davit patches install`, removed by `davit patches uninstall`.
import sys; exec("try: import davit_patches.hook as h\\nexcept ModuleNotFoundError: pass\\n\
else: h.start()", {})
"""


def hook_folder() -> str:
    """The folder with Davit's sitecustomize.py, and nothing else that could shadow a module."""
    in_wheel = os.path.join(_PARENT, "davit_hook")
    return in_wheel if os.path.isdir(in_wheel) else _PARENT


def activate(environ: Mapping[str, str]) -> dict[str, str]:
    folder = hook_folder()
    before = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    paths = [folder, *(entry for entry in before if entry != folder)]
    result = {**environ, "PYTHONPATH": os.pathsep.join(paths)}
    if environ.get(catalog.PATH):  # Children, Ray's workers among them, run in other folders.
        places = filter(None, environ[catalog.PATH].split(os.pathsep))
        result[catalog.PATH] = os.pathsep.join(map(os.path.abspath, places))
    return result


def pth_file() -> str:
    """Where `davit patches install` writes: in the site-packages that holds Davit."""
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    folder = _PARENT if _PARENT in sites else sysconfig.get_path("purelib")
    return os.path.join(folder, "davit_patches.pth")
