"""Turns a benchmark's times into a verdict: impossibly fast, too slow, or disturbed."""

import math
from collections.abc import Iterator

from kernelgate.environment import Gpu
from kernelgate.problem.definition import Case
from kernelgate.profiling.roofline import highest_tflops, least_us
from kernelgate.record import (
    Benchmark,
    Finding,
    Status,
    Verdict,
    VerdictError,
    overall,
    unfinished,
    warn,
)


def judge_times(
    benchmark: Benchmark, case: Case, gpu: Gpu | None, gpu_reason: str | None = None
) -> Verdict:
    """Returns the verdict on the times. Raises for an impossible time, so it is not recorded.

    `gpu_reason` says why `gpu` is None, if the benchmark ran on a GPU.
    """
    forward = benchmark.direction == "forward"
    notes = [
        *_check_disturbance(benchmark),
        *(_unknown_limits(case, gpu, gpu_reason) if forward else ()),
        *(_check_hardware_limit(benchmark, case, gpu) if gpu and forward else ()),
    ]
    return overall(
        [Verdict(findings=tuple(notes)), *(_check_min_speedups(benchmark, case) if forward else ())]
    )


def _unknown_limits(case: Case, gpu: Gpu | None, gpu_reason: str | None) -> Iterator[Finding]:
    causes = [gpu_reason] if gpu_reason else []
    if gpu and not gpu.peak_memory_gb_per_s:
        causes.append(f"the peak rate of the {gpu.name}'s memory is not known")
    if gpu and case.work.operations and not highest_tflops(gpu):
        causes.append(f"the peak rate of the {gpu.name}'s tensor cores is not known")
    if causes:
        message = f"an impossibly short time may go unnoticed: {', and '.join(causes)}"
        yield Finding(code="limit_unchecked", message=message, severity="warning", case=case.name)


def _check_hardware_limit(benchmark: Benchmark, case: Case, gpu: Gpu) -> Iterator[Finding]:
    """Compares the candidate's time with the shortest time that the GPU allows.

    A kernel must write its outputs and do the spec's `work`, so beating that limit is an error. It
    need not read all of its inputs, so beating the time to read them is only a warning.
    """
    own, reference = (benchmark.timing(name) for name in ("candidate", "eager"))
    assert own is not None
    assert own.median_us is not None
    written, fastest = benchmark.written_bytes or 0, (reference and reference.median_us) or math.inf
    least = least_us(gpu, max(case.work.bytes or 0, written), case.work.operations or 0)
    if fastest < least and (case.work.bytes or case.work.operations):
        if own.median_us < least:
            yield warn(
                "wrong_work", f"the reference beats the spec's `work`, which needs {least:.4g} µs"
            )
        # The spec's `work` is wrong, but the time to write the outputs is still a limit.
        least = least_us(gpu, written)
    took = f"it took {own.median_us:.4g} µs, and on the {gpu.name}"
    if own.median_us < least <= fastest:
        message = f"{took} its bytes and operations need at least {least:.4g} µs"
        raise VerdictError.of(Status.REJECTED, "impossible_time", message)
    least = least_us(gpu, benchmark.moved_bytes or 0)
    if reference and reference.median_us and own.median_us < least <= reference.median_us:
        message = f"{took} its tensors need {least:.4g} µs: it cannot have read all of its inputs"
        yield Finding(code="impossible_time", message=message, severity="warning", case=case.name)


def _check_min_speedups(benchmark: Benchmark, case: Case) -> Iterator[Verdict]:
    """Checks the spec's `min_speedup`. A speed-up fails only if its whole interval is below it."""
    for baseline, floor in case.min_speedup.items():
        timing, found = benchmark.timing(baseline), benchmark.speedup(baseline)
        if found is None:
            why = timing.reason if timing else "it was not timed"
            message = f"in the case {case.name}, min_speedup over {baseline} was not checked: {why}"
            yield unfinished("floor_unchecked", message)
        elif found.high < floor:
            message = (
                f"its speed-up over {baseline} is {found.ratio:.3g} ({found.low:.3g} to "
                f"{found.high:.3g}), and the spec asks for {floor:g}"
            )
            yield VerdictError.of(Status.REJECTED, "too_slow", message).verdict


def _check_disturbance(benchmark: Benchmark) -> Iterator[Finding]:
    if benchmark.disturbed and (state := benchmark.card):
        causes = []
        if state.throttle_reasons:
            causes.append(f"was throttled ({', '.join(state.throttle_reasons)})")
        if state.other_processes:
            causes.append("had other processes on it")
        message = f"while it was timed, the GPU {' and '.join(causes)}"
        yield Finding(code="disturbed", message=message, severity="warning", case=benchmark.case)
