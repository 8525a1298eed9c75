"""Writes and verifies the history's files: one immutable file per run, so writers never conflict.

A file has two lines of JSON. The first is a summary with all that `history check` needs. The second
is the record or the pytest-benchmark file as it was added. The file's name contains a digest of the
second line, and the first line contains a checksum of both.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, ValidationError

from kernelgate.compare.benchmark_file import BenchmarkFile
from kernelgate.compare.measured import Fingerprint, Measured, measured_in
from kernelgate.compare.saved import MAX_BYTES, Saved, first_error, in_utc
from kernelgate.environment import Device
from kernelgate.errors import InputError, MachineError
from kernelgate.finds import Find
from kernelgate.git import Commit
from kernelgate.reading import read_up_to
from kernelgate.record import FindCheck, Record, Status
from kernelgate.shard import Shard
from kernelgate.value import Value
from kernelgate.writing import replace_whole

SUFFIX = ".jsonl"
HOW_TO_REPAIR = (
    "To repair a file, run `kernelgate history pull`, or add its run again. If no intact copy is "
    "left, delete the file from the folder and from the history's branch."
)

_MAX_FILE_BYTES = 2 * MAX_BYTES
_NAME = re.compile(rf"\d{{4}}-[\dT-]+-(?P<digest>[0-9a-f]{{16}}){re.escape(SUFFIX)}")
_CHECKSUM = b',"checksum":"%s"'
_YEARS = range(1900, 9000)

# From a picosecond to 30 years, so that no ratio of two times overflows.
_Time = Annotated[float, Field(ge=1e-6, le=1e15)]


def _optional(default: object) -> Any:
    """Returns a field that is left out when it is empty, so that older checksums still match."""
    return Field(default=default, exclude_if=lambda value: not value)


@dataclass(frozen=True, slots=True)
class Point:
    """One benchmark's time in one run."""

    name: str
    time_us: _Time
    definition: str | None
    spec: str | None
    baselines_us: dict[str, _Time]
    disturbed: bool


class Machine(Value):
    fingerprint: Fingerprint
    benchmarks: tuple[Point, ...]


class RunFind(FindCheck):
    """A find that a run made or replayed."""

    spec: str
    device: Device


class Summary(Value):
    """The first line of a run's file."""

    version: Literal[1]
    source: Literal["record", "pytest-benchmark"]
    started: AwareDatetime
    commit: Commit | None
    specs: dict[str, Status]
    machines: tuple[Machine, ...]
    finds: tuple[RunFind, ...] = _optional(())
    durations_s: dict[str, float] = _optional({})
    shard: Shard | None = _optional(None)
    parts: tuple[AwareDatetime, ...] = _optional(())  # when each part of a merged run started
    night: str | None = _optional(None)
    rest_bytes: int  # the length of the second line, to detect a truncated file
    checksum: str | None = None


def add(folder: Path, saved: Saved, commit: Commit | None) -> tuple[Path, bool]:
    """Stores a run, and returns its file and whether it is new. The content decides the name."""
    record = saved.record
    if saved.started is None:
        cause = "it has no `datetime`, which the history needs to put its runs in order"
        raise InputError.at(saved.path, None, cause)
    # A night on which every spec failed, or none could run, belongs in the history too. So does
    # a run that has passed a find.
    if not (saved.measured or _finds(record) or (record and record.status is not Status.PASSED)):
        raise InputError.at(saved.path, None, "it holds no time for any benchmark")
    if not _is_date(saved.started):
        raise InputError.at(saved.path, None, f"{saved.started} cannot be the date of a run")
    rest = json.dumps(saved.document, separators=(",", ":"), sort_keys=True).encode()
    summary = Summary(
        version=1,
        source="record" if record else "pytest-benchmark",
        started=in_utc(saved.started).astimezone(UTC),
        commit=commit,
        rest_bytes=len(rest),
        **_derived(record, saved.measured),
    )
    digest, first = _digest(rest), _without_checksum(summary)
    path = folder / f"{summary.started:%Y-%m-%dT%H%M%S}-{digest}{SUFFIX}"
    if is_intact(path):
        return path, False
    checksum = _CHECKSUM % _digest(first + digest.encode()).encode()
    data = b"%s%s}\n%s\n" % (first.removesuffix(b"}"), checksum, rest)
    verify(saved.path, data)  # never write a file that could not be read back
    write(path, data)
    return path, True


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob(f"[!.]*{SUFFIX}"))


def no_run(folder: Path, damaged: Sequence[str]) -> InputError:
    hint = "\n".join(damaged) or "Add one with `kernelgate history add`."
    return InputError.at(folder, None, f"it holds no run. {hint}")


def is_intact(path: Path, data: bytes | None = None) -> bool:
    """Whether the file exists and is undamaged. If `data` is given, checks that as its content."""
    try:
        return bool(read_summary(path) if data is None else verify(path, data))
    except InputError:
        return False


def read_summary(path: Path) -> Summary:
    return verify(path, read_up_to(path, _MAX_FILE_BYTES))


