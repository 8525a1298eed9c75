"""Writes a command's text, JSON and Markdown, and turns its errors into exit codes."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO, cast

import typer

from kernelgate.cli.interrupts import interruptible
from kernelgate.credentials import redact
from kernelgate.errors import ExitCode, InputError, MachineError
from kernelgate.record import Status, Verdict, verdict_of
from kernelgate.report import markdown
from kernelgate.report.files import check_target, write_whole
from kernelgate.report.log import logging_to_stderr
from kernelgate.text import harmless, harmless_json


@dataclass
class Output:
    """What a command leaves for `command_output` to write, and its exit code."""

    json_text: str | None = None
    markdown: str | None = None
    code: int = ExitCode.PASSED


@contextmanager
def command_output(
    json_target: str | None,
    markdown_target: str | None = None,
    verbosity: int = 0,
    progress: bool = True,
) -> Iterator[Output]:
    """Yields an `Output` to fill. Afterwards, writes it to the targets and exits with its code.

    The files are written after an error too, so that no file from an earlier run is left.
    """
    out, targets, ready = Output(), {"json_text": json_target, "markdown": markdown_target}, {}
    # A minimal container may have an ASCII locale, in which printing some names would fail.
    # Whole lines are flushed, so that errors keep their place in a log of both streams.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    with _stdout_to_stderr("-" in targets.values()), interruptible(), _redacted_streams():
        try:
            if json_target and json_target == markdown_target:
                raise InputError("--json and --markdown cannot go to the same place")
            for field, target in targets.items():
                if target and target != "-":
                    check_target(Path(target))
                    ready[field] = Path(target)
            with logging_to_stderr(verbosity, progress):
                yield out
        except KeyboardInterrupt:
            _report_error(out, MachineError("the run was interrupted"))
            out.code = ExitCode.INTERRUPTED
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            _report_error(out, MachineError("the output was closed"))
        except Exception as error:
            _report_error(out, error)
    for field, target in targets.items():
        if (text := getattr(out, field)) and target == "-":
            print(harmless_json(text) if field == "json_text" else harmless(text))
        elif text and field in ready:
            try:
                write_whole(ready[field], text)
            except MachineError as error:
                _report_error(out, error)
    raise typer.Exit(out.code)


def exit_code_of(verdict: Verdict) -> ExitCode:
    if verdict.status.against_kernel:
        return ExitCode.FAILED
    return ExitCode.MACHINE if verdict.status is Status.NOT_RUN else ExitCode.PASSED


def _report_error(out: Output, error: Exception) -> None:
    verdict = verdict_of(error)
    print(f"error: {harmless(verdict.findings[0].message)}", file=sys.stderr)
    out.code = ExitCode.BAD_INPUT if isinstance(error, InputError) else ExitCode.MACHINE
    out.json_text = json.dumps(verdict.model_dump(), indent=2)
    out.markdown = markdown.page("kernelgate: not run", verdict.findings)


class _Redacting:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _redacted_streams() -> Iterator[None]:
    """Masks secrets in all output. A reference runs in this process, and may print them."""
    out, error = (cast(TextIO, _Redacting(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(error):
        yield


@contextmanager
def _stdout_to_stderr(wanted: bool) -> Iterator[None]:
    """Redirects file descriptor 1 to standard error, which also covers a reference's C code."""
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
