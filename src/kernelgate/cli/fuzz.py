"""Declares `kernelgate fuzz`."""

from typing import Annotated

import typer

from kernelgate.cli.options import (
    CANDIDATE_HELP,
    BuildTimeout,
    Cases,
    Device,
    DeviceName,
    Json,
    Seed,
    Spec,
    Suite,
    SuiteName,
    Timeout,
    Verbose,
)
from kernelgate.cli.startup import warm_up

app = typer.Typer()


@app.command()
def fuzz(
    context: typer.Context,
    spec: Spec,
    candidate: Annotated[str | None, typer.Argument(help=CANDIDATE_HELP)] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            "--for", "--seconds", metavar="SECONDS", help="How long to search. Default: 60."
        ),
    ] = None,
    case: Cases = None,
    suite: Suite = SuiteName.pr,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Search a spec's domain for a failure.

    It is shrunk and saved beside the spec, and every later check replays it.
    """
    warm_up(timing=False)
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.fuzz(out, spec, candidate, options)
