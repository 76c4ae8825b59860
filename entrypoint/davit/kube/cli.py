"""`davit kube ...`. Each command imports what it needs, to keep `davit plan` quick."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from davit.errors import DavitError, Fault, Refusal

TERMINATION_LOG = Path("/dev/termination-log")

app = typer.Typer(help="What the chart's hook Jobs run.", no_args_is_help=True)


@app.command()
def plan(values: Path) -> None:
    """Plan a release, and check that its Secrets are there."""
    from davit.kube.preflight import preflight

    with _job():
        print(preflight(values, os.environ))


@app.command()
def rollout(order: Path) -> None:
    """Bring each replica to the release's settings, one at a time."""
    from davit.kube.api import Api
    from davit.kube.rollout import Order, Rollout

    with _job():
        wanted = Order.of(_read(order))
        Rollout(Api.connect(wanted.namespace), wanted).run()


@app.command()
def test(urls: Path) -> None:
    """Ask each engine for a completion."""
    from davit.kube.ask import ask

    with _job():
        for engine, url in _read(urls).items():
            print(f"{engine}: {ask(url, os.environ.get('VLLM_API_KEY'))}")


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        fix = "give the JSON file that the chart mounts in its hook Job"
        raise Refusal(Fault(str(path), str(error), fix)) from None


@contextmanager
def _job() -> Iterator[None]:
    """Ends when Helm deletes the Job, and leaves the reason for a failure in the pod's status."""
    # Process 1 ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except DavitError as error:
        print(error, file=sys.stderr)
        if TERMINATION_LOG.exists():
            with suppress(OSError):
                TERMINATION_LOG.write_text(str(error)[:4000])
        raise typer.Exit(error.exit_status) from None
