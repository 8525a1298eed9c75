"""Keeps pytest from printing hundreds of like failures of a matrix in `kernelgate run`."""

from collections.abc import Generator, Iterator

import pytest

from kernelgate.pytest_plugin.run import Run
from kernelgate.record import CaseCheck, Record, benchmark_name
from kernelgate.report.repeats import repeated_failures


class HiddenRepeats:
    """A plugin that hides repeats from the printed failures. They still count, and go to JUnit."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        record, stats = self._run.record, terminalreporter.stats
        if not (record and (failed := stats.get("failed"))):
            return (yield)
        hidden = set(_test_names(record))
        stats["failed"] = [report for report in failed if report.head_line not in hidden]
        try:
            return (yield)
        finally:
            if left_out := len(failed) - len(stats["failed"]):
                terminalreporter.write_line(f"{left_out:,} more failed alike; -v lists every case")
            stats["failed"] = failed


def _test_names(record: Record) -> Iterator[str]:
    for result in record.results:
        for part in repeated_failures(result):
            if isinstance(part, CaseCheck):
                yield f"check[{result.spec}-{part.name}]"
            else:
                yield f"bench[{benchmark_name(result.spec, part.case, part.direction)}-candidate]"
