"""Reads accepted-regressions.txt, where a repository lists intended regressions and their reasons.

A line applies only in comparisons against commits that do not have it yet. So an old line cannot
hide a later regression.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from kernelgate.errors import InputError
from kernelgate.git import SHALLOW, Commit, Repository
from kernelgate.reading import UNDECODABLE, UNDECODABLE_CAUSE, decode, read_up_to

FILE = "accepted-regressions.txt"

Figure = Literal[
    "time", "memory", "launches", "spills", "error", "removed", "tolerance", "checks", "untimed"
]

_MAX_BYTES, _LONGEST_LINE = 1 << 20, 2000
_HEADROOM = 0.02  # added to a suggested limit, because the next measurement will differ a little
_LINE = re.compile(
    rf"(?:[-*] )?(?P<name>\S.*?) (?P<figure>{'|'.join(get_args(Figure))})"
    r"(?: \+?(?P<limit>\d{1,9}(?:\.\d+|,\d\d?)?) ?%)? ?:(?P<reason>.*)",
    re.IGNORECASE,
)
_FORM = (
    "a line is `BENCHMARK time +8%: the reason`, or has one of these in the place of time: "
    + ", ".join(get_args(Figure)[1:])
)


@dataclass(frozen=True)
class Acceptance:
    """One line of the file."""

    name: str  # `*` matches any text
    figure: str
    limit: float  # the largest accepted ratio of head to base
    reason: str

    def covers(self, name: str, figure: Figure, ratio: float) -> bool:
        return figure == self.figure and ratio <= self.limit and _matches(self.name, name)


class Accepted:
    """The file's lines in the commit `head`, or in the working tree if there is no `head`."""

    def __init__(self, repository: Repository | None, head: Commit | None = None) -> None:
        self._repository = repository
        self._before: dict[str, list[Acceptance]] = {}
        if repository and head:
            self.lines = list(_parse(repository.read(head, FILE) or b"", strict=True))
        else:
            path = (repository.root if repository else Path()) / FILE
            data = read_up_to(path, _MAX_BYTES) if path.exists() else b""
            self.lines = list(_parse(data, strict=True))

    def since(self, commit: Commit | None) -> list[Acceptance]:
        """Returns the lines added since `commit`, or all lines if that commit is unknown."""
        # The reason is not compared, so rewording it does not make a line new.
        old = Counter((one.name, one.figure, one.limit) for one in self._at(commit))
        new = []
        for line in self.lines:
            old[key := (line.name, line.figure, line.limit)] -= 1
            if old[key] < 0:
                new.append(line)
        return new

    def _at(self, commit: Commit | None) -> list[Acceptance]:
        if not (self.lines and self._repository and commit):
            return []
        if commit.id not in self._before:
            known = self._repository.known(commit)
            if known is None and self._repository.is_shallow:
                raise InputError(
                    f"{FILE}: cannot tell which lines are new since {commit.short}.{SHALLOW}"
                )
            data = known and self._repository.read(known, FILE)
            self._before[commit.id] = list(_parse(data or b"", strict=False))
        return self._before[commit.id]


def how_to_accept(name: str, figure: Figure, ratio: float) -> str:
    room = _HEADROOM * ratio if figure == "time" else 0
    limited = figure in ("time", "memory", "launches") and math.isfinite(ratio)
    limit = f" +{math.ceil((ratio + room - 1) * 100)}%" if limited else ""
    return f"If that is intended, add a line to {FILE}: `{name} {figure}{limit}: the reason`"


def _matches(pattern: str, name: str) -> bool:
    """Matches with `*` as the only wildcard. fnmatch would misread the brackets in test names."""
    first, *rest = pattern.split("*")
    if not rest or not name.startswith(first):
        return pattern == name
    at = len(first)
    for part in rest[:-1]:
        if (at := name.find(part, at)) < 0:
            return False
        at += len(part)
    return name[at:].endswith(rest[-1])


def _parse(data: bytes, strict: bool) -> Iterator[Acceptance]:
    if strict and len(data) > _MAX_BYTES:
        raise InputError.at(Path(FILE), None, "it is larger than 1 MiB. Delete old lines")
    for number, raw in enumerate(decode(data).splitlines(), 1):
        if (text := " ".join(raw.split()).strip("`")) and not text.startswith("#"):
            try:
                yield _acceptance(text)
            except ValueError as error:
                if strict:
                    raise InputError.at(Path(FILE), number, str(error)) from None


def _acceptance(text: str) -> Acceptance:
    if len(text) > _LONGEST_LINE:
        raise ValueError(f"a line may have at most {_LONGEST_LINE} characters")
    found = _LINE.fullmatch(text)
    if UNDECODABLE in (found["name"] if found else text):  # the reason is only displayed
        raise ValueError(UNDECODABLE_CAUSE)
    if not found:
        raise ValueError(_FORM)
    figure, reason = found["figure"].lower(), found["reason"].strip()
    if reason in ("", "the reason"):
        raise ValueError("give the reason after the colon")
    if figure == "time" and not found["limit"]:
        raise ValueError("say how much slower it may be, as in `time +8%`")
    limit = 1 + float(found["limit"].replace(",", ".")) / 100 if found["limit"] else math.inf
    return Acceptance(found["name"], figure, limit, reason)
