"""The command that runs a night on one runner."""

import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelgate.cli.options import (
    FOLDER,
    CommandWithPassedArguments,
    Device,
    DeviceName,
    Folder,
    Sanitize,
)
from kernelgate.errors import ExitCode, InputError

app = typer.Typer()


@app.command(
    cls=CommandWithPassedArguments,
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
)
def nightly(
    context: typer.Context,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the record and the verdict.")
    ] = Path("results/nightly"),
    fuzz: Annotated[
        float, typer.Option(metavar="SECONDS", help="Search each spec for this long.")
    ] = 60,
    shard: Annotated[str, typer.Option(metavar="K/N", help="Run part K of N.")] = "1/1",
    sanitize: Sanitize = False,
    folder: Folder = FOLDER,
    device: Device = DeviceName.auto,
) -> None:
    """Run the nightly suite of ./specs, add it to the history, and check the history.

    Other options go to `run`, and arguments after -- to pytest.
    """
    from kernelgate.cli.output import command_output

    record, verdict, junit = (out / name for name in ("record.json", "history.json", "junit.xml"))
    history, on = f"--history={folder}", f"--device={device}"
    run = ["run", "--suite=nightly", f"--fuzz={fuzz}", f"--shard={shard}", history, on]
    run += ["--sanitize"] if sanitize else []
    run += [*context.args, f"--json={record}", "--", f"--junitxml={junit}"]
    with command_output(None) as output:
        for file in (record, verdict, junit, out / "history.md"):  # an old one would look new
            file.unlink(missing_ok=True)
        if not Path("specs").is_dir():
            raise InputError(f"there is no folder specs/ in {Path.cwd()}")
        # The suite runs even if the finds could not be restored. They then stay open.
        codes = [_step("history", "restore", history)]
        if ExitCode.INTERRUPTED not in codes:
            codes.append(_step(*run, *context.meta["passed_on"]))
        if record.exists():  # the history needs the run most of all if a kernel failed
            codes.append(_step("history", "add", history, str(record)))
            files = f"--json={verdict}", f"--markdown={out / 'history.md'}"
            retime = ["--no-retime"] if ExitCode.INTERRUPTED in codes else []
            codes.append(_step("history", "check", history, on, *files, *retime))
        interrupted = ExitCode.INTERRUPTED in codes
        output.code = ExitCode.INTERRUPTED if interrupted else next(filter(None, codes), 0)


def _step(*words: str) -> int:
    """Runs a command in a new process, which returns its GPU memory and may crash by itself."""
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        signals.append(number)
        if number == signal.SIGTERM:  # a terminal sends SIGINT to the child too
            child.terminate()

    with subprocess.Popen([sys.executable, "-m", "kernelgate", *words]) as child:
        usual = {one: signal.signal(one, pass_on) for one in (signal.SIGINT, signal.SIGTERM)}
        child.wait()
    for number, handler in usual.items():
        signal.signal(number, handler)
    if signals:
        return ExitCode.INTERRUPTED
    return child.returncode if child.returncode >= 0 else ExitCode.MACHINE
