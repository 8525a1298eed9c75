"""Reads the commands' JSON result files, and summarises them as Markdown of a limited size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from kernelgate.compare.comparison import Comparison, NothingInCommonError
from kernelgate.compare.saved import first_error, read_json
from kernelgate.errors import InputError
from kernelgate.history.verdict import HistoryCheck
from kernelgate.record import Record, Result, Status, Verdict, not_run, warn
from kernelgate.report import comparison, markdown, series, suite
from kernelgate.text import words

# The kind of a file is given by the first of these keys that it has.
_KINDS: dict[str, type[Verdict]] = {
    "results": Record,
    "threshold": Comparison,
    "changes": HistoryCheck,
    "status": Verdict,
}


@dataclass(frozen=True)
class ResultFile:
    path: Path
    verdict: Verdict

    @classmethod
    def read(cls, path: Path) -> "ResultFile":
        """Reads `path`. A missing or damaged file gives the verdict `not_run`."""
        try:
            return cls(path, _downgraded(_verdict_in(path)))
        except InputError as error:
            return cls(path, not_run("no_result", error))

    @property
    def results(self) -> tuple[Result, ...]:
        return self.verdict.results if isinstance(self.verdict, Record) else ()

    @property
    def is_green(self) -> bool:
        """Whether every kernel, case and benchmark passed. A record can pass with some skipped."""
        parts = [part for one in self.results for part in (one, *one.cases, *one.benchmarks)]
        return all(one.status is Status.PASSED for one in (self.verdict, *parts))

    @property
    def summary(self) -> str:
        match verdict := self.verdict:
            case Record():
                return suite.summary(verdict)
            case Comparison():
                return comparison.summary(verdict)
            case HistoryCheck():
                return series.check_summary(verdict, ())
        status = "nothing to compare" if _has_nothing_in_common(verdict) else words(verdict.status)
        return markdown.page(f"{markdown.code(str(self.path))}: {status}", verdict.findings)


def summarise(result_files: Sequence[ResultFile], limit_bytes: int) -> str:
    """Joins the files' summaries, failures first. Each is cut to leave room for the rest."""
    parts: list[str] = []
    ordered = sorted(
        result_files, key=lambda one: (one.is_green, _has_nothing_in_common(one.verdict))
    )
    for done, result_file in enumerate(ordered):
        share = limit_bytes // (len(result_files) - done) - len("\n\n")
        if part := markdown.within(result_file.summary, share):
            parts.append(f"{part}\n\n")
            limit_bytes -= len(parts[-1].encode())
    return "".join(parts)


def _has_nothing_in_common(verdict: Verdict) -> bool:
    return [finding.code for finding in verdict.findings] == [NothingInCommonError.code]


def _downgraded(verdict: Verdict) -> Verdict:
    """Turns a lone `nothing_in_common` error into a warning.

    That error is expected in the pull request that adds a repository's first spec. The status stays
    `not_run`, since nothing was compared.
    """
    if not _has_nothing_in_common(verdict):
        return verdict
    warning = warn(NothingInCommonError.code, verdict.findings[0].message)
    return verdict.model_copy(update={"findings": (warning,)})


def _verdict_in(path: Path) -> Verdict:
    if not os.path.lexists(path):
        raise InputError.at(path, None, "no such file, so the command that writes it was not run")
    document = read_json(path)
    for key, kind in _KINDS.items():
        if isinstance(document, dict) and {key, "status", "findings"} <= document.keys():
            try:
                return kind.model_validate(document)
            except ValidationError as error:
                raise InputError.at(path, None, first_error(error)) from None
    raise InputError.at(path, None, "it has no `status` and `findings`, so it is not a result")
