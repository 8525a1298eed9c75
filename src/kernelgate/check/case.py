"""Runs a case's trials until one fails."""

import tempfile
from pathlib import Path

import torch

from kernelgate.check.trial import STAGE, TrialRun
from kernelgate.check.truth import Oracle
from kernelgate.errors import MachineError
from kernelgate.machine import Device, is_out_of_memory, require_room
from kernelgate.record import CaseCheck, Finding, Status, TrialCheck, Verdict, VerdictError
from kernelgate.spec.problem import Case, Problem, Trial
from kernelgate.spec.pyfile import describe
from kernelgate.worker.process import Worker
from kernelgate.worker.protocol import Release


def check_case(
    problem: Problem, case: Case, worker: Worker, device: Device, seed: int
) -> CaseCheck:
    oracle, verdict = Oracle(problem), Verdict()
    trials: list[TrialCheck] = []
    try:
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
            for index in range(case.trials):
                draw = problem.draw(Trial(case.name, index, seed), device)
                require_room(draw.nbytes, device, f"{problem.path}:")
                run = TrialRun(problem, draw, worker, oracle, Path(folder))
                verdict = _judge(run)
                trials.append(run.record())
                oracle.release()
                del draw, run
                if verdict.status is not Status.PASSED:
                    break
        if worker.alive:
            worker.call(STAGE, Release())
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error) and not isinstance(error, MachineError):
            raise MachineError(f"the check ran out of memory. {describe(error)}") from error
        raise
    finally:
        oracle.release()
        torch.cuda.empty_cache()
    return CaseCheck(name=case.name, trials=tuple(trials), **dict(verdict))


def _judge(run: TrialRun) -> Verdict:
    try:
        run.run()
    except VerdictError as error:
        status, findings, trial = error.verdict.status, error.verdict.findings, run.record()
        if not status.against_kernel:
            return error.verdict
        sizes = ", ".join(f"{name}={size}" for name, size in trial.sizes.items())
        where = f"trial {trial.index}" + (f" ({sizes})" if sizes else "")
        placed = [f.model_copy(update={"message": f"{where}: {f.message}"}) for f in findings]
        if status is Status.INCORRECT and run.unmatched:
            names = ", ".join(run.unmatched[:8])
            message = (
                f"nothing of the candidate has the name and shape of {names}, so it was not set"
            )
            placed.append(Finding(code="state_mismatch", message=message))
        return Verdict(status=status, findings=tuple(placed))
    return Verdict()
