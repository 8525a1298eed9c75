"""Splits a suite's specs into parts, and describes a part as records store it."""

import re
import statistics
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Self

from pydantic import model_validator

from kernelgate.environment import Device, Environment
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.value import Value

Split = tuple[tuple[str, ...], ...]  # the names of each part's specs

_MOST_PARTS = 256  # as many as a job's matrix on GitHub can have


class Shard(Value):
    """Says which part of a suite a run is. Only `number` differs between the parts of one run.

    `tests` is a digest of the names of the whole suite's tests, so it changes with the options.
    """

    number: int
    split: Split
    suite: str
    device: Device
    tests: str

    @model_validator(mode="after")
    def _is_in_split(self) -> Self:
        if not 1 <= self.number <= len(self.split):
            raise ValueError(f"there is no {self}")
        return self

    def __str__(self) -> str:
        return f"part {self.number} of {len(self.split)}"

    @property
    def specs(self) -> tuple[str, ...]:
        return self.split[self.number - 1]

    def leaves_to_others(self, spec: str | None) -> bool:
        return spec not in self.specs and any(spec in specs for specs in self.split)

    def judges(self, spec: str | None) -> bool:
        """Whether this part checks the spec's history. Part 1 also takes those that no part has."""
        return spec in self.specs or (self.number == 1 and not self.leaves_to_others(spec))


class Part(Value):
    """One of the runs in a merged record, and the specs whose results come from it."""

    number: int
    started: datetime
    seed: int
    environment: Environment
    commit: Commit | None
    specs: tuple[str, ...]


def parse_shard(text: str) -> tuple[int, int]:
    """Returns K and N of `K/N`."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)):
        raise InputError(f"--shard takes K/N, such as 2/4, not {text!r:.60}")
    number, count = map(int, found.groups())
    if not 1 <= count <= _MOST_PARTS:
        raise InputError(f"--shard {number}/{count}: N must be from 1 to {_MOST_PARTS}")
    if not 1 <= number <= count:
        raise InputError(f"--shard {number}/{count}: K must be from 1 to {count}")
    return number, count


def split_specs(specs: Collection[str], count: int, durations_s: Mapping[str, float]) -> Split:
    """Gives each spec, the longest first, to the part that has the least work so far.

    A spec without a duration counts as the median of the others. Ties go by name, so the result
    does not depend on the order of `specs`.
    """
    guess_s = statistics.median([durations_s[one] for one in specs if one in durations_s] or [1])
    parts: list[list[str]] = [[] for _ in range(count)]
    loads_s = [0.0] * count
    for spec in sorted(specs, key=lambda one: (-durations_s.get(one, guess_s), one)):
        least = min(range(count), key=lambda at: (loads_s[at], len(parts[at])))
        parts[least].append(spec)
        loads_s[least] += durations_s.get(spec, guess_s)
    return tuple(tuple(sorted(part)) for part in parts)
