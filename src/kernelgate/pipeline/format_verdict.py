"""Judges a candidate by the rule of the format that its problem came in."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kernelgate.correctness.case import scratch_folder
from kernelgate.errors import MachineError
from kernelgate.pipeline.completeness import why_not_here
from kernelgate.problem.definition import OWN_INPUTS, Case, Grader, Trial
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.pyfile import as_input_error
from kernelgate.record import FormatVerdict, Status, Verdict, VerdictError
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import Call, Conditions, Prepare, Release


def format_verdict(
    grader: Grader, pool: WorkerPool, cases: Sequence[Case], strict: Verdict
) -> FormatVerdict:
    """Runs the format's rounds on each case, and stops at the first failure."""
    verdict = partial(FormatVerdict, format=grader.name)
    said = "; ".join(finding.message for finding in strict.findings[:3])
    if strict.status is Status.COMPILE_ERROR:
        return verdict(passed=False, reason=said)
    if strict.status in (Status.NOT_RUN, Status.TIMEOUT):
        return verdict(passed=None, reason=said)
    if not grader.fault:
        return verdict(passed=None, reason="it has a special judge for this problem")
    here = [case for case in cases if not why_not_here(case, pool.device)]
    for case in here:
        try:
            if fault := _first_fault(grader, pool, case):
                return verdict(passed=False, case=case.name, reason=fault)
        except (VerdictError, MachineError) as error:
            failed = isinstance(error, VerdictError) and error.verdict.status.against_kernel
            return verdict(passed=False if failed else None, case=case.name, reason=str(error))
    if len(here) < len(cases):
        return verdict(passed=None, reason="some cases cannot run here")
    return verdict(passed=True)


def _first_fault(grader: Grader, pool: WorkerPool, case: Case) -> str | None:
    for index in range(grader.rounds):
        with scratch_folder() as folder:
            trial = Trial(case.name, index, pool.settings.seed, OWN_INPUTS)
            if fault := _fault(grader, pool, trial, folder / "outputs.pt"):
                return fault
    pool.worker("candidate").call("check", Release())
    return None


def _fault(grader: Grader, pool: WorkerPool, trial: Trial, file: Path) -> str | None:
    problem, worker, seed = pool.problem, pool.worker("candidate"), trial.seed_for("call")
    with as_input_error(f"{problem.path}: the reference failed:", problem.reference_path):
        runner = ModelRunner(problem.reference)
        runner.prepare(problem.draw(trial, pool.device))
        expected = runner.call(seed)
    ask = partial(worker.call, "check")
    ask(Prepare(trial, Conditions(guarded=False)))
    called = worker.call("check", Call(seed, (), file, expected.layout))
    outputs, _, _ = worker.receive(file, called.handles, ask)
    assert grader.fault is not None
    return grader.fault(
        trial, pool.device, [one.to(pool.device) for one in outputs], expected.outputs
    )
