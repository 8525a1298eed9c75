"""Makes a spec's tests: a build, a check for each case, and a benchmark for each contender."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from kernelgate.errors import InputError
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Case
from kernelgate.pytest_plugin.run import Run
from kernelgate.pytest_plugin.samples import device_clock, feed
from kernelgate.record import (
    MACHINE_FAULT,
    Contender,
    Direction,
    Status,
    Verdict,
    benchmark_name,
    has_finding,
    overall,
)
from kernelgate.report.terminal import findings_text
from kernelgate.session import tasks
from kernelgate.spec.discovery import require_distinct_names
from kernelgate.text import harmless


class SpecFile(pytest.File):
    """The collector of one spec. Its tests share one pipeline, and the GPU lock if any is timed."""

    pipeline: Pipeline
    run: Run

    def collect(self) -> Iterator[pytest.Item]:
        self.run = Run.of(self.config)
        self.run.specs.append(self.path)
        try:
            require_distinct_names(p for p in self.run.specs if p.stem == self.path.stem)
            self.pipeline = tasks.open_pipeline(self.path, self.run.settings)
        except InputError as error:
            raise self.CollectError(harmless(str(error))) from None
        problem = self.pipeline.problem
        cases = [case for case in problem.cases.values() if self.run.suite in case.suites]
        if cases:
            yield self._test("build", problem.name, lambda: _enforce(self.pipeline.build()))
        for case in cases:
            yield self._check(case)
        if cases and self.pipeline.finds.files:
            yield self._test("check", f"{problem.name}.finds", self._replay_finds)
        if cases and self.run.settings.sanitize:
            yield self._test("sanitize", problem.name, lambda: self._sanitize(cases))
        if "benchmark_skip" in self.config.option:  # it is not, with `-p no:benchmark`
            yield from self._timed(cases)
        if cases and (seconds := self.run.search_s):
            yield self._test("fuzz", problem.name, lambda: self._search(cases, seconds))

    def _timed(self, cases: list[Case]) -> Iterator[pytest.Item]:
        for case in filter(lambda case: case.benchmark, cases):
            contenders = ["candidate", *case.baselines]
            for direction in case.directions:
                yield from (self._bench(case, direction, contender) for contender in contenders)
        if self.run.settings.profile and any(case.benchmark for case in cases):
            yield self._test("profile", self.pipeline.problem.name, self._profile)

    def setup(self) -> None:
        if self.pipeline not in self.run.pipelines:
            self.run.pipelines.append(self.pipeline)
        self._lock = ExitStack()
        if self._will_time:
            self._lock.enter_context(tasks.reserve_gpu(self.pipeline.pool.device))

    def teardown(self) -> None:
        with self._lock:
            self.pipeline.close()

    def _check(self, case: Case) -> pytest.Item:
        def test() -> None:
            self._need_build()
            _enforce(self.pipeline.check(case))

        return self._test("check", f"{self.pipeline.problem.name}-{case.name}", test)

    def _replay_finds(self) -> None:
        self._need_build()
        _enforce(self.pipeline.replay_finds())

    def _search(self, cases: list[Case], seconds: float) -> None:
        self._need_build()
        _enforce(self.pipeline.search(cases, seconds, suite=self.run.suite))

    def _sanitize(self, cases: list[Case]) -> None:
        self._need_build()
        checks = self.pipeline.sanitize(cases)
        _enforce(overall(checks))
        _enforce(overall([check for check in checks if check.status is Status.NOT_RUN] or checks))

    def _profile(self) -> None:
        if not self.pipeline.profile():
            pytest.skip("nothing was timed")

    def _bench(self, case: Case, direction: Direction, contender: Contender) -> pytest.Item:
        group = benchmark_name(self.pipeline.problem.name, case.name, direction)

        def test(benchmark: BenchmarkFixture) -> None:
            benchmark.skipped = True  # or the fixture warns that it went unused
            self._need_build()
            if f"check[{self.pipeline.problem.name}-{case.name}]" not in self._selected:
                _enforce(self.pipeline.check(case))
            if benchmark.disabled:
                pytest.skip("pytest-benchmark is turned off, as it is under xdist")
            if (checked := self.pipeline.check(case)).status is not Status.PASSED:
                pytest.skip(f"not timed, because its check ended as {checked.status}")
            measured = self.pipeline.measure(case, direction)
            # A missed speed requirement fails only the candidate's test.
            if contender == "candidate" or not measured.timings:
                _enforce(measured)
            timing = measured.timing(contender)
            assert timing is not None
            if timing.reason:
                pytest.skip(f"the baseline did not run: {timing.reason}")
            # `--benchmark-compare` matches by full name, which must not depend on the folder.
            benchmark.fullname = benchmark.name
            feed(benchmark, measured, timing)

        item = self._test("bench", f"{group}-{contender}", test)
        item.add_marker(pytest.mark.benchmark(group=group, timer=device_clock))
        return item

    def _need_build(self) -> None:
        """Builds first. If that fails, skips this test, or fails it if no build test will."""
        built = self.pipeline.build()
        if _fails(built) and f"build[{self.pipeline.problem.name}]" in self._selected:
            pytest.skip(f"the build ended as {built.status}")
        _enforce(built)
        if self._will_time:
            self.pipeline.start_baselines()

    @cached_property
    def _will_time(self) -> bool:
        under_xdist = hasattr(self.config, "workerinput")  # xdist turns pytest-benchmark off
        return any(name.startswith("bench[") for name in self._selected) and not (
            self.config.getoption("benchmark_skip") or under_xdist
        )

    @cached_property
    def _selected(self) -> set[str]:
        """The names of this spec's tests that will run. It is known once collection has ended."""
        return {item.name for item in self.session.items if item.parent is self}

    def _test(self, stage: str, label: str, body: Callable[..., None]) -> pytest.Item:
        item = _Stage.from_parent(self, name=f"{stage}[{label}]", callobj=body)
        item.add_marker(f"kernelgate_{stage}")
        return item


class _Stage(pytest.Function):
    """A test that runs one stage, and reports a bad spec without a traceback."""

    def runtest(self) -> None:
        try:
            super().runtest()
        except InputError as error:
            assert isinstance(self.parent, SpecFile)
            self.parent.pipeline.give_up(error)
            raise pytest.fail.Exception(harmless(str(error)), pytrace=False) from None
        except pytest.skip.Exception as skipped:
            # Listed under the spec, and not under this file.
            raise pytest.skip.Exception(harmless(str(skipped)), _use_item_location=True) from None

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


def _fails(verdict: Verdict) -> bool:
    faulted = has_finding(verdict, MACHINE_FAULT) or has_finding(verdict, InputError.code)
    return verdict.status.against_kernel or faulted


def _enforce(verdict: Verdict) -> None:
    """Fails or skips the current test unless the verdict is a pass."""
    if _fails(verdict):
        pytest.fail(f"{verdict.status}\n{findings_text(verdict.findings)}", pytrace=False)
    if verdict.status is Status.NOT_RUN:
        pytest.skip("; ".join(finding.message for finding in verdict.findings))
