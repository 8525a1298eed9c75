"""The command that sets up a user's repository."""

from pathlib import Path
from typing import Annotated

import typer

from kernelgate.cli.options import Json

app = typer.Typer()

Problem = Annotated[
    Path | None,
    typer.Option(
        "--from",
        metavar="PROBLEM",
        readable=False,
        help="Make the spec from this KernelBench problem file, in place of the example.",
    ),
]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(readable=False, help="The repository's root.")] = Path(),
    problem: Problem = None,
    json: Json = None,
) -> None:
    """Write a working spec, kernel, noxfile and workflow. No file is ever overwritten."""
    # Imported here, so that neither `--help` nor the example waits for PyTorch.
    from kernelgate.cli.output import command_output
    from kernelgate.starter.project import example, start
    from kernelgate.text import harmless

    with command_output(json) as out:
        if problem is None:
            started = start(folder, example())
        else:
            from kernelgate.starter.conversion import convert

            started = start(folder, convert(problem, folder))
        lines = [
            *(f"wrote {name}" for name in started.written),
            *(f"kept  {name}" for name in started.kept),
            *(f"\nnote: {finding.message}" for finding in started.findings),
            "\nNext:",
            *(f"{number}. {step}" for number, step in enumerate(started.next_steps, 1)),
        ]
        print(harmless("\n".join(lines)))
        out.json_text = started.model_dump_json(indent=2)
