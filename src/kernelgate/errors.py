"""The errors that end a run without a verdict, and the exit codes."""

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
    INTERRUPTED = 130  # as a shell reports it


class _RedactedError(Exception):
    """An error that masks secrets in its message, which may quote user code and be logged."""

    def __str__(self) -> str:
        return redact(super().__str__())


class InputError(_RedactedError):
    """The input is bad: a spec, a problem file, a path or an option must be changed.

    It is also raised if the reference itself fails. The message gives the cause, and the file and
    line where they are known. The command line exits with code 2. A wrong kernel does not raise it:
    that gives a `Record` with findings.

    Example:
        >>> try:
        ...     kernelgate.check("specs/rms_norm.yaml", "missing.py")
        ... except kernelgate.InputError as error:
        ...     print(error)
        missing.py: no such file
    """

    code = "bad_input"  # of its finding

    @classmethod
    def at(cls, file: Path, line: int | None, cause: str) -> "InputError":
        """Returns an error with the message `file:line: cause`."""
        return cls(f"{file}:{line}: {cause}" if line else f"{file}: {cause}")


class MachineError(_RedactedError, RuntimeError):
    """This machine cannot do what was asked. That says nothing about the kernel.

    Typical causes are a missing GPU, a lost process, or a bug in kernelgate. The command line exits
    with code 3. If the fault occurs inside a stage, the library does not raise: it returns a
    `Record` with the status `not_run`. This is a subclass of `RuntimeError`.

    Example:
        >>> try:
        ...     record = kernelgate.check("specs/rms_norm.yaml", device="cuda")
        ... except kernelgate.MachineError as error:
        ...     pytest.skip(str(error))
    """


def as_machine_fault(error: Exception) -> MachineError:
    """Wraps an unexpected error in a `MachineError`, so that it never counts against a kernel."""
    if isinstance(error, MachineError):
        return error
    return MachineError(f"kernelgate itself failed:\n{''.join(traceback.format_exception(error))}")


class NeedsGpuError(MachineError):
    """There is no GPU. A run on a CPU reports this as skipped, and not as a machine fault."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Returns the message for a name that is not in `known`, with the closest match as a hint."""
    known = list(known)
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"unknown {kind} `{name}`; did you mean `{close[0]}`?"
    return f"unknown {kind} `{name}`; there is {', '.join(known[:30]) or 'none'}"
