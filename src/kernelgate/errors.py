"""The two ways a run ends without a verdict, and the exit codes."""

import difflib
import traceback
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

from kernelgate.credentials import redact


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    MACHINE = 3


class _RedactedError(Exception):
    """Its message may quote a user's code, and goes to logs."""

    def __str__(self) -> str:
        return redact(super().__str__())


class InputError(_RedactedError):
    """Bad usage or a bad spec: the user must change something."""

    code = "bad_input"  # of its finding

    @classmethod
    def at(cls, file: Path, line: int | None, cause: str) -> "InputError":
        return cls(f"{file}:{line}: {cause}" if line else f"{file}: {cause}")


class MachineError(_RedactedError, RuntimeError):
    """This machine cannot do what was asked, which says nothing about the kernel."""


def as_machine_fault(error: Exception) -> MachineError:
    """A fault in kernelgate or a library counts as one, so that it never passes for a verdict."""
    if isinstance(error, MachineError):
        return error
    return MachineError(f"kernelgate itself failed:\n{''.join(traceback.format_exception(error))}")


class NeedsGpuError(MachineError):
    """The one lack that a run on a CPU reports as skipped, and not as a fault."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among those `known`, with the closest as a hint."""
    known = list(known)
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"unknown {kind} `{name}`; did you mean `{close[0]}`?"
    return f"unknown {kind} `{name}`; there is {', '.join(known[:30]) or 'none'}"
