"""Scores problems that have several samples each: pass@k, and fast_p of the best sample."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelgate.batch.job import Job, Line
from kernelgate.record import Status

_USUAL_K = (1, 2, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Samples:
    """One problem's results. `missing` counts the samples that were never generated."""

    lines: Sequence[Line]
    missing: int = 0

    @property
    def count(self) -> int:
        return len(self.lines) + self.missing

    def pass_at(self, k: int) -> float:
        """Returns the chance that k of the samples include a pass, or 0 if there are fewer."""
        if k > self.count:
            return 0
        others = self.count - sum(line.status is Status.PASSED for line in self.lines)
        draws = math.comb(self.count, k)
        return (draws - math.comb(others, k)) / draws


def by_problem(
    jobs: Sequence[Job], lines: Sequence[Line], expected: Mapping[Path, int]
) -> list[Samples]:
    """Groups the jobs' results by problem and dtype. `expected` gives numbers of samples."""
    real = cache(Path.resolve)
    groups = defaultdict[tuple[Path, str | None], list[Line]](list)
    for job, line in zip(jobs, lines, strict=True):
        groups[real(job.entry.problem), job.dtype].append(line)
    counts = {real(path): count for path, count in expected.items()}
    absent = counts.keys() - {path for path, _ in groups}
    found = [Samples(of, max(counts.get(path, 0) - len(of), 0)) for (path, _), of in groups.items()]
    return found + [Samples((), counts[path]) for path in absent]


def pass_at_k(problems: Sequence[Samples]) -> dict[str, float]:
    most = max(problem.count for problem in problems)
    return {
        str(k): math.fsum(problem.pass_at(k) for problem in problems) / len(problems)
        for k in (*(k for k in _USUAL_K if k < most), most)
    }
