"""Finds the repository file and the line on which to show each finding."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.git import Repository
from kernelgate.github.definitions import definition_in, module_file
from kernelgate.github.results import ResultFile
from kernelgate.record import Finding
from kernelgate.spec.discovery import specs_in
from kernelgate.spec.document import Document

_Place = tuple[str, int | None]  # a file of the repository, and a line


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
    specs: dict[str, Path] = {}
    with suppress(InputError):  # findings are still shown if the specs cannot be listed
        specs = {path.stem: path for path in specs_in(Path("specs"))}
    sources = _python_files(root)
    results = [result for result_file in result_files for result in result_file.results]
    candidates = {result.spec: result.candidate for result in results if result.spec}

    @cache
    def fallback(spec: str, candidate: str | None) -> _Place | None:
        file = specs.get(spec)
        candidate = candidate or (_candidate_of(file) if file else None)
        place = _candidate_place(candidate, sources, root) if candidate else None
        return place or (_place(str(file), None, root) if file else None)

    def locate(finding: Finding, spec: str | None, candidate: str | None) -> LocatedFinding:
        if finding.file and (own := _place(finding.file, finding.line, root)):
            return LocatedFinding(finding, spec, *own, None)
        name = spec or max(_named_by(finding.message, {*specs, *candidates}), key=len, default="")
        file, line = fallback(name, candidate or candidates.get(name)) or (None, None)
        return LocatedFinding(finding, spec, file, line, finding.place or None)

    for result_file in result_files:
        # A record lists a finding once, though several kernels may have it.
        owned = [(finding, result) for result in result_file.results for finding in result.findings]
        yield from (locate(finding, result.spec, result.candidate) for finding, result in owned)
        seen = {finding for finding, _ in owned}
        others = (finding for finding in result_file.verdict.findings if finding not in seen)
        yield from (locate(finding, None, None) for finding in others)


def _named_by(message: str, specs: Iterable[str]) -> Iterator[str]:
    """A regression's message begins with `SPEC` or `SPEC-CASE`."""
    return (spec for spec in specs if re.match(f"{re.escape(spec)}[-: ]", message))


def _candidate_of(spec: Path) -> str | None:
    """A comparison does not name its candidates, so this reads the spec's."""
    with suppress(InputError):
        match Document.read(spec).value:
            case {"candidate": str(name)}:
                return str(spec.parent / name) if re.search(r"\.py(:|$)", name) else name
    return None


def _candidate_place(candidate: str, sources: Sequence[Path], root: Path) -> _Place | None:
    """Returns where a file defines `ModelNew`, or where `source:name` is defined."""
    source, _, name = candidate.rpartition(":")
    if file := _in_repository(candidate, root):
        path, name = root / file, "ModelNew"
    elif file := _in_repository(source, root):
        path = root / file
    elif module := module_file(source, sources):
        path = module
    else:
        return None
    path, line = definition_in(path, name, sources) or (path, 1)
    return _place(str(path), line, root)


def _python_files(root: Path) -> list[Path]:
    with suppress(InputError, MachineError):  # there may be no repository
        return [root / name for name in Repository(root).files(None) if name.endswith(".py")]
    return []


def _place(name: str, line: int | None, root: Path) -> _Place | None:
    return (file, line) if (file := _in_repository(name, root)) else None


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
