"""Declares the commands that make one night of a suite's parts."""

from pathlib import Path
from typing import Annotated

import typer

from kernelgate.cli.options import BRANCH, FOLDER, REMOTE, Branch, Folder, Json, Remote

app = typer.Typer()

# Each command imports its implementation itself, to keep `--help` fast.


@app.command()
def merge(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", readable=False, help="Records, or files of `history check --json`."
        ),
    ],
    json: Json = None,
) -> None:
    """Merge the parts of a suite that was split with `run --shard`."""
    if json and Path(json).resolve() in map(Path.resolve, files):
        raise typer.BadParameter("it would replace one of the parts", param_hint="--json")
    from kernelgate.cli import merge
    from kernelgate.cli.output import command_output

    with command_output(json) as out:
        merge.merge(out, files)


@app.command()
def publish(
    parts: Annotated[
        list[Path],
        typer.Argument(
            metavar="FOLDER...", readable=False, help="Each runner's record.json and history.json."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the merged files and the site.")
    ],
    night: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Replace an earlier night of this name and commit."),
    ] = None,
    folder: Folder = FOLDER,
    remote: Remote = REMOTE,
    branch: Branch = BRANCH,
) -> None:
    """Merge a night's parts, push it to the history's branch, and write the report.

    It exits 0 whatever the night's verdict.
    """
    if out.resolve() in map(Path.resolve, parts):
        raise typer.BadParameter("it would replace the files of a part", param_hint="--out")
    from kernelgate.cli import publish
    from kernelgate.cli.output import command_output

    with command_output(str(out / "push.json")) as output:
        publish.publish(output, parts, out, night, folder, remote, branch)
