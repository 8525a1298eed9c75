"""Writes findings as GitHub Actions annotations, and appends the job's summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgate.errors import MachineError
from kernelgate.github.locations import LocatedFinding, locate_findings
from kernelgate.github.results import ResultFile, summarise
from kernelgate.text import harmless

# GitHub shows ten errors and ten warnings per step, and drops a summary that is too long.
_MOST_SHOWN, _LONGEST_MESSAGE, _SUMMARY_BYTES = 10, 4000, 1 << 20
_IN_MESSAGE, _IN_PROPERTY = "%\n", "%\n:,"  # to escape; `harmless` removes carriage returns


def commands(result_files: Sequence[ResultFile], root: Path) -> Iterator[str]:
    """Yields one workflow command for each annotation.

    It yields no plain text, because the runner would execute a user's `##[...]` anywhere in a line
    that is not already a command.
    """
    located, left_out = list(dict.fromkeys(locate_findings(result_files, root))), 0
    for severity in ("error", "warning"):
        ordered = _interleaved([one for one in located if one.finding.severity == severity])
        yield from map(_annotation, ordered[:_MOST_SHOWN])
        left_out += len(ordered[_MOST_SHOWN:])
    if left_out:
        yield f"::notice title=kernelgate::The job's summary and the JSON have {left_out} more."


def append_summary(result_files: Sequence[ResultFile], path: Path) -> None:
    try:
        with path.open("ab") as file:
            # The blank line ends any Markdown block that an earlier command left open.
            gap = "\n\n" if file.seekable() and file.tell() else ""
            room = _SUMMARY_BYTES - (file.tell() if gap else 0) - len(gap)
            if text := summarise(result_files, room):
                file.write((gap + text).encode())
    except OSError as error:
        cause = f"GITHUB_STEP_SUMMARY, {path}, cannot be written: {error.strerror}"
        raise MachineError(cause) from None


def _interleaved(located: Sequence[LocatedFinding]) -> list[LocatedFinding]:
    """Takes one finding from each file in turn, so one kernel cannot fill all the annotations."""
    by_file: dict[str | None, list[LocatedFinding]] = {}
    for one in sorted(located, key=lambda one: one.finding.line is None):
        by_file.setdefault(one.file, []).append(one)
    ranks = [(rank, one) for own in by_file.values() for rank, one in enumerate(own)]
    return [one for _, one in sorted(ranks, key=lambda pair: pair[0])]


def _annotation(located: LocatedFinding) -> str:
    finding = located.finding
    about = " ".join(filter(None, [located.spec, finding.case]))
    properties = {
        "file": located.file,
        "line": located.file and str(max(located.line or 1, 1)),
        "title": f"kernelgate: {finding.code}{about and f' in {about}'}"[:200],
    }
    listed = ",".join(f"{key}={_escaped(v, _IN_PROPERTY)}" for key, v in properties.items() if v)
    reproduce = f"\nReproduce with: {finding.reproduce}" if finding.reproduce else ""
    text = ": ".join(filter(None, [located.outside_location, finding.message]))
    message = (text[: max(_LONGEST_MESSAGE - len(reproduce), 200)] + reproduce)[:_LONGEST_MESSAGE]
    return f"::{finding.severity} {listed}::{_escaped(message, _IN_MESSAGE)}"


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}]", lambda found: f"%{ord(found[0]):02X}", harmless(text))
