"""The history's folder: one immutable file a run, so that writers never meet.

A file has two lines of JSON. The first has what `check` needs, and the second is the record or the
pytest-benchmark file as it was added.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, ValidationError

from kernelgate.compare.measured import Fingerprint
from kernelgate.compare.saved import MAX_BYTES, Saved, first_complaint, in_utc
from kernelgate.errors import InputError, MachineError
from kernelgate.git import Commit
from kernelgate.record import Record, Status
from kernelgate.value import Value
from kernelgate.writing import replace_whole

SUFFIX = ".jsonl"
HOW_TO_MEND = (
    "To mend a file, run `kernelgate history pull`, or add its run again. If no sound copy is "
    "left, delete the file from the folder and from the history's branch."
)

_Time = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True, slots=True)
class Point:
    name: str
    time_us: _Time
    definition: str | None
    spec: str | None
    baselines_us: dict[str, _Time]
    disturbed: bool


class Machine(Value):
    fingerprint: Fingerprint
    benchmarks: tuple[Point, ...]


class Summary(Value):
    version: Literal[1]
    source: Literal["record", "pytest-benchmark"]
    started: AwareDatetime
    commit: Commit | None
    specs: dict[str, Status]
    machines: tuple[Machine, ...]
    rest_bytes: int  # of the second line, by which a file that was cut short is known


def add(folder: Path, saved: Saved, commit: Commit | None) -> tuple[Path, bool]:
    """The run's file, and whether it is new. The name comes from the run's content."""
    if saved.started is None:
        raise InputError.at(saved.path, None, "it has no `datetime`, so no place in the history")
    if not saved.measured and not (saved.record and saved.record.status.against_kernel):
        raise InputError.at(saved.path, None, "it holds no time")
    rest = json.dumps(saved.document, separators=(",", ":"), sort_keys=True).encode()
    summary = _summary(saved, in_utc(saved.started).astimezone(UTC), commit, len(rest))
    digest = hashlib.sha256(rest).hexdigest()[:16]
    path = folder / f"{summary.started:%Y-%m-%dT%H%M%S}-{digest}{SUFFIX}"
    try:
        read_summary(path)
    except InputError:  # absent, or damaged and mended now
        write(path, summary.model_dump_json().encode() + b"\n" + rest + b"\n")
        return path, True
    return path, False


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob(f"[!.]*{SUFFIX}"))


def no_run(folder: Path, damaged: Sequence[str]) -> InputError:
    hint = "\n".join(damaged) or "Add one with `kernelgate history add`."
    return InputError.at(folder, None, f"it holds no run. {hint}")


def read_summary(path: Path) -> Summary:
    try:
        with path.open("rb") as file:
            first = file.readline(MAX_BYTES)
            rest_bytes = os.fstat(file.fileno()).st_size - len(first)
        summary = Summary.model_validate_json(first)
    except OSError as error:
        raise InputError.at(path, None, f"cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError.at(path, 1, first_complaint(error)) from None
    if not 0 <= rest_bytes - summary.rest_bytes <= len("\r\n"):
        raise InputError.at(path, 2, f"it has {rest_bytes} bytes, not {summary.rest_bytes + 1}")
    return summary


def read_record(path: Path) -> Record:
    """Of a file whose `source` is a record."""
    try:
        with path.open("rb") as file:
            file.readline(MAX_BYTES)
            return Record.model_validate_json(file.readline(MAX_BYTES))
    except OSError as error:
        raise InputError.at(path, None, f"cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError.at(path, 2, first_complaint(error)) from None


def _summary(saved: Saved, started: datetime, commit: Commit | None, rest_bytes: int) -> Summary:
    points = defaultdict(list)
    for one in saved.measured:
        baselines_us = dict(one.baselines_us)
        points[one.fingerprint].append(
            Point(one.name, one.time_us, one.definition, one.spec, baselines_us, one.disturbed)
        )
    results = saved.record.results if saved.record else ()
    return Summary(
        version=1,
        source="record" if saved.record else "pytest-benchmark",
        started=started,
        commit=commit,
        specs={result.spec: result.status for result in results if result.spec},
        machines=tuple(Machine(fingerprint=f, benchmarks=tuple(p)) for f, p in points.items()),
        rest_bytes=rest_bytes,
    )


def write(path: Path, data: bytes) -> None:
    try:
        replace_whole(path, data)
    except OSError as error:
        raise MachineError(f"{path.parent}: cannot be written: {error.strerror}") from None
