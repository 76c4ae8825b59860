"""Mends known defects of vLLM and Ray as they are imported. Standard library only.

Every interpreter under the hook imports this file, so it imports the rest only when asked.
"""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would cost more than the whole hook.
if TYPE_CHECKING:
    from collections.abc import Mapping

    from davit_patches.status import Status


def install_hook() -> None:
    """Patch this process: modules that are imported already now, the others as they arrive."""
    from davit_patches import hook

    hook.install()


def activate(environ: Mapping[str, str]) -> dict[str, str]:
    """A copy of `environ` in which every Python starts with the hook."""
    from davit_patches import environment

    return environment.activate(environ)


def due(versions: Mapping[str, str], environ: Mapping[str, str] | None = None) -> tuple[str, ...]:
    """The ids of the patches for these releases, such as {"vllm": "0.11.1", "ray": "2.61.0"}."""
    from davit_patches import status

    return status.due(versions, environ)


def fingerprint(environ: Mapping[str, str] | None = None) -> str:
    """One readable line, equal on two nodes if their vLLM, Ray and patches are the same."""
    from davit_patches import status

    return status.fingerprint(environ)


def verify() -> list[Status]:
    """Apply every due patch to this process, by importing its target, and say how each went."""
    from davit_patches import status

    return status.verify()
