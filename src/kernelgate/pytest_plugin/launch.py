"""Runs specs in a pytest session that ignores the user's pytest configuration and plugins."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest
from pytest_benchmark.session import PerformanceRegression

from kernelgate.errors import ExitCode, InputError
from kernelgate.pytest_plugin.nodes import SpecFile
from kernelgate.pytest_plugin.repeats import HiddenRepeats
from kernelgate.pytest_plugin.run import Run
from kernelgate.record import Status

_PREFIX = "--kernelgate-"  # of the plugin's options, which `run` has already settled
_ARGUMENTS = (
    *("-c", os.devnull, "--noconftest", "--disable-plugin-autoload", "--no-header", "-rfEs"),
    *("-p", "no:cacheprovider", "-p", "pytest_benchmark.plugin", "-p", "kernelgate.pytest_plugin"),
    "--assert=plain",
    "--force-short-summary",  # where CI is set, pytest would print each failure a second time
    "--benchmark-columns=median,iqr,min,max,rounds",
    "--benchmark-sort=name",
)


class _SpecCollector:
    """A plugin that collects the specs. In arguments, pytest would misread `[` and `::`."""

    def __init__(self, specs: Sequence[Path]) -> None:
        self._specs = specs

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        files: list[pytest.Item | pytest.Collector] = [
            SpecFile.from_parent(collector, path=path.absolute(), nodeid=path.name)
            for path in self._specs
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, files)


def run_specs(
    specs: Sequence[Path],
    run: Run,
    pytest_arguments: Sequence[str],
    verbosity: int = 0,
    more_plugins: Sequence[object] = (),
) -> int:
    """Runs pytest on the specs, and returns its exit code. The record is left in `run.record`."""
    for word in (word for word in pytest_arguments if word.startswith(_PREFIX)):
        own = word.replace(_PREFIX, "--", 1)
        raise InputError(f"{word} is for plain pytest. Give `kernelgate run` {own}, before `--`")
    # If a test under xdist calls this, PYTEST_XDIST_WORKER would turn pytest-benchmark off.
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_XDIST_WORKER"):
        os.environ.pop(name, None)
    arguments = [*_ARGUMENTS, "--rootdir=.", *pytest_arguments]
    # kernelgate prints its own table of times. Only these options need pytest-benchmark's table.
    shows_table = (
        "--benchmark-compare",
        "--benchmark-histogram",
        "--benchmark-columns",
        "--benchmark-verbose",
    )
    if not (verbosity or any(word.startswith(shows_table) for word in pytest_arguments)):
        arguments.append("--benchmark-quiet")
    arguments += ["--capture=no", "--verbose"] if verbosity else []
    run.shows_log = bool(verbosity)
    plugins = [run, _SpecCollector(specs), *([] if verbosity else [HiddenRepeats(run)])]
    try:
        return pytest.main(arguments, plugins=[*plugins, *more_plugins])
    except PerformanceRegression:
        run.amend(Status.REJECTED, "slower", "--benchmark-compare-fail found a regression")
        return ExitCode.FAILED
    except pytest.UsageError as error:
        raise InputError(str(error)) from None
