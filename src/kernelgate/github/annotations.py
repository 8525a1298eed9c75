"""Findings as workflow commands, and the job's summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgate.errors import MachineError
from kernelgate.github.places import Placed, place_findings
from kernelgate.github.results import ResultFile, summarise
from kernelgate.report.text import harmless

# GitHub shows ten errors and ten warnings of a step, and drops a summary that is too long.
_MOST_SHOWN, _LONGEST_MESSAGE, _SUMMARY_BYTES = 10, 4000, 1 << 20
_IN_MESSAGE, _IN_PROPERTY = "%\n", "%\n:,"  # `harmless` leaves no carriage return


def commands(outcomes: Sequence[ResultFile], root: Path) -> Iterator[str]:
    """Only commands: the runner would obey a user's `##[...]` anywhere in a line of other text."""
    placed, left_out = list(dict.fromkeys(place_findings(outcomes, root))), 0
    for severity in ("error", "warning"):
        ranked = _ranked([one for one in placed if one.finding.severity == severity])
        yield from map(_annotation, ranked[:_MOST_SHOWN])
        left_out += len(ranked[_MOST_SHOWN:])
    if left_out:
        yield f"::notice title=kernelgate::The job's summary and the JSON have {left_out} more."


def append_summary(outcomes: Sequence[ResultFile], path: Path) -> None:
    try:
        with path.open("ab") as file:
            # The blank line ends whatever an earlier command of the step left open.
            gap = "\n\n" if file.seekable() and file.tell() else ""
            room = _SUMMARY_BYTES - (file.tell() if gap else 0) - len(gap)
            if text := summarise(outcomes, room):
                file.write((gap + text).encode())
    except OSError as error:
        cause = f"GITHUB_STEP_SUMMARY, {path}, cannot be written: {error.strerror}"
        raise MachineError(cause) from None


def _ranked(placed: Sequence[Placed]) -> list[Placed]:
    """Each file has its turn, so that one kernel's many findings hide no other kernel's."""
    by_file: dict[str | None, list[Placed]] = {}
    for one in sorted(placed, key=lambda one: one.line is None):
        by_file.setdefault(one.file, []).append(one)
    turns = [(turn, one) for own in by_file.values() for turn, one in enumerate(own)]
    return [one for _, one in sorted(turns, key=lambda pair: pair[0])]


def _annotation(placed: Placed) -> str:
    finding = placed.finding
    about = " ".join(filter(None, [placed.spec, finding.case]))
    properties = {
        "file": placed.file,
        "line": placed.file and str(max(placed.line or 1, 1)),
        "title": f"kernelgate: {finding.code}{about and f' in {about}'}"[:200],
    }
    listed = ",".join(f"{key}={_escaped(v, _IN_PROPERTY)}" for key, v in properties.items() if v)
    again = f"\nReproduce with: {finding.reproduce}" if finding.reproduce else ""
    said = ": ".join(filter(None, [placed.elsewhere, finding.message]))
    message = (said[: max(_LONGEST_MESSAGE - len(again), 200)] + again)[:_LONGEST_MESSAGE]
    return f"::{finding.severity} {listed}::{_escaped(message, _IN_MESSAGE)}"


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{special}]", lambda found: f"%{ord(found[0]):02X}", harmless(text))
