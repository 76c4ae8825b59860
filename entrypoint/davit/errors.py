"""The two ways in which a command ends badly. Neither prints a traceback."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong: where (a key, file or host), what, and a way out."""

    key: str
    message: str
    fix: str = ""

    def __str__(self) -> str:
        text = f"{self.key}: {self.message}" if self.key else self.message
        return f"{text}\n  Fix: {self.fix}" if self.fix else text


class DavitError(Exception):
    """Carries every fault found, so that the user can mend them in one go."""

    exit_status = 1
    heading = "Failed"

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join([f"{self.heading}:", *(f"- {fault}" for fault in self.faults)])


class Refusal(DavitError):
    """The input cannot work. Nothing was started."""

    exit_status = 2
    heading = "Refused"


class Failure(DavitError):
    """Something went wrong while running."""
