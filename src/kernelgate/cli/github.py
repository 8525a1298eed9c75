"""The commands that show results on GitHub."""

import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
github = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Show results in a GitHub Actions job."
)
app.add_typer(github, name="github")

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", readable=False, help="Files written by --json."),
]

# Each command imports its implementation itself, to keep `--help` fast.


@github.command()
def annotate(files: Files) -> None:
    """Mark the failing source lines, and write the job's summary. Exit 0 whatever the verdict."""
    from kernelgate.cli.output import command_output
    from kernelgate.git import Repository
    from kernelgate.github.annotations import append_summary, commands
    from kernelgate.github.results import ResultFile

    with command_output(None):
        outcomes, repository = [*map(ResultFile.read, files)], Repository.around_here()
        for command in commands(outcomes, (repository.root if repository else Path()).resolve()):
            print(command)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            append_summary(outcomes, Path(summary))


@github.command()
def issue(files: Files) -> None:
    """Keep one issue open while any FILE has failed or is missing. Exit 0 whatever the verdict."""
    from kernelgate.cli.output import command_output
    from kernelgate.github.results import ResultFile
    from kernelgate.github.tracking import track

    with command_output(None):
        print(f"kernelgate github issue: {track([*map(ResultFile.read, files)])}")


@github.command()
def comment(files: Files) -> None:
    """Post the results as one comment on the pull request. Exit 0 whatever the verdict."""
    from kernelgate.cli.output import command_output
    from kernelgate.github.comment import comment
    from kernelgate.github.results import ResultFile

    with command_output(None):
        print(f"kernelgate github comment: {comment([*map(ResultFile.read, files)])}")
