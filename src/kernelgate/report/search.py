"""Formats a record's kernel coverage, replayed finds and searches, in one line each."""

from collections.abc import Iterator

from kernelgate.coverage import Coverage
from kernelgate.record import Record, Result, Status
from kernelgate.text import harmless, listed

_KINDS = {"cuda": "CUDA kernel", "triton": "Triton configuration"}
_MOST_NAMED = 3


def search_lines(record: Record) -> list[str]:
    return [harmless(f"{one.spec}: {line}") for one in record.results for line in _lines(one)]


def _lines(result: Result) -> Iterator[str]:
    passed = sum(one.status is Status.PASSED for one in result.finds)
    if passed:
        yield f"{passed} of {_count(len(result.finds), 'saved find')} passed"
    if (search := result.search) and search.draws:
        skipped = f"; {search.skipped:,} more could not run" if search.skipped else ""
        outcome = "passed" if search.status is Status.PASSED else "ran, and the last one failed"
        yield f"{_count(search.draws, 'draw')} {outcome}, in {search.duration_s:.0f} s{skipped}"
    # A failure ends the trials early, so what they left out says nothing about the spec.
    known = [one for one in result.coverage if one.total] if result.status is Status.PASSED else []
    if known:
        yield "; ".join(map(_coverage, known))


def _coverage(coverage: Coverage) -> str:
    total, left = _count(coverage.total or 0, _KINDS[coverage.kind]), coverage.not_launched
    if left is None:
        return f"coverage of {total} not measured: {coverage.reason}"
    launched = f"the trials launched {(coverage.total or 0) - len(left):,} of {total}"
    return f"{launched}, but not {listed(left, _MOST_NAMED)}" if left else launched


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
