"""Finds out why base's candidate fails, which decides whether a change may pass without timing."""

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
    BROKEN = auto()  # base would fail in any checkout, so the change is a fix
    NEW_SPEC = auto()  # base passes its own spec, and fails only head's
    UNKNOWN = auto()  # the temporary checkout or this machine may be the cause


@dataclass(frozen=True)
class BaseFailure:
    """The checks and facts that explain a failure of base's candidate.

    The first two functions check one case, and take head's name for it.
    """

    base_on_own_spec: Callable[[str], Verdict]
    head_in_a_copy: Callable[[str], Verdict] | None  # None if head already runs in one
    ignored_files: Callable[[], Sequence[str]]  # in the working tree, and not in base's copy
    has_own_build: bool  # false if base was built with head's build command
    old_reference_is_lost: bool  # the reference is a changed module; only head's can be imported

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
            if failure.status is Status.COMPILE_ERROR:  # this does not depend on the spec
                return failure
            raise


def _names_any(failure: Verdict, files: Sequence[str]) -> bool:
    """Whether the failure's messages, or the source files they point to, mention one of `files`."""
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