def verify(path: Path, data: bytes) -> Summary:
    """Checks both lines of a file's content and returns the summary, or raises `InputError`."""
    if len(data) > _MAX_FILE_BYTES:
        raise InputError.at(path, None, f"it is larger than {_MAX_FILE_BYTES >> 20} MiB")
    first, rest = _lines(data)
    try:
        summary = Summary.model_validate_json(first)
    except ValidationError as error:
        raise InputError.at(path, 1, first_error(error)) from None
    for time in (summary.started, summary.commit and summary.commit.time):
        if time and not _is_date(time):
            raise InputError.at(path, 1, f"{time} cannot be the date of a run or a commit")
    if len(rest) != summary.rest_bytes:
        raise InputError.at(path, 2, f"it has {len(rest)} bytes, not {summary.rest_bytes}")
    digest, named = _digest(rest), _NAME.fullmatch(path.name)
    if named and named["digest"] != digest:
        raise InputError.at(path, 2, "it does not match the digest in the file's name")
    if summary.checksum is None:
        if not _agrees_with(summary, path, rest):
            raise InputError.at(path, 1, "it does not match the run in line 2")
    elif not _has_checksum(summary, first, digest):
        raise InputError.at(path, 1, "it does not match its checksum")
    return summary


def read_record(path: Path) -> Record:
    """Reads the full record from a file whose summary has the `source` "record"."""
    try:
        return Record.model_validate_json(_lines(read_up_to(path, _MAX_FILE_BYTES))[1])
    except ValidationError as error:
        raise InputError.at(path, 2, first_error(error)) from None


def write(path: Path, data: bytes) -> None:
    try:
        replace_whole(path, data)
    except OSError as error:
        raise MachineError(f"{path.parent}: cannot be written: {error.strerror}") from None


def _lines(data: bytes) -> tuple[bytes, bytes]:
    """Splits a file into its two lines, without the line endings, which git may have converted."""
    first, _, rest = data.partition(b"\n")
    return first.removesuffix(b"\r"), rest.rstrip(b"\r\n")


def _has_checksum(summary: Summary, first: bytes, digest: str) -> bool:
    """Whether the checksum matches the whole first line, or just the keys this version knows."""

    def covers(line: bytes) -> bool:
        return _digest(line + digest.encode()) == summary.checksum

    written = _CHECKSUM % str(summary.checksum).encode()
    return covers(first.replace(written, b"")) or covers(_without_checksum(summary))


def _agrees_with(summary: Summary, path: Path, rest: bytes) -> bool:
    """Checks a summary that has no checksum, by computing it again from the second line."""
    try:
        if summary.source == "record":
            record = Record.model_validate_json(rest)
            run: Record | BenchmarkFile = record
            derived = _derived(record, measured_in(record))
        else:
            run = BenchmarkFile.model_validate_json(rest)
            derived = _derived(None, run.measured())
    except ValidationError as error:
        raise InputError.at(path, 2, first_error(error)) from None
    # `add` completes the commit from the repository, or takes it from `--commit`.
    named, stored = run.commit, summary.commit
    if named and not (stored and stored.id.lower().startswith(named.id.lower())):
        return False
    started = run.started and in_utc(run.started)
    stated = {key: getattr(summary, key) for key in derived}
    return stated == derived and summary.started == started


def _derived(record: Record | None, measured: Iterable[Measured]) -> dict[str, Any]:
    """Returns the keys of the first line that follow from the second."""
    results = [result for result in record.results if result.spec] if record else []
    parts = [part for part in record.parts if part.commit == record.commit] if record else []
    return {
        "specs": {result.spec: result.status for result in results},
        "machines": _machines(measured),
        "finds": _finds(record),
        "durations_s": {one.spec: one.duration_s for one in results if one.duration_s},
        "shard": record and record.shard,
        "parts": tuple(in_utc(part.started) for part in parts),
        "night": record and record.night,
    }


def _finds(record: Record | None) -> tuple[RunFind, ...]:
    """A replay under `--dtype`, or a pass in a part of another commit, says nothing of a find."""
    if not record or record.dtype:
        return ()
    found = []
    for result in record.results:
        is_own = record.origin_of(result).commit == record.commit
        statuses: list[tuple[Find, Status]] = [(one.find, one.status) for one in result.finds]
        if (search := result.search) and search.find:
            statuses.append((search.find, search.status))
        found += [
            RunFind(find=find, status=status, spec=result.spec, device=result.device)
            for find, status in statuses
            if result.spec and (status.against_kernel or (is_own and status is Status.PASSED))
        ]
    return tuple(found)


def _machines(measured: Iterable[Measured]) -> tuple[Machine, ...]:
    points = defaultdict(list)
    for one in measured:
        baselines_us = dict(one.baselines_us)
        points[one.fingerprint].append(
            Point(one.name, one.time_us, one.definition, one.spec, baselines_us, one.disturbed)
        )
    return tuple(Machine(fingerprint=f, benchmarks=tuple(p)) for f, p in points.items())


def _without_checksum(summary: Summary) -> bytes:
    return summary.model_dump_json(exclude={"checksum"}).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _is_date(time: datetime) -> bool:
    return time.year in _YEARS
