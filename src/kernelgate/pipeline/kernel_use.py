"""Judges whether a candidate's own kernel does the work, by what happens when it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kernelgate.correctness.probes import probes_of
from kernelgate.errors import MachineError
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Case, Trial
from kernelgate.problem.tensors import tensors_in
from kernelgate.record import Finding, Status, Verdict, VerdictError, unfinished, warn
from kernelgate.worker.protocol import FindKernelUse, KernelUse, Prepare, Release, Trace

_STAGE = "profile"
_LEAST_CALLS = 4  # before the observed ones, for a model that warms up with PyTorch
_NOT_LAUNCHED = (
    "kernel_not_launched",
    "it launched no kernel of its own: PyTorch's operators did all the work. If it has a fallback, "
    "that ran. Remove the fallback to see why",
)
_UNUSED = (
    "kernel_unused",
    "its own code was called, but the output does not depend on anything that this code computed. "
    "It only calls PyTorch's operators or copies a tensor, or its result is dropped, overwritten "
    "or cancelled. Compute the output with the kernel",
)
# The probes whose values may give work to a kernel that changes nothing in a plain trial, such as
# a ReLU of positive inputs, a clamp of small ones, or a product with weights of 1.
_OTHER_VALUES = ("input_sign", "parameter_ignored", "input_scale")


class _UndecidedError(Exception):
    pass


def check_kernel_use(pipeline: Pipeline, cases: Sequence[Case], required: bool) -> Verdict:
    """Looks for a kernel in each case with a result. If none is required, only in the first timed.

    Call it last: it leaves the candidate's worker unfit for timing.
    """
    cases = [case for case in cases if not case.raises]
    cases.sort(key=lambda case: not case.benchmark)
    undecided, tried = None, False
    for case in cases:
        if tried and not required:
            break
        try:
            if _is_empty(pipeline, case):
                continue
            tried = True
            fault = _fault(pipeline, case, _timed_calls(pipeline, case) if required else 0)
        except (_UndecidedError, VerdictError, MachineError) as error:
            # The checks have passed, so a failure here may be the experiment's doing.
            cause = error if isinstance(error, _UndecidedError) else f"the test failed: {error}"
            undecided = undecided or f"in the case {case.name}, {cause}"
            continue
        if fault:
            targets = [str(pipeline.problem.path), str(pipeline.candidate)]
            options: dict[str, Any] = {"require_kernel": True} if required else {}
            again = pipeline.settings.reproduce("eval", targets, [case.name], **options)
            finding = Finding(
                code=fault[0],
                message=fault[1],
                severity="error" if required else "warning",
                case=case.name,
                reproduce=again,
            )
            status = Status.REJECTED if required else Status.PASSED
            return Verdict(status=status, findings=(finding,))
    if tried and not undecided:
        return Verdict()
    cause = undecided or "no case has values to compute with"
    message = f"it is not known whether a kernel of its own gives the output: {cause}"
    if required:
        return unfinished("not_profiled", message)
    return Verdict(findings=(warn("not_profiled", message),))


def _is_empty(pipeline: Pipeline, case: Case) -> bool:
    """An empty batch needs no kernel."""
    if not any(0 in trial.sizes.values() for trial in pipeline.check(case).trials[:1]):
        return False
    draw = pipeline.problem.draw(Trial(case.name, 0, pipeline.settings.seed), pipeline.pool.device)
    return any(not tensor.numel() for tensor in tensors_in(draw.inputs))


def _timed_calls(pipeline: Pipeline, case: Case) -> int:
    timings = (one.timing("candidate") for one in pipeline.benchmarks_of(case.name))
    return sum(len(timing.samples_us) for timing in timings if timing)


def _fault(pipeline: Pipeline, case: Case, calls: int) -> tuple[str, str] | None:
    """Returns the code and message of a finding, or None if the kernel does the work."""
    first, on_gpu = Trial(case.name, 0, pipeline.settings.seed), pipeline.pool.device == "cuda"
    if on_gpu and not _profiler_sees_kernel(pipeline, first):
        return _NOT_LAUNCHED
    use = _find_use(pipeline, first, calls)
    # Python does not report every call of compiled code: not through `partial`, Cython or CuPy.
    if use.used and not (use.launched or on_gpu or pipeline.pool.builds):
        raise _UndecidedError("the output was written by code whose launch cannot be seen")
    doubt = use.doubt
    if not use.used and (use.launched or on_gpu):
        for trial in _with_other_values(pipeline, case, first):
            if (other := _find_use(pipeline, trial, calls)).used:
                return None
            doubt = doubt or other.doubt
    if use.used:
        return None
    if doubt:
        raise _UndecidedError(doubt)
    return _UNUSED if use.launched else _NOT_LAUNCHED


def _find_use(pipeline: Pipeline, trial: Trial, calls: int) -> KernelUse:
    worker = pipeline.pool.worker("candidate")
    worker.call(_STAGE, Release())
    return worker.call(_STAGE, FindKernelUse(trial, max(calls, _LEAST_CALLS)))


def _with_other_values(pipeline: Pipeline, case: Case, first: Trial) -> Iterator[Trial]:
    """Yields the values of a passed probe of each kind, at the case's own sizes."""
    passed = {one.name for one in pipeline.check(case).probes if one.status is Status.PASSED}
    draw = pipeline.problem.draw(first, pipeline.pool.device)
    probes = probes_of(first, draw.sizes, pipeline.problem.domain(draw))
    del draw
    ran = [one for probe in probes for one in probe.with_milder() if one.name in passed]
    for code in _OTHER_VALUES:
        # The scales go from the smallest to the largest.
        same = [one.trial for one in ran if one.code == code]
        for trial in same[-1:] if code == "input_scale" else same[:1]:
            yield replace(trial, variation=replace(trial.variation, sizes={}))


def _profiler_sees_kernel(pipeline: Pipeline, trial: Trial) -> bool:
    for one in pipeline.benchmarks_of(trial.case):
        if one.profiles and (launches := one.profiles[0].launches):
            return launches.has_custom
    worker = pipeline.pool.worker("candidate")
    worker.call(_STAGE, Prepare(trial))
    if (launches := worker.call(_STAGE, Trace("forward")).launches) is None:
        raise _UndecidedError("the profiler sees no launch on this GPU")
    return launches.has_custom
