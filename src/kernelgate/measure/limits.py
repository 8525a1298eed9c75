"""What a benchmark's times say for its verdict: too good to be true, too slow, or disturbed."""

from collections.abc import Iterator

from kernelgate.environment import Gpu
from kernelgate.measure.roofline import least_us
from kernelgate.record import Benchmark, Finding, Status, Verdict, VerdictError, warn
from kernelgate.spec.problem import Case


def judge_times(benchmark: Benchmark, case: Case, gpu: Gpu | None) -> Verdict:
    """Raises for a time that cannot be, so that it is not recorded."""
    findings = [*_disturbance(benchmark)]
    if benchmark.direction == "forward":
        findings += [*(_physics(benchmark, case, gpu) if gpu else ()), *_floors(benchmark, case)]
    failed = any(finding.severity == "error" for finding in findings)
    return Verdict(status=Status.REJECTED if failed else Status.PASSED, findings=tuple(findings))


def _physics(benchmark: Benchmark, case: Case, gpu: Gpu) -> Iterator[Finding]:
    """A kernel need not read all of its inputs, unless the spec says so. It must write."""
    own, reference = (benchmark.timing(name) for name in ("candidate", "eager"))
    assert own is not None
    assert own.median_us is not None
    needed = max(case.work.bytes or 0, benchmark.written_bytes or 0)
    took = f"it took {own.median_us:.4g} us, and on the {gpu.name}"
    if own.median_us < (least := least_us(gpu, needed, case.work.operations or 0)):
        if reference and reference.median_us and reference.median_us < least:
            message = f"the reference beats the spec's `work`, which needs {least:.4g} us"
            if case.work.bytes or case.work.operations:
                yield warn("wrong_work", message)
            return
        message = f"{took} its bytes and operations need at least {least:.4g} us"
        raise VerdictError.of(Status.REJECTED, "impossible_time", message)
    least = least_us(gpu, benchmark.moved_bytes or 0)
    if reference and reference.median_us and own.median_us < least <= reference.median_us:
        message = f"{took} its tensors need {least:.4g} us: it cannot have read all of its inputs"
        yield Finding(code="impossible_time", message=message, severity="warning", case=case.name)


def _floors(benchmark: Benchmark, case: Case) -> Iterator[Finding]:
    """Only a speed-up whose whole interval is below its floor fails."""
    for baseline, floor in case.min_speedup.items():
        timing, found = benchmark.timing(baseline), benchmark.speedup(baseline)
        if found is None:
            why = timing.reason if timing else "only `run` times it"
            message = f"the floor against {baseline} was not checked: {why}"
            yield warn("floor_unchecked", message)
        elif found.high < floor:
            yield Finding(
                code="too_slow",
                message=f"its speed-up over {baseline} is {found.ratio:.3g} ({found.low:.3g} to "
                f"{found.high:.3g}), and the spec asks for {floor:g}",
            )


def _disturbance(benchmark: Benchmark) -> Iterator[Finding]:
    if benchmark.disturbed and (card := benchmark.card):
        causes = []
        if card.throttle_reasons:
            causes.append(f"was throttled ({', '.join(card.throttle_reasons)})")
        if card.other_processes:
            causes.append("had other processes on it")
        message = f"while it was timed, the card {' and '.join(causes)}"
        yield Finding(code="disturbed", message=message, severity="warning", case=benchmark.case)
