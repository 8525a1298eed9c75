"""One evaluation, as it is sent to a machine, and the line of results that it ends in."""

import hashlib
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelgate.batch.manifest import Entry
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.record import NEEDS_GPU, Finding, Record, Status, Verdict
from kernelgate.spec.schema import Suite
from kernelgate.worker.process import Limits


@dataclass(frozen=True)
class Options:
    suite: Suite
    dtype: str | None
    require_kernel: bool
    sanitize: bool
    profile: bool
    seed: int | None
    limits: Limits


@dataclass(frozen=True)
class Job:
    entry: Entry
    options: Options

    @property
    def dtype(self) -> str | None:
        return self.entry.dtype or self.options.dtype

    def key(self) -> str:
        """Of the two files as they are now, and of the options that say what is asked."""
        asked = self.options
        words = (asked.suite, self.dtype, asked.require_kernel, asked.sanitize, asked.profile)
        files = [_digest(path) for path in (self.entry.problem, self.entry.candidate)]
        return hashlib.sha256(repr([*files, *words]).encode()).hexdigest()[:24]


class Line(Verdict):
    """`device` is its station's. `faults` are what ended its earlier attempts."""

    version: Literal[1] = 1
    id: str
    key: str
    problem: str
    candidate: str
    device: Device
    speedup: float | None = None
    faults: tuple[str, ...] = ()
    record: Record | None = None

    @property
    def cause(self) -> Finding | None:
        """The finding that explains its status."""
        errors = (one for one in self.findings if one.severity == "error" or one.code == NEEDS_GPU)
        return next(errors, None) if self.status is not Status.PASSED else None

    @classmethod
    def of(
        cls, job: Job, key: str, device: Device, verdict: Verdict, faults: tuple[str, ...]
    ) -> "Line":
        record = verdict if isinstance(verdict, Record) else None
        return cls(
            status=verdict.status,
            findings=verdict.findings,
            id=job.entry.id,
            key=key,
            problem=str(job.entry.problem),
            candidate=str(job.entry.candidate),
            device=device,
            speedup=_speedup(record) if record and record.status is Status.PASSED else None,
            faults=faults,
            record=record,
        )


def _speedup(record: Record) -> float | None:
    """Over the eager reference: the geometric mean of its cases."""
    found = [one.speedup("eager") for result in record.results for one in result.benchmarks]
    ratios = [one.ratio for one in found if one]
    return statistics.geometric_mean(ratios) if ratios and all(found) else None


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MachineError(f"{path} cannot be read on this machine: {error.strerror}") from None
