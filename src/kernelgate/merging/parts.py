"""Checks that some files are the parts of one run, and that each part is there once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from kernelgate.compare.saved import in_utc
from kernelgate.history.verdict import HistoryCheck
from kernelgate.record import PARTIAL_RUN, Finding, Record
from kernelgate.shard import Shard
from kernelgate.text import listed

MISSING_PART = "missing_part"
_DUPLICATE_PART, _MISMATCHED_PART = "duplicate_part", "mismatched_part"

Content = TypeVar("Content", bound=Record | HistoryCheck)


@dataclass(frozen=True, eq=False)
class Given(Generic[Content]):
    """A file to merge. A whole run counts as part 1 of 1."""

    path: Path
    content: Content

    @property
    def number(self) -> int:
        return self.content.shard.number if self.content.shard else 1

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Its findings, without the one that says that it is only a part."""
        return tuple(one for one in self.content.findings if one.code != PARTIAL_RUN)

    @property
    def plan(self) -> tuple[tuple[str, str], ...]:
        """What all parts of a run share, as pairs of a name and a value. The first says most."""
        if not (shard := self.content.shard):
            return (("the number of parts", "1"),)
        commit = self.content.commit
        return (
            ("the number of parts", str(len(shard.split))),
            ("the commit", commit.id + "+edits" * commit.dirty if commit else "none"),
            ("the suite", shard.suite),
            ("the device", shard.device),
            ("the digest of the selected tests", shard.tests),
        )


def in_order(files: Sequence[Given[Content]]) -> list[Given[Content]]:
    """Sorts the files. The first stands for the run: most others agree with it, or it is newest."""
    counts = Counter(one.plan for one in files)

    def age(one: Given[Content]) -> float:
        return -in_utc(one.content.started).timestamp() if one.content.started else 0

    plan = min(files, key=lambda one: (-counts[one.plan], age(one))).plan
    return sorted(files, key=lambda one: (one.plan != plan, one.number, age(one)))


def problems(files: Sequence[Given[Content]]) -> Iterator[Finding]:
    """Yields an error for each way in which `files`, sorted by `in_order`, are not one run."""
    first = files[0]
    for other in files[1:]:
        if difference := _difference(first, other):
            yield Finding(code=_MISMATCHED_PART, message=f"{other.path}: {difference}")
    own = [one for one in files if one.plan == first.plan]
    split = first.content.shard.split if first.content.shard else ((),)
    for number, specs in enumerate(split, 1):
        name = f"part {number} of {len(split)}"
        paths = [str(one.path) for one in own if one.number == number]
        if not paths:
            said = f"{name} is missing" + (f", with {listed(specs)}" if specs else "")
            yield Finding(code=MISSING_PART, message=said)
        elif paths[1:]:
            said = f"{name} was given {len(paths)} times: {listed(paths)}"
            yield Finding(code=_DUPLICATE_PART, message=said)
    shards = {one.number: one.content.shard for one in own if one.content.shard}
    if len({shard.split for shard in shards.values()}) > 1:
        yield Finding(code=_MISMATCHED_PART, message=_other_splits([*shards.values()]))


def _other_splits(shards: Sequence[Shard]) -> str:
    runs = Counter(spec for shard in shards for spec in shard.specs)
    every = sorted(spec for specs in shards[0].split for spec in specs)
    wrong = {
        "In no part": [spec for spec in every if not runs[spec]],
        "In several parts": [spec for spec in every if runs[spec] > 1],
    }
    said = "".join(f"{how}: {listed(specs)}. " for how, specs in wrong.items() if specs)
    advice = "Each runner needs the same copy of the history"
    return f"the runners split the suite differently. {said}{advice}"


def _difference(first: Given[Content], other: Given[Content]) -> str | None:
    for (name, ours), (_, theirs) in zip(first.plan, other.plan, strict=False):
        if ours != theirs:
            return f"it is from another run. There {name} is {theirs}, and in {first.path} {ours}"
    return None
