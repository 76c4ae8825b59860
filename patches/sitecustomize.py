"""Switches Davit's patches on in every Python that has this folder on its PYTHONPATH."""

import os
import sys

# That Python may belong to another environment, so davit_patches is taken from where this file
# came with it: beside it in a checkout, one folder up in a wheel.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:0] = [_here, os.path.dirname(_here)]
try:
    from davit_patches import hook
finally:
    del sys.path[:2]

hook.start()
hook.run_shadowed_sitecustomize(_here)
