"""The command that runs another command in the repository's container."""

from pathlib import Path
from typing import Annotated

import typer

from kernelgate.cli.options import CommandWithPassedArguments

app = typer.Typer()


@app.command(cls=CommandWithPassedArguments, options_metavar="[OPTIONS] -- COMMAND...")
def container(
    context: typer.Context,
    file: Annotated[Path, typer.Option(metavar="DOCKERFILE", help="What to build.")] = Path(
        "Dockerfile"
    ),
    build_arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A build argument. Repeatable.")
    ] = None,
) -> None:
    """Build the image, and run a command in it.

    This folder is mounted at /checkout, and the container gets the GPU that KERNELGATE_GPU names.
    """
    from kernelgate.container.launch import launch

    raise typer.Exit(launch(context.meta["passed_on"], Path.cwd(), file, build_arg or []))
