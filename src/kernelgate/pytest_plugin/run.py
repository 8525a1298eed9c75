"""Holds the settings and the record of one pytest session, and prints its summary."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest

from kernelgate.credentials import redact
from kernelgate.errors import ExitCode, InputError, MachineError
from kernelgate.git import current_commit
from kernelgate.pipeline.outcome import exit_code, make_record
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.fields import Suite
from kernelgate.record import (
    MACHINE_FAULT,
    NEEDS_GPU,
    Finding,
    Record,
    Result,
    Status,
    Verdict,
    has_finding,
    overall,
)
from kernelgate.report import profile, terminal
from kernelgate.report.files import check_target, write_whole
from kernelgate.report.log import logging_to_stderr
from kernelgate.report.repeats import without_repeats
from kernelgate.report.search import search_lines
from kernelgate.session.options import parse_options
from kernelgate.session.tasks import settings_of
from kernelgate.settings import Settings
from kernelgate.shard import Shard
from kernelgate.text import harmless

_NAME = "kernelgate-run"
_OPTIONS = ("device", "seed", "timeout", "build_timeout", "suite", "sanitize", "profile")


class Run:
    """A pytest plugin with the state that all specs of a session share."""

    __name__ = _NAME  # pytest registers a plugin under this

    def __init__(
        self,
        settings: Settings,
        suite: Suite,
        json_file: Path | None = None,
        search_s: float | None = None,
    ) -> None:
        self.settings, self.suite, self._json_file = settings, suite, json_file
        self.search_s = search_s
        self.specs: list[Path] = []
        self.pipelines: list[Pipeline] = []
        self.record: Record | None = None
        self.shows_log = False  # true if the command line has already set up logging
        self.shard: Shard | None = None  # set after collection, if the suite is split
        self._commit = current_commit()
        self._durations_s = defaultdict[str, float](float)

    @classmethod
    def of(cls, config: pytest.Config) -> "Run":
        """Returns the session's run. The first call creates it from pytest's options."""
        if isinstance(found := config.pluginmanager.get_plugin(_NAME), Run):
            return found
        option = {name: config.getoption(f"kernelgate_{name}") for name in _OPTIONS}
        option["seconds"] = config.getoption("kernelgate_fuzz")
        json_file = config.getoption("kernelgate_json")
        try:
            options = parse_options(option, option)
            run = cls(settings_of(options), options.suite, json_file, options.seconds)
            if json_file:
                check_target(json_file)
        except InputError as error:
            pytest.exit(harmless(str(error)), ExitCode.BAD_INPUT)
        except MachineError as error:
            pytest.exit(harmless(str(error)), ExitCode.MACHINE)
        config.pluginmanager.register(run)
        return run

    @property
    def is_empty_part(self) -> bool:
        return self.shard is not None and not self.shard.specs

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        uncaptured = session.config.getoption("capture") == "no" and not self.shows_log
        try:
            with logging_to_stderr(verbosity=2, progress=False) if uncaptured else nullcontext():
                return (yield)
        finally:
            for pipeline in self.pipelines:
                pipeline.close()
            if self.pipelines or self.is_empty_part:
                record = make_record(map(self._result_of, self.pipelines), self.settings)
                self.record = record.model_copy(update={"commit": self._commit})

    def _result_of(self, pipeline: Pipeline) -> Result:
        duration_s = round(self._durations_s[pipeline.problem.path.stem], 2)
        return pipeline.result().model_copy(update={"duration_s": duration_s})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Masks secrets in what a reference printed, which goes to the terminal and to JUnit."""
        report = yield
        if item.path in self.specs:
            self._durations_s[item.path.stem] += report.duration
        report.sections = [(name, redact(text)) for name, text in report.sections]
        return report

    def pytest_keyboard_interrupt(self) -> None:
        if self.record and not self.record.status.against_kernel:
            self.amend(Status.NOT_RUN, MACHINE_FAULT, "the run was interrupted")

    def amend(self, status: Status, code: str, message: str) -> None:
        """Adds a finding about the whole run, and not about one spec, to the record."""
        assert self.record is not None
        own = Verdict(status=status, findings=(Finding(code=code, message=message),))
        self.record = self.record.model_copy(update=dict(overall([self.record, own])))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.record and self._json_file:
            write_whole(self._json_file, self.record.model_dump_json(indent=2))
        if self.is_empty_part:
            session.exitstatus = ExitCode.PASSED
        elif self.record and (code := exit_code(self.record, must_run=False)):
            # If the session has other tests too, skipping all specs for lack of a GPU is no error.
            others = any(item.path not in self.specs for item in session.items)
            if code != ExitCode.MACHINE or has_finding(self.record, MACHINE_FAULT) or not others:
                session.exitstatus = code

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        if self.record:
            output_json["kernelgate"] = self.record.environment.model_dump() | {
                "started": self.record.started.isoformat(),
                "devices": {result.spec: result.device for result in self.record.results},
            }

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        try:
            yield
        finally:  # pytest-benchmark reports a regression by raising
            every_case = terminalreporter.verbosity > 0
            for title, lines in _sections(self.record, every_case).items() if self.record else ():
                if lines:
                    terminalreporter.section(f"kernelgate: {title}")
                    terminalreporter.write_line(harmless("\n".join(lines)))


def _sections(record: Record, every_case: bool) -> dict[str, list[str]]:
    # pytest has shown the errors, and why a test was skipped.
    findings = record.findings if every_case else without_repeats(record.findings, record.results)
    warnings = [f for f in findings if f.severity == "warning" and f.code != NEEDS_GPU]
    known = set(record.findings)
    repeats = [f for f in findings if f.severity == "error" and f not in known]
    return {
        "finds and coverage": search_lines(record),
        "truth": terminal.truth_lines(record),
        "repeated errors": terminal.findings_text(repeats).splitlines(),
        "warnings": terminal.findings_text(warnings).splitlines(),
        "profiles": profile.profile_tables(record, every_case),
        "median times": [*profile.slower_lines(record), *terminal.speed_table(record, every_case)],
    }
