"""The command line: its commands and options. `commands` does the work."""

from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kernelgate import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class DeviceName(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


class SuiteName(StrEnum):
    pr = "pr"
    nightly = "nightly"


Device = Annotated[DeviceName, typer.Option(help="auto takes the GPU if there is one.")]
Suite = Annotated[SuiteName, typer.Option(help="The cases to take.")]
Seed = Annotated[int | None, typer.Option(help="The seed of the trials. A new one by default.")]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Limit on each step of a candidate's code: 300."),
]
BuildTimeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Limit on compiling a candidate: 900.")
]
Json = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write JSON here; - is standard output.")
]


class _PassesOn(TyperCommand):
    """Keeps what follows `--` apart from the command's own arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["passed_on"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"kernelgate {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """CI for GPU kernels.

    Exit codes: 0 passed, 1 a verdict against the kernel, 2 bad usage or a bad spec, 3 this machine
    could not do it.
    """


# Each command imports `commands` itself, so that `--help` does not wait for PyTorch.


@app.command(cls=_PassesOn)
def run(
    context: typer.Context,
    specs: Annotated[list[str] | None, typer.Argument(metavar="[SPEC]...")] = None,
    suite: Suite = SuiteName.pr,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
) -> None:
    """Build, check and time specs.

    With no SPEC, those of ./specs, or else the bundled ones.
    Arguments after -- go to pytest, such as -k, -x, --junitxml and --benchmark-compare.
    """
    from kernelgate.cli import commands

    with commands.session(json) as out:
        settings = commands.make_settings(device, seed, timeout, build_timeout)
        commands.run(out, specs or [], suite.value, settings, context.meta["passed_on"])


@app.command()
def check(
    spec: Annotated[str, typer.Argument(help="A YAML file, a spec's name or a problem file.")],
    candidate: Annotated[str | None, typer.Argument(help="A file that defines ModelNew.")] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Check this case alone.")
    ] = None,
    suite: Suite = SuiteName.pr,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
) -> None:
    """Check that a candidate, the spec's own by default, is right."""
    from kernelgate.cli import commands

    with commands.session(json) as out:
        settings = commands.make_settings(device, seed, timeout, build_timeout)
        commands.check(out, spec, candidate, case or [], suite.value, settings)


@app.command()
def build(
    targets: Annotated[list[str] | None, typer.Argument(metavar="[SPEC|CANDIDATE]...")] = None,
    device: Device = DeviceName.auto,
    timeout: BuildTimeout = None,
    json: Json = None,
) -> None:
    """Compile candidates, and list their kernels' resources."""
    from kernelgate.cli import commands

    with commands.session(json) as out:
        commands.build(out, targets or [], commands.make_settings(device, 0, timeout, timeout))


@app.command()
def gpu(json: Json = None) -> None:
    """Describe the card."""
    from kernelgate.cli import commands

    with commands.session(json) as out:
        commands.gpu(out)
