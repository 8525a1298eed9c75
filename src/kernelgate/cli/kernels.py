"""Declares the commands that work on one version of a kernel. `commands` implements them."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernelgate.cli.options import (
    CANDIDATE_HELP,
    FOLDER,
    BuildTimeout,
    Candidate,
    Cases,
    CommandWithPassedArguments,
    Device,
    DeviceName,
    Dtype,
    Folder,
    Json,
    RequireKernel,
    Sanitize,
    Seed,
    Spec,
    Specs,
    Suite,
    SuiteName,
    Timeout,
    Verbose,
    with_confinement_options,
)
from kernelgate.cli.startup import warm_up

app = typer.Typer()

_PROFILE = "Also measure memory, launches, energy and Nsight Compute's counters."


# Each command imports `commands` itself, so that `--help` does not wait for PyTorch.


@app.command(cls=CommandWithPassedArguments)
def run(
    context: typer.Context,
    specs: Specs = None,
    suite: Suite = SuiteName.pr,
    sanitize: Sanitize = False,
    profile: Annotated[
        bool | None, typer.Option(help=f"{_PROFILE} On by default for nightly.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option("--fuzz", metavar="SECONDS", help="Also search each spec for this long."),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="K/N", help="Run part K of N, balanced by the history.")
    ] = None,
    folder: Folder = FOLDER,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Build, check and time specs.

    Without SPEC, it runs the specs in ./specs, or else the bundled ones.
    Arguments after -- go to pytest, such as -k, -x, --junitxml and --benchmark-compare.
    """
    warm_up()
    from kernelgate.cli import commands

    with commands.set_up(context, progress=False) as (out, options):
        commands.run(out, specs or [], options, context.meta["passed_on"], verbose, shard, folder)


@app.command()
@with_confinement_options
def check(
    context: typer.Context,
    spec: Spec,
    candidate: Annotated[str | None, typer.Argument(help=CANDIDATE_HELP)] = None,
    case: Cases = None,
    trial: Annotated[
        str | None, typer.Option(metavar="NAME", help="Replay only this trial, probe or find.")
    ] = None,
    size: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Replay the trial with this size.")
    ] = None,
    debug: Annotated[
        bool,
        typer.Option("--debug", help="Run in this process, and open pdb at the first failure."),
    ] = False,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Save each failure's tensors, and a script that reruns it."
        ),
    ] = None,
    suite: Suite = SuiteName.pr,
    dtype: Dtype = None,
    sanitize: Sanitize = False,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Check that a candidate is correct. The default is the spec's own candidate."""
    warm_up(timing=False)
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.check(out, spec, candidate, options, size or [], verbose)


@app.command("eval")
@with_confinement_options
def evaluate(
    context: typer.Context,
    spec: Spec,
    candidate: Candidate,
    case: Cases = None,
    suite: Suite = SuiteName.pr,
    dtype: Dtype = None,
    require_kernel: RequireKernel = False,
    sanitize: Sanitize = False,
    profile: Annotated[bool, typer.Option(help=_PROFILE)] = True,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Lint, build, check, time and profile a candidate."""
    warm_up()
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.evaluate(out, spec, candidate, options, verbose)


@app.command("batch")
@with_confinement_options
def batch_command(
    context: typer.Context,
    manifest: Annotated[
        Path,
        typer.Argument(
            help='JSON lines such as {"problem": "p.py", "candidate": "c.py"}, '
            "or a folder of KernelBench's generations."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The results file. A rerun resumes from it."),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")
    ] = None,
    in_flight: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=64,
            help="Evaluations at once on each GPU. Default: three for four cores, at most 12.",
        ),
    ] = None,
    suite: Suite = SuiteName.pr,
    dtype: Dtype = None,
    require_kernel: RequireKernel = False,
    sanitize: Sanitize = False,
    profile: Annotated[bool, typer.Option(help=_PROFILE)] = False,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Evaluate many candidates on all GPUs, and report fast_p and pass@k."""
    is_folder = os.path.isdir(manifest)  # noqa: PTH112 (Path.is_dir raises on some bad names)
    beside = manifest.resolve() if is_folder else manifest.parent / manifest.stem
    results = out or Path(f"{beside}.results.jsonl")
    if json and Path(json).resolve() in (manifest.resolve(), results.resolve()):
        raise typer.BadParameter(
            "it would replace the manifest or the results", param_hint="--json"
        )
    warm_up()
    from kernelgate.cli import batch, commands

    with commands.set_up(context, progress=False) as (output, options):
        batch.batch(output, manifest, results, options, ray, in_flight)


@app.command()
def audit(
    context: typer.Context,
    specs: Specs = None,
    suite: Suite = SuiteName.pr,
    dtype: Dtype = None,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Find wrong kernels that a spec would not catch."""
    warm_up(timing=False)
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.audit(out, specs or [], options)


@app.command()
def lint(
    context: typer.Context,
    candidate: Annotated[str, typer.Argument(help="A file that defines ModelNew.")],
    require_kernel: RequireKernel = True,
    json: Json = None,
) -> None:
    """Check a candidate's source, without running it."""
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.lint(out, candidate, options)


@app.command()
def build(
    context: typer.Context,
    targets: Annotated[list[str] | None, typer.Argument(metavar="[SPEC|CANDIDATE]...")] = None,
    device: Device = DeviceName.auto,
    timeout: BuildTimeout = None,
    json: Json = None,
    verbose: Verbose = 0,
) -> None:
    """Compile candidates, and list their kernels' resources."""
    warm_up()
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, options):
        commands.build(out, targets or [], options)


@app.command()
@with_confinement_options
def serve(
    context: typer.Context,
    problem: Spec,
    dtype: Dtype = None,
    require_kernel: RequireKernel = False,
    device: Device = DeviceName.auto,
    seed: Seed = None,
    timeout: Timeout = None,
    build_timeout: BuildTimeout = None,
) -> None:
    """Serve tools for a model that writes kernels. Uses MCP on standard input and output."""
    from kernelgate.cli import commands
    from kernelgate.tools import _serving

    with commands.set_up(context, progress=False) as (_, options):
        _serving.serve(problem, options)


@app.command()
def gpu(context: typer.Context, json: Json = None) -> None:
    """Describe the GPU."""
    from kernelgate.cli import commands

    with commands.set_up(context) as (out, _):
        commands.gpu(out)
