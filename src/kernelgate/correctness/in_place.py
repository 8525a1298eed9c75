"""Checks that the reference and the candidate change the inputs listed under `in_place`."""

from collections.abc import Set

from kernelgate.errors import InputError
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.domain import Variation
from kernelgate.problem.symbol import Function
from kernelgate.record import Status, VerdictError


def check_declared(problem: Problem, draw: TrialData, changed: Set[str]) -> None:
    """Raises `InputError` if `changed`, which the reference changed, does not match `in_place`.

    A `Model` may also overwrite other inputs, as an in-place ReLU does. A candidate need not do the
    same.
    """
    undeclared = [name for name in draw.inputs if name in changed and name not in draw.written]
    if undeclared and isinstance(draw.reference_model, Function):
        cause = (
            f"the reference changes {undeclared[0]}: list it under `in_place` or `may_overwrite`"
        )
        line = problem.lines.get("in_place") or problem.lines.get("reference")
        raise InputError.at(problem.path, line, cause)
    first = draw.trial.index == 0 and draw.trial.variation == Variation()
    left = [name for name in draw.in_place if draw.inputs[name].numel() and name not in changed]
    if first and left:
        cause = (
            f"in_place: in the case {draw.trial.case} the reference does not change "
            f"{' or '.join(left)}. It must write there, as with `copy_`"
        )
        raise InputError.at(problem.path, problem.lines.get("in_place"), cause)


def check_written(draw: TrialData, missed: Set[str]) -> None:
    """Fails if the candidate did not change an `in_place` input that the reference changed.

    `missed` names what only the reference changed. Comparing values is not enough, because the
    change may be within the tolerance. Probes are exempt: with few or tiny values, rounding alone
    could undo the change.
    """
    for name in draw.in_place if draw.trial.variation == Variation() else ():
        if name in missed:
            message = f"it left {name} as it was, and must change it in place"
            raise VerdictError.of(Status.INCORRECT, "output_not_written", message)
