"""Reads a file of results: a record, or pytest-benchmark's JSON."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kernelgate.compare.benchmark_file import BenchmarkFile
from kernelgate.compare.measured import Measured, measured_in
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.reading import read_up_to
from kernelgate.record import Record

MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Saved:
    path: Path
    document: dict[str, Any]
    record: Record | None
    started: datetime | None
    commit: Commit | None
    measured: tuple[Measured, ...]


def read_saved(path: Path) -> Saved:
    document = read_json(path)
    try:
        if isinstance(document, dict) and "benchmarks" in document:
            file = BenchmarkFile.model_validate(document)
            saved = Saved(path, document, None, file.started, file.commit, tuple(file.measured()))
        elif isinstance(document, dict) and "results" in document:
            record = Record.model_validate(document)
            measured = tuple(measured_in(record))
            saved = Saved(path, document, record, record.started, record.commit, measured)
        else:
            raise InputError.at(
                path, None, "it is no record of a run, and no pytest-benchmark file"
            )
    except ValidationError as error:
        raise InputError.at(path, None, first_complaint(error)) from None
    for name, count in Counter(one.name for one in saved.measured).most_common(1):
        if count > 1:
            raise InputError.at(path, None, f"it has {count} benchmarks named {name!r:.200}")
    return saved


def first_complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"] == ("version",) and first["type"] != "missing":
        return f"this kernelgate reads version 1, not {first['input']!r:.40}. Upgrade it."
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def in_utc(time: datetime) -> datetime:
    """Older pytest-benchmarks wrote UTC without saying so."""
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def read_json(path: Path) -> object:
    data = read_up_to(path, MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise InputError.at(path, None, f"it is larger than {MAX_BYTES >> 20} MiB")
    if not data.strip():
        raise InputError.at(path, None, "the file is empty")
    try:
        # A name from a file system may hold half a character, which could not be written again.
        return json.loads(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError.at(path, None, "it is nested too deeply") from None
    except ValueError as error:
        raise InputError.at(path, None, f"not JSON: {error}") from None
