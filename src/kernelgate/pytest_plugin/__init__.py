"""Collects YAML specs as tests, and provides the `kernel_benchmark` fixture.

pytest loads this module in every run, so it imports nothing heavy until it is needed.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kernelgate.spec.discovery import holds_specs, is_yaml

if TYPE_CHECKING:
    from pytest_benchmark.fixture import BenchmarkFixture

    from kernelgate.pytest_plugin.fixture import KernelBenchmark

_SPEC_FOLDERS = pytest.StashKey[dict[Path, bool]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernelgate").addoption
    add("--kernelgate-suite", choices=["pr", "nightly"], default="pr", help="the cases to collect")
    add("--kernelgate-device", choices=["auto", "cuda", "cpu"], default="auto", help="where to run")
    add(
        "--kernelgate-seed",
        type=int,
        help="the seed of the trials (default: KERNELGATE_SEED, or a new one)",
    )
    add("--kernelgate-timeout", type=float, help="seconds for each step of a candidate's code")
    add("--kernelgate-build-timeout", type=float, help="seconds for compiling a candidate")
    add("--kernelgate-sanitize", action="store_true", help="also run compute-sanitizer")
    add("--kernelgate-profile", action="store_true", help="also profile what was timed")
    add("--kernelgate-fuzz", type=float, help="also search each spec for this many seconds")
    add("--kernelgate-json", type=Path, help="write the run's record to this file")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("kernelgate_json") and config.getoption("numprocesses", None):
        raise pytest.UsageError(
            "--kernelgate-json needs one process, so it cannot be used with xdist"
        )
    for stage in ("build", "check", "sanitize", "bench", "profile", "fuzz"):
        config.addinivalue_line("markers", f"kernelgate_{stage}: the {stage} stage of a spec")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_yaml(file_path):
        return None
    known = parent.config.stash.setdefault(_SPEC_FOLDERS, {})
    if file_path.parent not in known:
        known[file_path.parent] = holds_specs(file_path.parent)
    if not (known[file_path.parent] or parent.session.isinitpath(file_path)):
        return None
    from kernelgate.pytest_plugin.nodes import SpecFile

    return SpecFile.from_parent(parent, path=file_path)


@pytest.fixture
def kernel_benchmark(
    benchmark: "BenchmarkFixture", pytestconfig: pytest.Config
) -> "KernelBenchmark":
    """Times a kernel in device time, with a cold L2 cache: `kernel_benchmark(f, x, baseline=g)`."""
    from kernelgate.pytest_plugin.fixture import KernelBenchmark

    return KernelBenchmark(benchmark, pytestconfig.getoption("kernelgate_device"))


def pytest_itemcollected(item: pytest.Item) -> None:
    """Sets the timer of a `kernel_benchmark` test, in the marker that pytest-benchmark reads."""
    if {"kernel_benchmark", "benchmark"} <= set(getattr(item, "fixturenames", ())):
        from kernelgate.pytest_plugin.samples import device_clock

        own = item.get_closest_marker("benchmark")
        options = {**(own.kwargs if own else {}), "timer": device_clock}
        item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.hookimpl(optionalhook=True, trylast=True)
def pytest_benchmark_update_json(output_json: dict[str, Any]) -> None:
    """Adds the GPU and the versions, since times are compared only where those are the same."""
    if any("kernel_benchmark" in one["extra_info"] for one in output_json["benchmarks"]):
        from kernelgate.machine import describe_environment

        output_json.setdefault("kernelgate", describe_environment().model_dump())
