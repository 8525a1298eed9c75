"""Finds the rows of inputs that a reference does not use, such as the free slots of a cache.

Callers leave such memory unset. A kernel that loads it and multiplies it by zero gives NaN.
"""

from collections.abc import Sequence
from contextlib import suppress

from kernelgate.environment import Device
from kernelgate.problem.definition import Problem, Trial
from kernelgate.problem.model_runner import ModelRunner


def find_unused_rows(
    problem: Problem, trial: Trial, device: Device, names: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """Returns the rows whose gradient is zero, for each input of `names` that also has others."""
    found, runner = {}, ModelRunner(problem.reference)
    with suppress(Exception):  # a reference need not have gradients
        runner.prepare(problem.draw(trial, device))
        for name, gradient in runner.call(trial.seed_for("call"), names).gradients.items():
            used = gradient.ne(0).any(-1).flatten()
            if used.any() and not used.all():
                found[name] = tuple(used.logical_not().nonzero().flatten().tolist())
    return found
