"""The command that sets up a user's repository."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelgate.cli.options import CommandWithPassedArguments, Json
from kernelgate.errors import InputError, unknown

if TYPE_CHECKING:
    from kernelgate.starter.project import Started, Starter

app = typer.Typer()

_OPTIONS = ("--from", "--reference", "--timeout", "--json")
_HEADINGS = {"guess": "Guessed", "fill_in": "To fill in, before the spec can run"}

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FOLDER|COMMAND",
        help="The repository's root, or this folder. Then the script or test that makes the call.",
    ),
]
Origin = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="FUNCTION|PROBLEM",
        help="In place of the example, draft a spec from one call of package.module:function, "
        "or convert a KernelBench problem file.",
    ),
]
Reference = Annotated[
    str | None,
    typer.Option(metavar="FUNCTION", help="The function that gives the right result."),
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Limit on the command. Default: 300.")
]


# Unknown options are kept, since they may belong to a command that has no `--` before it.
@app.command(cls=CommandWithPassedArguments, context_settings={"ignore_unknown_options": True})
def init(
    context: typer.Context,
    words: Words = None,
    origin: Origin = None,
    reference: Reference = None,
    timeout: Timeout = None,
    json: Json = None,
) -> None:
    """Write a spec, a kernel, a noxfile, workflows and a Dockerfile. No file is overwritten.

    To draft a spec from a real call: kernelgate init --from mylib:rms_norm --reference
    ref.py:rms_norm -- python demo.py
    """
    # Imported here, so that neither `--help` nor the example waits for PyTorch.
    from kernelgate.cli.output import command_output
    from kernelgate.starter.project import start
    from kernelgate.text import harmless

    with command_output(json) as out:
        folder, command = _folder_and_command(words or [], context.meta["passed_on"], origin)
        started = start(folder, _starter(folder, origin, reference, command, timeout))
        print(harmless("\n".join(_lines(started))))
        out.json_text = started.model_dump_json(indent=2)


def _folder_and_command(
    words: list[str], passed_on: list[str], origin: str | None
) -> tuple[Path, list[str]]:
    from kernelgate.starter.from_call import names_function
    from kernelgate.starter.from_call.program import starts_program

    takes_command = bool(origin and names_function(origin))
    has_folder = bool(words) and not (takes_command and not passed_on and starts_program(words[0]))
    for word in words if passed_on or not takes_command else words[: 1 + has_folder]:
        if word.startswith("-") and word != "-":
            raise InputError(unknown("option", word.partition("=")[0], _OPTIONS))
    if not takes_command and words[1:] and not starts_program(words[1]):
        raise InputError(f"init takes one folder, and got {' and '.join(words[:2])}")
    if not (takes_command or words) and len(passed_on) == 1 and not starts_program(passed_on[0]):
        return Path(passed_on[0]), []  # a folder may follow `--` too
    return Path(words[0] if has_folder else ""), [*words[has_folder:], *passed_on]


def _starter(
    folder: Path,
    origin: str | None,
    reference: str | None,
    command: list[str],
    timeout: float | None,
) -> "Starter":
    from kernelgate.limits import make_limits
    from kernelgate.starter.from_call import draft_from_call, names_function
    from kernelgate.starter.from_call.job import EXAMPLE
    from kernelgate.starter.project import example

    if origin and names_function(origin):
        limit_s = make_limits(timeout, None).call_s
        return draft_from_call(origin, reference, command, folder, limit_s)
    if reference or command or timeout is not None:
        raise InputError(
            "--reference, --timeout and a command need --from with a function, as "
            f"`package.module:function` or `file.py:function`. For example: {EXAMPLE}"
        )
    if origin is None:
        return example()
    from kernelgate.starter.conversion import convert

    return convert(Path(origin), folder)


def _lines(started: "Started") -> Iterator[str]:
    yield from (f"wrote {name}" for name in started.written)
    yield from (f"kept  {name}" for name in started.kept)
    for code, heading in _HEADINGS.items():
        if marks := [finding for finding in started.findings if finding.code == code]:
            yield f"\n{heading}:"
            yield from (f"  {mark.file}:{mark.line}: {mark.message}" for mark in marks)
    yield from (f"\nnote: {one.message}" for one in started.findings if one.code not in _HEADINGS)
    yield "\nNext:"
    yield from (f"{number}. {step}" for number, step in enumerate(started.next_steps, 1))
