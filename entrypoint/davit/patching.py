"""`davit patches` and `davit run`. Each command prints, and returns its exit status."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import davit_patches
from davit.errors import Fault, Refusal
from davit_patches import catalog, environment, status

# What a shell answers, so that scripts can tell these from the command's own statuses.
NOT_EXECUTABLE, NOT_FOUND = 126, 127


def list_patches() -> int:
    """Judge by the installed source, which takes no import of vLLM."""
    _print_table(status.survey())
    if Path(environment.pth_file()).exists():
        print("\nInstalled: every Python of this environment has the active patches.")
    else:
        print(
            "\nActive patches apply under `davit serve` and `davit run`."
            " For every program: `davit patches install`."
        )
    return 0


def verify_patches() -> int:
    statuses = davit_patches.verify()
    _print_table(statuses)
    broken = [each.id for each in statuses if each.state == "broken"]
    if broken:
        print(f"Broken: {', '.join(broken)}", file=sys.stderr)
    return 1 if broken else 0


def install() -> int:
    # A broken patch would stop every program of the environment from importing its package.
    faults = [_fault(each) for each in status.survey() if each.state == "broken"]
    if faults:
        return _refuse(*faults)
    path = Path(environment.pth_file())
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    try:
        draft.write_text(environment.PTH_TEXT)
        draft.chmod(0o644)
        draft.replace(path)  # A Python that starts just now must not read half a line.
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        fix = "run this as the owner of the environment, or use `davit run -- COMMAND`"
        return _refuse(Fault(str(path), f"cannot be written: {error.strerror}", fix))
    print(f"Wrote {path}\nEvery Python of this environment that starts from now on is patched.")
    print("Do the same on every node, and restart Ray if it is running.")
    return 0


def uninstall() -> int:
    path = Path(environment.pth_file())
    try:
        path.unlink()
    except FileNotFoundError:
        print("The patches are not installed in this environment.")
    except OSError as error:
        fix = "run this as the owner of the environment"
        return _refuse(Fault(str(path), f"cannot be removed: {error.strerror}", fix))
    else:
        print(f"Removed {path}")
    return 0


def run(command: Sequence[str]) -> int:
    """Become `command`, with the hook in it and its children. Returns only if that fails."""
    if not command or not command[0]:
        return _refuse(Fault("davit run", "no command given", "davit run -- python train.py"))
    # Only the patch files are checked: the command may use another environment's vLLM.
    faults = [_fault(status.Status(e.id, "broken", e.error)) for e in catalog.entries() if e.error]
    if faults:
        return _refuse(*faults)
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and the command would inherit that.
    ignored = {
        each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGPIPE, signal.SIGXFSZ)
    }
    try:
        os.execvpe(command[0], list(command), davit_patches.activate(os.environ))
    except OSError as error:
        for each, handler in ignored.items():
            signal.signal(each, handler)
        fix = "name a program on PATH, as in `davit run -- python train.py`"
        _refuse(Fault(command[0], f"cannot be run: {error.strerror}", fix))
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE


def _fault(broken: status.Status) -> Fault:
    if broken.id in (catalog.OFF, catalog.PATH):
        return Fault(broken.id, broken.detail, "correct the variable, or unset it")
    return Fault(broken.id, broken.detail, f"to go on without it, add {broken.id} to {catalog.OFF}")


def _refuse(*faults: Fault) -> int:
    print(Refusal(*faults), file=sys.stderr)
    return Refusal.exit_status


def _print_table(statuses: Sequence[status.Status]) -> None:
    width = max(len(each.id) for each in statuses)
    for name, state, detail in [("PATCH", "STATE", "DETAIL"), *statuses]:
        print(f"{name:<{width}}  {state:<10}  {detail}")
