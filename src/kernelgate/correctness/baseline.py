"""Checks a rival or the compiled reference before it is timed, with one call."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelgate.correctness.calls import STAGE
from kernelgate.correctness.case import scratch_folder
from kernelgate.correctness.probes import Probe
from kernelgate.correctness.runner import CheckContext
from kernelgate.correctness.trial import TrialRun
from kernelgate.correctness.truth import Oracle
from kernelgate.errors import MachineError
from kernelgate.problem.definition import Trial
from kernelgate.record import Contender, VerdictError
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import Conditions, Release


def check_baseline(
    context: CheckContext, contender: Contender, worker: Worker, trial: Trial, wrt: Sequence[str]
) -> None:
    """Raises `VerdictError` if the baseline's result is wrong. Tests no property and no probe."""
    problem = replace(context.problem, of_baseline=True, same_strides=False)

    def run(folder: Path) -> None:
        probe, draw = Probe(trial, Conditions(guarded=False)), problem.draw(trial, context.device)
        call = TrialRun(problem, probe, draw, worker, Oracle(problem, context.truths), folder)
        # torch.compile has its own random generator.
        call.run_once(wrt, same_noise=contender != "compile")

    try:
        with scratch_folder() as folder:
            run(folder)
    except (VerdictError, MachineError) as error:
        if worker.alive:
            worker.call(STAGE, Release())
        if isinstance(error, VerdictError):
            raise error.prefixed("it failed its check") from None
        raise
