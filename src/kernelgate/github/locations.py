"""Finds the repository file and the line on which to show each finding."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.github.results import ResultFile
from kernelgate.record import Finding
from kernelgate.spec.discovery import specs_in


@dataclass(frozen=True)
class LocatedFinding:
    """A finding and where to show it. `file` is relative to the repository's root.

    If the finding points outside the repository, `outside_location` keeps that location for the
    message.
    """

    finding: Finding
    spec: str | None
    file: str | None
    line: int | None
    outside_location: str | None


def locate_findings(result_files: Sequence[ResultFile], root: Path) -> Iterator[LocatedFinding]:
    """Locates each finding. One that has no file is shown on its candidate, or else its spec."""
    files: dict[str, list[str]] = {}
    with suppress(InputError):  # findings are still shown if the specs cannot be listed
        files = {path.stem: [str(path)] for path in specs_in(Path("specs"))}
    for result in (result for result_file in result_files for result in result_file.results):
        if result.spec:
            files.setdefault(result.spec, []).insert(0, result.candidate)
    for result_file in result_files:
        # A record lists a finding once, though several kernels may have it.
        owned = [(finding, result) for result in result_file.results for finding in result.findings]
        for finding, result in owned:
            fallbacks = [result.candidate, *files.get(result.spec or "", ())]
            yield _locate(finding, result.spec, fallbacks, root)
        seen = {finding for finding, _ in owned}
        for finding in result_file.verdict.findings:
            if finding not in seen:
                named = (name for name in files if _begins_with(finding.message, name))
                yield _locate(finding, None, files.get(max(named, key=len, default=""), []), root)


def _begins_with(message: str, spec: str) -> bool:
    """Whether `message` begins with `SPEC` or `SPEC-CASE`, as a regression's message does."""
    return bool(re.match(f"{re.escape(spec)}[-: ]", message))


def _locate(
    finding: Finding, spec: str | None, fallbacks: Sequence[str], root: Path
) -> LocatedFinding:
    if finding.file and (file := _in_repository(finding.file, root)):
        return LocatedFinding(finding, spec, file, finding.line, None)
    file = next(filter(None, (_in_repository(name, root) for name in fallbacks)), None)
    return LocatedFinding(finding, spec, file, None, finding.place or None)


def _in_repository(name: str, root: Path) -> str | None:
    """Returns `name` relative to the repository's root, or None if no such file is there.

    A container or another runner has the checkout at a different path, so the trailing parts of an
    absolute path are tried too.
    """
    path = Path(name)
    ends = [root.joinpath(*path.parts[start:]) for start in range(1, len(path.parts) - 1)]
    for guess in [path, *(ends if path.is_absolute() else ())]:
        with suppress(OSError, ValueError):
            if guess.is_file():
                return Path(os.path.realpath(guess)).relative_to(root).as_posix()
    return None
