"""What a patch file uses: its declaration, and two ways to wrap upstream code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from davit_patches import versions


class PatchError(RuntimeError):
    """A patch is due and cannot be applied. Not an ImportError: vLLM swallows many of those."""


@dataclass(frozen=True)
class Target:
    """One module to mend, on the releases from `since` up to but not including `fixed`."""

    module: str
    apply: Callable[[ModuleType], None]
    since: str
    fixed: str | None = None
    marks: Sequence[str] = ()
    """Pieces of the module's source that the patch relies on. Without one, it is broken."""

    def __post_init__(self) -> None:
        if isinstance(self.marks, str):
            raise TypeError("marks must be a list of strings, not one string")
        if not callable(self.apply):
            raise TypeError("apply must be a function that takes the module")
        versions.check_range(self.since, self.fixed)


@dataclass(frozen=True)
class Patch:
    """A patch file sets PATCH to one of these. The file's name, with dashes, is its id."""

    symptom: str
    """The error message that users search for, or what they see if there is none."""
    remedy: str
    upstream: str
    retire: str
    """When the patch can go."""
    targets: Sequence[Target]

    def __post_init__(self) -> None:
        if len({target.module.partition(".")[0] for target in self.targets}) != 1:
            raise ValueError("a patch needs at least one target, and all in one package")

    @property
    def package(self) -> str:
        return self.targets[0].module.partition(".")[0]

    @property
    def releases(self) -> str:
        """The whole range, as a requirement: "vllm >=0.11.1, <0.23.0"."""
        since = min((target.since for target in self.targets), key=versions.order)
        ends = [target.fixed for target in self.targets if target.fixed]
        if len(ends) < len(self.targets):
            return f"{self.package} >={since}"
        return f"{self.package} >={since}, <{max(ends, key=versions.order)}"


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], takes: Sequence[str] = ()) -> None:
    """Make the function or method `owner.name` call `wrapper(original, *args, **kwargs)`.

    `takes` names the parameters that the original must begin with.
    """
    where = f"{owner.__name__}.{name}"
    found = inspect.getattr_static(owner, name, None)
    kind = type(found) if isinstance(found, (staticmethod, classmethod)) else None
    original: Any = getattr(found, "__func__", found)
    if not callable(original):
        raise PatchError(f"{where} is no longer a function")
    parameters = list(inspect.signature(original).parameters)
    if parameters[: len(takes)] != list(takes):
        raise PatchError(f"{where} takes ({', '.join(parameters)}), not ({', '.join(takes)})")

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, kind(wrapped) if kind else wrapped)


_intercepting = threading.RLock()


@contextlib.contextmanager
def intercept(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Like `wrap` for a module's function, but only inside the block and only for this thread.

    Other threads' blocks wait for this one, so keep it short.
    """
    with _intercepting:
        original, thread = getattr(owner, name), threading.get_ident()

        def intercepted(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        setattr(owner, name, intercepted)
        try:
            yield
        finally:
            setattr(owner, name, original)
