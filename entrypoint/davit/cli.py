"""The command line. Each command imports what it needs, to keep `davit plan` quick."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import davit
from davit.errors import DavitError, Fault, Refusal
from davit.kube.cli import app as kube_app

if TYPE_CHECKING:
    from davit.values import Values

TERMINATION_LOG = Path("/dev/termination-log")
SERVE_OPTIONS = ("-f", "--values", "--set", "--join", "--address", "--pool")

app = typer.Typer(
    help="Plan, start and keep up vLLM across GPU nodes, from one values.yaml.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
patches_app = typer.Typer(help="Each patch, and whether it is active, not needed or broken here.")
app.add_typer(patches_app, name="patches")
app.add_typer(kube_app, name="kube", hidden=True)

Files = Annotated[
    list[str] | None,
    typer.Option("-f", "--values", metavar="FILE", help="A values file; later ones win."),
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One value, as in Helm.")
]
Join = Annotated[
    str | None,
    typer.Option(envvar="DAVIT_JOIN", metavar="HEAD[:PORT]", help="The head's name or address."),
]
Address = Annotated[
    str | None,
    typer.Option(
        envvar=["DAVIT_ADDRESS", "VLLM_HOST_IP"],
        metavar="IP",
        help="This node's address. Default: the one on its route to the head, or out.",
    ),
]
Pool = Annotated[
    str | None,
    typer.Option(envvar="DAVIT_POOL", help="This node's pool. Default: the one its GPUs fit."),
]
TextOrJson = Annotated[str, typer.Option("-o", "--output", help="text or json.")]


def _values(files: list[str] | None, sets: list[str] | None) -> Values:
    from davit.values import load_values

    paths = [Path(file) for file in files or ()]
    return load_values(paths, sets or (), text=os.environ.get("DAVIT_VALUES"))


def _is_json(output: str) -> bool:
    if output not in ("text", "json"):
        raise Refusal(Fault("--output", f"{output!r} is unknown", "use text or json"))
    return output == "json"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"davit {davit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def plan(
    files: Files = None,
    sets: Sets = None,
    vllm_version: Annotated[
        str | None, typer.Option(help="Default: the installed vLLM, else the pinned one.")
    ] = None,
    output: Annotated[
        str, typer.Option("-o", "--output", help="text, json, markdown or docker.")
    ] = "text",
) -> None:
    """Explain the layout, memory and flags, or refuse. Needs no GPU, vLLM or cluster."""
    gc.disable()  # the process is short-lived, and collecting would only slow it
    from davit.facts import gather
    from davit.plan import make_plan
    from davit.report import render

    values = _values(files, sets)
    facts = gather(values, os.environ, vllm_version=vllm_version)
    print(render(make_plan(values, facts), values, output))
    gc.freeze()


@app.command()
def serve(
    files: Files = None,
    sets: Sets = None,
    join: Join = None,
    address: Address = None,
    pool: Pool = None,
) -> None:
    """Run node 0 and keep its model up, or join it."""
    # Process 1 has no default action for it, and the node takes over only once it has children.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from davit.facts.gpus import live_gpus
    from davit.launch import serve as launcher
    from davit.launch.console import Console
    from davit.launch.node import Site
    from davit.rehearsal import is_on, machine

    console, role = Console(), launcher.Role(join or None, address or None, pool or None)
    try:
        values = _values(files, sets)
        own = launcher.locate(values, role, console)
        variables = {**os.environ, **values.vllm.env}
        gpus = machine.default_gpus() if is_on(variables) else live_gpus(variables)
        launch = launcher.settle(values, os.environ, gpus, own.ip)
        site = Site(lambda: live_gpus(variables))
        if is_on(variables):
            machine.check_release(launch.facts)
            launch, site = machine.simulated(launch), machine.site()
        console.announce(launch.plan, "simulated GPUs" if is_on(variables) else "GPUs")
        launcher.serve(launch, site, role, own, console)
    except DavitError as error:
        if TERMINATION_LOG.exists():  # Kubernetes shows it as the pod's last words
            with contextlib.suppress(OSError):
                TERMINATION_LOG.write_text(str(error)[:4000])
        raise


@app.command()
def rehearse(
    files: Files = None,
    sets: Sets = None,
    once: Annotated[bool, typer.Option("--once", help="Print one answer and exit.")] = False,
    placement_only: Annotated[
        bool, typer.Option("--placement-only", help="Only show where vLLM puts each rank.")
    ] = False,
    output: TextOrJson = "text",
    verbose: Annotated[
        bool, typer.Option("-v", "--verbose", help="Show vLLM's output as it comes.")
    ] = False,
) -> None:
    """The same launch on this machine, with simulated GPUs."""
    from davit.rehearsal import run

    run.rehearse(
        _values(files, sets),
        os.environ,
        once=once,
        placement_only=placement_only,
        as_json=_is_json(output),
        verbose=verbose,
    )


@app.command()
def doctor(
    files: Files = None,
    sets: Sets = None,
    join: Join = None,
    address: Address = None,
    pool: Pool = None,
    output: TextOrJson = "text",
) -> None:
    """Check this node and its replica. Values are optional."""
    from davit.facts.gpus import live_gpus
    from davit.launch.doctor import examine
    from davit.launch.serve import Role
    from davit.rehearsal import is_on

    as_json = _is_json(output)
    values = _values(files, sets) if files or sets or os.environ.get("DAVIT_VALUES") else None
    gpus = None if is_on(os.environ) else live_gpus(os.environ)
    role = Role(join or None, address or None, pool or None)
    findings = list(examine(values, os.environ, role, gpus))
    as_text = "\n".join(map(str, findings))
    print(json.dumps([asdict(each) for each in findings], indent=2) if as_json else as_text)
    raise typer.Exit(int(any(each.state == "failed" for each in findings)))


@app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def run(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run any program, and its children, with the patches: davit run -- python train.py"""
    from davit import patching

    raise typer.Exit(patching.run(command or []))


@patches_app.callback(invoke_without_command=True)
def _list_patches(context: typer.Context) -> None:
    from davit import patching

    if context.invoked_subcommand is None:
        raise typer.Exit(patching.list_patches())


@patches_app.command()
def verify() -> None:
    """Apply every due patch for real, and fail if one is broken."""
    from davit import patching

    raise typer.Exit(patching.verify_patches())


@patches_app.command()
def install() -> None:
    """Switch the patches on for every program of this Python environment."""
    from davit import patching

    raise typer.Exit(patching.install())


@patches_app.command()
def uninstall() -> None:
    """Undo `install`."""
    from davit import patching

    raise typer.Exit(patching.uninstall())


def main() -> None:
    arguments = sys.argv[1:]
    # So that `docker run IMAGE --set model.name=...` is enough.
    first = arguments[0].partition("=")[0] if arguments else None
    if first in SERVE_OPTIONS or (first is None and os.environ.get("DAVIT_VALUES")):
        arguments = ["serve", *arguments]
    try:
        app(arguments, prog_name="davit")
    except DavitError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
