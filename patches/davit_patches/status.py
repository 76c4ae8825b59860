"""Says which patches are in force here."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

from davit_patches import catalog, hook, importer, installed, versions
from davit_patches.api import PatchError


class Status(NamedTuple):
    id: str
    state: Literal["active", "not needed", "broken", "off"]
    detail: str


def due(releases: Mapping[str, str], environ: Mapping[str, str] | None = None) -> tuple[str, ...]:
    return tuple(
        entry.id
        for entry in catalog.entries(environ)
        if entry.patch and entry.patch.package in releases
        if any(
            versions.judge(releases[entry.patch.package], t.since, t.fixed) != versions.Verdict.NO
            for t in entry.patch.targets
        )
    )


def survey(environ: Mapping[str, str] | None = None) -> list[Status]:
    """Judge each patch by the installed source, importing none of it."""
    environ = os.environ if environ is None else environ
    return [_survey(entry, environ) for entry in catalog.entries(environ)]


def _survey(entry: catalog.Entry, environ: Mapping[str, str]) -> Status:
    if entry.off:
        return Status(entry.id, "off", f"by {catalog.OFF}")
    if entry.patch is None:
        return Status(entry.id, "broken", entry.error)
    package = installed.find(entry.patch.package, environ)
    if package is None:
        return Status(entry.id, "not needed", f"{entry.patch.package} is not installed")
    here = f"{package.name} {package.version}"
    if not versions.is_known(package.version):
        here += f" (taken for the newest; if not, set {installed.version_variable(package.name)})"
    try:
        targets = catalog.due_targets(entry.patch, package)
    except PatchError as error:
        return Status(entry.id, "broken", f"{here}: {error}")
    if targets:
        return Status(entry.id, "active", here)
    return Status(entry.id, "not needed", f"{here}; it is for {entry.patch.releases}")


def verify() -> list[Status]:
    # A failure here comes up again below, under the name of its patch.
    with contextlib.suppress(PatchError):
        hook.install()
    return [_verify(entry) for entry in catalog.entries()]


def _verify(entry: catalog.Entry) -> Status:
    status = _survey(entry, os.environ)
    if status.state != "active":
        return status
    assert entry.patch
    package = installed.find(entry.patch.package, os.environ)
    assert package
    for target in catalog.due_targets(entry.patch, package):
        try:
            module = importlib.import_module(target.module)
        except Exception as error:
            why = f"{target.module} cannot be imported: {type(error).__name__}: {error}"
            return Status(entry.id, "broken", importer.failures.get(entry.id, why))
        if entry.id not in getattr(module, importer.APPLIED, ()):
            why = f"{target.module} was imported without it"
            return Status(entry.id, "broken", importer.failures.get(entry.id, why))
    return status


def fingerprint(environ: Mapping[str, str] | None = None) -> str:
    environ = os.environ if environ is None else environ
    parts = []
    for name in hook.PACKAGES:
        package = installed.find(name, environ)
        parts.append(f"{name} {package.version if package else 'not installed'}")
    for entry in catalog.entries(environ):
        if _survey(entry, environ).state == "active":
            with open(entry.path, "rb") as file:
                parts.append(f"{entry.id}@{hashlib.sha256(file.read()).hexdigest()[:8]}")
    return ", ".join(parts)
