"""Describes a stored run, and keeps one run for each night that is stored more than once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from kernelgate.compare.saved import in_utc
from kernelgate.git import Commit
from kernelgate.history.store import RunFind, Summary
from kernelgate.record import Status
from kernelgate.shard import Shard


@dataclass(frozen=True, eq=False)
class Run:
    """One stored run, without its times."""

    path: Path
    is_record: bool
    started: datetime
    commit: Commit | None
    specs: dict[str, Status]
    finds: tuple[RunFind, ...] = ()
    durations_s: dict[str, float] = field(default_factory=dict)
    shard: Shard | None = None  # if it is one part of a suite
    parts: tuple[datetime, ...] = ()  # if it was merged, when each part started
    night: str | None = None

    @classmethod
    def of(cls, path: Path, summary: Summary) -> "Run":
        about = summary.started, summary.commit, summary.specs, summary.finds, summary.durations_s
        is_record = summary.source == "record"
        return cls(path, is_record, *about, summary.shard, summary.parts, summary.night)

    @property
    def order(self) -> tuple[datetime, datetime, str]:
        """The sort key. It starts with the commit's time, so reruns of old commits sort early."""
        committed = in_utc(self.commit.time) if self.commit and self.commit.time else None
        return committed or self.started, self.started, self.path.name

    @property
    def label(self) -> str:
        return self.commit.short if self.commit else f"the run of {self.started:%Y-%m-%d %H:%M}"

    def did_not_run(self, spec: str) -> bool:
        """Whether the spec was in the suite, but was skipped or left to another part."""
        elsewhere = self.shard is not None and self.shard.leaves_to_others(spec)
        return elsewhere or self.specs.get(spec) is Status.NOT_RUN


def distinct(runs: Sequence[Run]) -> list[Run]:
    """Sorts the runs, and drops duplicates.

    Those are copied files, a record's pytest-benchmark file, and the earlier forms of a night.
    """
    recorded = {start for run in runs if run.is_record for start in (run.started, *run.parts)}
    by_name = {run.path.name: run for run in runs if run.is_record or run.started not in recorded}
    return sorted(_last_forms(list(by_name.values())), key=lambda run: run.order)


def _last_forms(runs: Sequence[Run]) -> list[Run]:
    """Among the runs that share a part or a night's name, keeps the one with the newest parts.

    It takes over their failed finds, since a second search is unlikely to make the same draw.
    """
    kept: dict[Run, list[RunFind]] = {}
    owners: dict[object, Run] = {}
    shared = {key for run in runs if run.parts or run.night for key in _keys(run)}
    for run in sorted(runs, key=_rank, reverse=True):
        keys = [key for key in _keys(run) if key in shared]
        owner = next((owners[key] for key in keys if key in owners), run)
        owners.update({key: owner for key in keys if key not in owners})
        finds = kept.setdefault(owner, [])
        finds += (one for one in run.finds if run is owner or one.status.against_kernel)
    return [replace(run, finds=tuple(finds)) for run, finds in kept.items()]


def _rank(run: Run) -> tuple[object, ...]:
    """Puts a night above its parts, then the one with the newest part, then the most complete."""
    starts = sorted(run.parts or [run.started], reverse=True)
    ran = sum(status is not Status.NOT_RUN for status in run.specs.values())
    return not run.shard, starts[0], ran, -len(run.parts), starts, bool(run.night), run.path.name


def _keys(run: Run) -> list[object]:
    commit = run.commit and run.commit.id
    return [(commit, key) for key in (*(run.parts or [run.started]), run.night) if key]
