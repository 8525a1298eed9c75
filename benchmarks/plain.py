"""Times and judges a spec's kernel with pytest-benchmark alone, for comparison with kernelgate."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.session import PerformanceRegression

from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.pyfile import import_file
from kernelgate.spec.suite import load_problem
from kernelgate.timing.interleave import timed_data
from kernelgate.worker.child.work import forward_work


def test_kernel(benchmark: BenchmarkFixture, problem: Problem, case: str) -> None:
    assert isinstance(problem.candidate, Path)
    runner = ModelRunner(import_file(problem.candidate).ModelNew)
    runner.prepare(problem.draw(timed_data(problem.cases[case], None), "cuda"))
    call = forward_work(runner).setup()

    def call_and_wait() -> None:
        call()
        torch.cuda.synchronize()

    benchmark(call_and_wait)


class _Cases:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        metafunc.parametrize("problem, case", [(self._problem, c) for c in self._problem.cases])

    def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
        return {}  # skipped, because collecting it takes a second


def fails(spec: Path, storage: Path, against_saved: bool) -> bool:
    """Saves a run, or compares one with the saved run. Returns whether it is over 2% slower."""
    judge = ["--benchmark-compare", "--benchmark-compare-fail=median:2%"]
    words = [__file__, "-c", os.devnull, "--disable-plugin-autoload", "--assert=plain"]
    words += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider"]
    words += [f"--benchmark-storage={storage}", "--benchmark-max-time=0.2"]
    words += judge if against_saved else ["--benchmark-save=base"]
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        try:
            code = pytest.main(words, plugins=[_Cases(load_problem(spec))])
        except PerformanceRegression:
            return True
    assert code == pytest.ExitCode.OK, said.getvalue()
    return False
