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

_STALE = Finding(
    code="stale_state",
    message="a new instance passes this trial, so the old one kept something that it made from "
    "earlier weights or inputs. It must follow weights that change in place",
)


def check_case(
    problem: Problem, case: Case, worker: Worker, device: Device, seed: int
) -> CaseCheck:
    oracle, verdict = Oracle(problem), Verdict()
    trials: list[TrialCheck] = []

    def attempt(index: int, folder: str, rebuild: bool) -> tuple[Verdict, TrialCheck, bool]:
        """Also says whether the candidate's instance had its state changed in place."""
        draw = problem.draw(Trial(case.name, index, seed), device)
        require_room(draw.nbytes, device, f"{problem.path}:")
        run = TrialRun(problem, draw, worker, oracle, Path(folder))
        verdict = _judge(run, rebuild)
        oracle.release()
        return verdict, run.record(), bool(draw.state) and not run.rebuilt

    try:
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
            for index in range(case.trials):
                verdict, trial, reused = attempt(index, folder, rebuild=False)
                trials.append(trial)
                if verdict.status is Status.PASSED:
                    continue
                suspect = reused and worker.alive and verdict.findings[0].code == "wrong_value"
                if suspect and attempt(index, folder, rebuild=True)[0].status is Status.PASSED:
                    verdict = Verdict(status=verdict.status, findings=(*verdict.findings, _STALE))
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


def _judge(run: TrialRun, rebuild: bool) -> Verdict:
    try:
        run.run(rebuild)
    except VerdictError as error:
        status, trial = error.verdict.status, run.record()
        if not status.against_kernel:
            return error.verdict
        sizes = ", ".join(f"{name}={size}" for name, size in trial.sizes.items())
        where = f"trial {trial.index}" + (f" ({sizes})" if sizes else "")
        placed = list(error.prefixed(where).verdict.findings)
        if status is Status.INCORRECT and run.unmatched:
            names = ", ".join(run.unmatched[:8])
            message = (
                f"nothing of the candidate has the name and shape of {names}, so it was not set"
            )
            placed.append(Finding(code="state_mismatch", message=message))
        return Verdict(status=status, findings=tuple(placed))
    return Verdict()
