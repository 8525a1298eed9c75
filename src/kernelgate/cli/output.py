"""Where a command's text and JSON go, and how its errors become exit codes."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import typer

from kernelgate.errors import ExitCode, InputError, MachineError, NeedsGpuError, as_machine_fault
from kernelgate.record import MACHINE_FAULT, NEEDS_GPU, not_run
from kernelgate.report.json_file import check_target, write_json


@dataclass
class Output:
    json_text: str | None = None
    code: int = ExitCode.PASSED


@contextmanager
def session(json_target: str | None) -> Iterator[Output]:
    """A command that ends in an error still writes JSON, so that none from before is left."""
    out, file = Output(), None
    with _stdout_kept(json_target == "-"):
        try:
            if json_target and json_target != "-":
                check_target(Path(json_target))
                file = Path(json_target)
            yield out
        except InputError as error:
            _refuse(out, ExitCode.BAD_INPUT, "bad_input", error)
        except Exception as error:
            code = NEEDS_GPU if isinstance(error, NeedsGpuError) else MACHINE_FAULT
            _refuse(out, ExitCode.MACHINE, code, as_machine_fault(error))
    if out.json_text and json_target == "-":
        print(out.json_text)
    elif out.json_text and file:
        try:
            write_json(file, out.json_text)
        except MachineError as error:
            _refuse(out, ExitCode.MACHINE, MACHINE_FAULT, error)
    raise typer.Exit(out.code)


def _refuse(out: Output, exit_code: ExitCode, code: str, error: Exception) -> None:
    print(f"error: {error}", file=sys.stderr)
    verdict = not_run(code, error)
    out.code, out.json_text = exit_code, json.dumps(verdict.model_dump(), indent=2)


@contextmanager
def _stdout_kept(wanted: bool) -> Iterator[None]:
    """Sends all text to standard error, by descriptor: a reference's C code may print too."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
