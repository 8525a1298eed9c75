"""Passes times that are already measured to pytest-benchmark, by setting a fake clock."""

from pytest_benchmark.fixture import BenchmarkFixture

from kernelgate.record import Benchmark, Timing

_now_s = 0.0


def device_clock() -> float:
    return _now_s


def _set_clock(seconds: float) -> None:
    global _now_s
    _now_s = seconds


def feed(fixture: BenchmarkFixture, benchmark: Benchmark, timing: Timing) -> None:
    """Reports each sample of `timing` as one round of the fixture."""
    fixture.extra_info.update(
        benchmark.model_dump(include={"sizes", "moved_bytes", "copy_rate_gb_per_s"}),
        **timing.model_dump(include={"contender", "host_us", "settled"}),
    )
    samples_us = iter(timing.samples_us)
    fixture.pedantic(  # type: ignore[no-untyped-call]
        lambda: _set_clock(next(samples_us, 0) / 1e6),
        setup=lambda: _set_clock(0),
        rounds=len(timing.samples_us),
    )
