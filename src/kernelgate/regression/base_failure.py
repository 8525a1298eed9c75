"""Finds out why base's candidate fails, since that decides whether an untimed change may pass."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath

from kernelgate.errors import InputError, MachineError
from kernelgate.record import Status, Verdict, has_finding

_FILE_NAME = re.compile(r"[\w-]+(?:\.\w+)+")
_MISSING = re.compile(r"(?:module named|import name|file or directory:) '([^']+)'")


class Cause(Enum):
    BROKEN = auto()  # it would fail in any checkout, so the change repairs it
    NEW_SPEC = auto()  # it passes its own spec
    UNKNOWN = auto()  # its temporary copy, or this machine, may be to blame


@dataclass(frozen=True)
class BaseFailure:
    """The two functions check a case, given by head's name for it."""

    base_on_own_spec: Callable[[str], Verdict]
    head_in_a_copy: Callable[[str], Verdict] | None  # None if head already runs in one
    ignored_files: Callable[[], Sequence[str]]  # in the working tree, and not in base's copy
    has_own_build: bool  # false if it had to borrow head's build command
    old_reference_is_lost: bool  # it is a module that changed, and only head's can be imported

    def cause(self, case: str, failure: Verdict) -> Cause:
        if not failure.status.against_kernel or has_finding(failure, "out_of_memory"):
            return Cause.UNKNOWN
        if not self.has_own_build:
            return Cause.UNKNOWN
        if self.old_reference_is_lost and failure.status is Status.INCORRECT:
            return Cause.NEW_SPEC
        with suppress(InputError, MachineError):
            own = self._own_verdict(case, failure)
            if own.status is Status.PASSED:
                return Cause.NEW_SPEC
            if own.status.against_kernel and not _names_any(own, self.ignored_files()):
                copy = self.head_in_a_copy(case) if self.head_in_a_copy else Verdict()
                return Cause.BROKEN if copy.status is Status.PASSED else Cause.UNKNOWN
        return Cause.UNKNOWN

    def _own_verdict(self, case: str, failure: Verdict) -> Verdict:
        try:
            return self.base_on_own_spec(case)
        except InputError:
            if failure.status is Status.COMPILE_ERROR:  # no spec is needed to see that
                return failure
            raise


def _names_any(failure: Verdict, files: Sequence[str]) -> bool:
    """Whether its messages, or the sources that they point at, name one of these files."""
    text = "\n".join(finding.message for finding in failure.findings)
    missing = {re.split(r"[./]", name)[-1] for name in _MISSING.findall(text)}
    for source in {Path(finding.file) for finding in failure.findings if finding.file}:
        with suppress(OSError):
            text += "\n" + source.read_text(errors="replace")
    named = set(_FILE_NAME.findall(text))
    return any(
        path.name in named or not missing.isdisjoint([*path.parts[:-1], path.name.split(".")[0]])
        for path in map(PurePosixPath, files)
    )
