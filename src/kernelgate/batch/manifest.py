"""Reads a manifest: one JSON object a line, each naming a problem and a candidate."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kernelgate.errors import InputError, unknown
from kernelgate.reading import UNDECODABLE, UNDECODABLE_CAUSE, decode, read_up_to
from kernelgate.settings import precision
from kernelgate.spec.suite import find_spec

_MAX_BYTES, _MAX_LINE = 64 << 20, 1 << 14
_KEYS = ("problem", "candidate", "id", "dtype")
_FORM = 'each line must be one object, such as {"problem": "relu.py", "candidate": "a.py"}'
_TEXT = r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+"
_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class Entry:
    id: str
    problem: Path
    candidate: Path
    dtype: str | None


def read_manifest(path: Path) -> list[Entry]:
    if len(data := read_up_to(path, _MAX_BYTES)) > _MAX_BYTES:
        raise InputError.at(path, None, f"a manifest may have at most {_MAX_BYTES >> 20} MiB")
    folder = path.resolve().parent
    find_problem = cache(lambda name: _problem(folder, name))
    entries: list[Entry] = []
    first_lines: dict[str, int] = {}
    errors: list[str] = []
    lines = decode(data).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(map(str.strip, lines), start=1):
        if not line or line.startswith("#"):
            continue
        try:
            entries.append(entry := _entry(_fields(line), folder, find_problem))
            if (first := first_lines.setdefault(entry.id, number)) != number:
                raise InputError(
                    f"line {first} has the id {entry.id!r:.200} too: give each an `id`"
                )
        except InputError as error:
            errors.append(f"{path}:{number}: {error}")
        if len(errors) == _ERRORS_SHOWN:
            break
    if errors:
        raise InputError("\n".join(errors))
    if not entries:
        raise InputError.at(path, None, f"it names no candidate: {_FORM}")
    return entries


def _fields(line: str) -> dict[str, str]:
    if len(line) > _MAX_LINE:
        raise InputError(f"a line may have at most {_MAX_LINE} characters")
    if UNDECODABLE in line:
        raise InputError(UNDECODABLE_CAUSE)
    if not line.startswith("{"):
        raise InputError(_FORM)
    try:
        given = json.loads(line, object_pairs_hook=_once_each, parse_int=str)
    except RecursionError:
        raise InputError(f"nested too deeply: {_FORM}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON at column {error.colno} ({error.msg}): {_FORM}") from None
    fields = {key: value for key, value in given.items() if value is not None}
    for key, value in fields.items():
        if key not in _KEYS:
            raise InputError(unknown("key", key[:60], _KEYS))
        if not (isinstance(value, str) and re.fullmatch(_TEXT, value)):
            raise InputError(f"`{key}` must be a line of text, not {json.dumps(value):.60}")
    for key in {"problem", "candidate"} - fields.keys():
        raise InputError(f"the key `{key}` is missing")
    return fields


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise InputError(f"duplicate key `{max(found, key=keys.count):.60}`")
    return found


def _entry(fields: dict[str, str], folder: Path, find_problem: Callable[[str], Path]) -> Entry:
    if (candidate := _file(folder, fields["candidate"])) is None:
        raise InputError(f"{fields['candidate']}: no such file in {folder}")
    return Entry(
        id=fields.get("id", fields["candidate"]),
        problem=find_problem(fields["problem"]),
        candidate=candidate,
        dtype=precision(fields["dtype"]) if "dtype" in fields else None,
    )


def _problem(folder: Path, name: str) -> Path:
    if found := _file(folder, name):
        return found
    if Path(name).suffix:
        raise InputError(f"{name}: no such file in {folder}")
    return find_spec(name).absolute()


def _file(folder: Path, name: str) -> Path | None:
    path = folder / name.replace("\\", "/")
    return path if os.path.isfile(path) else None  # noqa: PTH113 (is_file raises on bad names)
