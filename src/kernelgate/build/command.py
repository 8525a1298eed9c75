"""Runs a spec's `build` command, and turns its output into a build result or an error."""

import hashlib
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.build import cache
from kernelgate.build.built import Build
from kernelgate.build.diagnostics import (
    CompileError,
    Diagnostic,
    read_errors,
    read_machine_fault,
    read_resources,
)
from kernelgate.build.shell import variables
from kernelgate.credentials import redact
from kernelgate.errors import MachineError, NeedsGpuError

_LOG_READ_BYTES, _LOG_SHOWN = 1 << 24, 2000
_LONGEST_LINE = 2000  # longer lines are compiler commands, and make the regexes slow
_CANNOT_EXECUTE, _KILLED = (126, 127), (-9, 137)
_QUOTED_SOURCE = re.compile(r"\s*\d*\s+\|")
_ENTERED = re.compile(r"Entering directory [`'](.+)'")
_NO_PROGRAM = re.compile(
    r"^\S*sh: (?:line )?(?:\d+: )?\S+: (?:command )?not found"
    r"|^g?make\S*: [^\s:]+: (?:No such file or directory|Command not found)"
    r"|command '\S+' failed: No such file"
    r"|^error: \[Errno 2\] No such file or directory: '\S*(?:cc|\+\+|clang|cmake|ninja)[-\d]*'"
    r"|No CMAKE_\w+_COMPILER could be found|Could not find compiler set in|Ninja is required"
    r"|No module named '?(?:pip|setuptools|wheel)\b"
)
_NO_CUDA = re.compile(
    r"^\w+Error: .*(?:CUDA_HOME environment variable|no NVIDIA driver|not compiled with CUDA)"
    r"|cuda_cmake_macros\.h: No such file|cannot find -l(?:c10|torch)_cuda"
)


@dataclass(frozen=True)
class Command:
    """A spec's `build` command. Commands with the same text, folder and venv are equal."""

    text: str
    folder: Path
    spec: Path = field(compare=False)
    line: int = field(compare=False)
    venv: Path | None = None  # the virtual environment that the command installs into


def run_command(command: Command, on_cpu: bool) -> None:
    """Runs the command in a worker. The parent enforces the timeout and kills subprocesses."""
    started = time.perf_counter()
    cache.observer.compiling(True)
    try:
        code, log = _run(command)
    except OSError as error:
        raise MachineError(f"`{command.text}` cannot be run: {error}") from None
    finally:
        cache.observer.compiling(False)
    if code:
        raise _failure(command, code, redact(log), on_cpu)
    key = hashlib.sha256(command.text.encode()).hexdigest()[:16]
    took_s = time.perf_counter() - started
    cache.observer.obtained(Build(command.text, key, False, False, took_s, read_resources(log)))


def _run(command: Command) -> tuple[int, str]:
    # Log to a file, because a daemon that a compiler starts would keep a pipe open.
    with (
        tempfile.TemporaryDirectory(prefix="kernelgate-") as scratch,
        tempfile.TemporaryFile() as log,
    ):
        done = subprocess.run(
            ["/bin/sh", "-ec", command.text],
            cwd=command.folder,
            env=variables(Path(scratch), command.venv),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_READ_BYTES, 0))
        return done.returncode, log.read().decode(errors="replace")


def _failure(command: Command, code: int, log: str, on_cpu: bool) -> Exception:
    # pip indents what the compilers print, and some builds force colours.
    printed = re.sub(r"\x1b\[[\d;]*[mK]", "", log).splitlines()
    lines = [line.strip()[:_LONGEST_LINE] for line in printed if not _QUOTED_SOURCE.match(line)]
    text, where = "\n".join(lines), f"{command.spec}:{command.line}: build:"
    if line := next(filter(_NO_CUDA.search, lines), None):
        kind = NeedsGpuError if on_cpu else MachineError
        return kind(f"{where} it needs the CUDA toolkit and a CUDA build of PyTorch: {line}")
    if fault := read_machine_fault(text):
        return MachineError(f"{where} {fault}")
    if code in _KILLED:
        return MachineError(f"{where} it was killed. If memory ran out, lower MAX_JOBS.")
    errors = read_errors(text)
    line = next(filter(_NO_PROGRAM.search, reversed(lines)), None)
    in_source = "undefined reference" in text or any(error.file for error in errors)
    if (line or code in _CANNOT_EXECUTE) and not in_source:
        detail = line or text.strip()[-_LOG_SHOWN:]
        return MachineError(f"{where} a program is missing: {detail}. Install it, or fix `build`.")
    entered = [command.folder / name for name in reversed(_ENTERED.findall(text))]
    folders = [*entered, command.folder, *command.folder.parents]
    if any(error.file for error in errors):
        return CompileError([_with_full_path(error, folders) for error in errors])
    message = f"`{command.text}` ended with exit code {code}\n{text.strip()[-_LOG_SHOWN:]}"
    return CompileError([Diagnostic(message.strip(), str(command.spec), command.line)])


def _with_full_path(error: Diagnostic, folders: list[Path]) -> Diagnostic:
    """Makes the error's file path absolute, using the first of `folders` that has the file.

    A compiler prints paths relative to its working directory, which the log may not show.
    """
    found = (folder / error.file for folder in folders if error.file)
    file = next(filter(os.path.isfile, found), None)
    return replace(error, file=str(file.resolve())) if file else error
