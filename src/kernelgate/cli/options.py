"""The options that several commands take."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class CommandWithPassedArguments(TyperCommand):
    """A command that keeps the arguments after `--` for another program, and parses the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["passed_on"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


class DeviceName(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


class SuiteName(StrEnum):
    pr = "pr"
    nightly = "nightly"


Device = Annotated[DeviceName, typer.Option(help="auto uses the GPU if there is one.")]
Suite = Annotated[SuiteName, typer.Option(help="Which suite of cases to run.")]
Seed = Annotated[
    int | None,
    typer.Option(help="The seed of the trials. By default KERNELGATE_SEED, or a new one."),
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Limit on each step of a candidate. Default: 300."),
]
BuildTimeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Limit on compiling. Default: 900.")
]
Json = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write JSON here; - is standard output.")
]
Spec = Annotated[
    str, typer.Argument(help="A YAML file, a spec's name, or another benchmark's problem.")
]
Specs = Annotated[list[str] | None, typer.Argument(metavar="[SPEC]...")]
CANDIDATE_HELP = "A file that defines ModelNew, or package.module:function."
Candidate = Annotated[str, typer.Argument(help=CANDIDATE_HELP)]
Cases = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Run only this case. Repeatable.")
]
Dtype = Annotated[
    str | None, typer.Option(metavar="NAME", help="Run the model and its inputs in this precision.")
]
RequireKernel = Annotated[bool, typer.Option(help="Reject a candidate that uses no custom kernel.")]
Sanitize = Annotated[bool, typer.Option("--sanitize", help="Also run compute-sanitizer.")]
Verbose = Annotated[
    int,
    typer.Option(
        "--verbose",
        "-v",
        count=True,
        show_default=False,
        metavar="",
        help="Show each stage. -vv also shows what the candidate prints.",
    ),
]

FOLDER = Path(".kernelgate/history")
REMOTE, BRANCH = "origin", "kernelgate-history"

Folder = Annotated[
    Path,
    typer.Option(
        "--history", metavar="DIR", envvar="KERNELGATE_HISTORY", help="The history folder."
    ),
]
Remote = Annotated[str, typer.Option(metavar="NAME", help="A git remote, or its address.")]
Branch = Annotated[str, typer.Option(metavar="NAME", help="The branch that holds the runs.")]

_CONFINEMENT = {
    "confine": Annotated[
        bool | None,
        typer.Option(
            help="Keep the candidate from your files and the network. "
            "Default: on, except for check."
        ),
    ],
    "allow_read": Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Let a confined candidate read this. Repeatable."),
    ],
    "allow_write": Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Let a confined candidate change this. Repeatable."),
    ],
    "max_memory": Annotated[
        float | None,
        typer.Option(metavar="GIB", help="Limit on its memory. Default: half of the machine's."),
    ],
    "max_processes": Annotated[
        int | None, typer.Option(metavar="N", help="Limit on its processes. Default: 256.")
    ],
    "max_file_size": Annotated[
        float | None, typer.Option(metavar="GIB", help="Limit on each file it writes. Default: 32.")
    ],
}


def with_confinement_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of confinement to a command, which reads them from its context."""

    @wraps(command)
    def extended(**given: object) -> None:
        command(**{name: value for name, value in given.items() if name not in _CONFINEMENT})

    own = list(inspect.signature(command).parameters.values())
    added = [
        own[-1].replace(name=name, annotation=kind, default=None)
        for name, kind in _CONFINEMENT.items()
    ]
    extended.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    extended.__annotations__ = command.__annotations__ | _CONFINEMENT
    return extended
