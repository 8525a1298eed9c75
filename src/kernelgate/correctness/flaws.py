"""Lists the flaws that an audit puts into a reference, and suggests how to catch a missed one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import Tensor, nn

from kernelgate.correctness.truth import Oracle
from kernelgate.environment import Device
from kernelgate.machine import require_room
from kernelgate.problem.definition import Problem, Trial, TrialData, state_of
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.mutants import OUTPUT_FLAWS, Mutation, scale_error
from kernelgate.problem.tensors import bits_of, computable, converted, is_wide_float, tensors_in
from kernelgate.record import CaseCheck
from kernelgate.torch_errors import is_out_of_memory

# A parameter has no effect if changing it moves no float64 output by this fraction of its size.
_NO_EFFECT = 1e-9
# A suggested tolerance is this many times smaller than the flaw's error.
_MARGIN = 4


@dataclass(frozen=True)
class Flaw:
    """One way to make the reference wrong, in the output, input or parameter `target`.

    If several cases have an equal flaw, it is enough that one of them catches it.
    """

    mutation: Mutation
    target: str
    what: str
    suspect: str | None = field(default=None, compare=False)  # the code of the probes to run first


def flaws_of(problem: Problem, trial: Trial, device: Device) -> Iterator[Flaw]:
    oracle, draw = Oracle(problem), problem.draw(trial, device)
    require_room(draw.nbytes, device, f"{problem.path}:")
    oracle.prepare(draw, rebuild=True)
    outputs = oracle.call_reference(trial.seed, ()).outputs
    for index, output in enumerate(outputs):
        for flaw in _of_output(index, oracle.names[index], output) if output.numel() else ():
            # Under a judge, zeros at the end of an output may stand for a part that is undefined.
            kind = flaw.mutation.flaw
            same = kind.startswith("last") and bits_of(OUTPUT_FLAWS[kind](output)).equal(
                bits_of(output)
            )
            yield from () if problem.judge and same else [flaw]
    yield from _of_gradients(problem, draw)
    if not any(output.numel() for output in outputs):
        return
    for index, (name, value) in enumerate(draw.inputs.items()):
        if any(tensor.numel() for tensor in tensors_in(value)):
            yield Flaw(Mutation("ignored_input", index), name, f"ignores the input {name}")
    other = problem.draw(Trial(trial.case, 0, trial.run_seed + 1), device).state
    for name, tensor in state_of(oracle.working.model).items():
        drawn = not torch.equal(draw.state.get(name, tensor), other.get(name, tensor))
        if tensor.is_floating_point() and (drawn or isinstance(tensor, nn.Parameter)):
            what, suspect = f"keeps {name} as it was built", None if drawn else "parameter_ignored"
            yield Flaw(Mutation("ignored_parameter", name), name, what, suspect)
    for dtype in {output.dtype for output in outputs if is_wide_float(output)}:
        yield Flaw(Mutation("lower_precision"), "", f"works in a lower precision than {dtype}")


def _of_gradients(problem: Problem, draw: TrialData) -> Iterator[Flaw]:
    """A bound on the norm is set for each gradient by hand, so each one is tried."""
    tolerance, inputs = problem.tolerance_for(draw), list(draw.inputs)
    for name in problem.cases[draw.trial.case].differentiable:
        dtype = (draw.state | draw.inputs)[name].dtype
        if tolerance.of_gradient(name, dtype).relative_rms is not None:
            target = inputs.index(name) if name in inputs else name
            mutation = Mutation("gradient_error", target, in_gradient=True)
            what = f"makes grad_{name} {scale_error(dtype):.1%} too large in {dtype}"
            yield Flaw(mutation, f"grad_{name}", what)


def _of_output(index: int, name: str, output: Tensor) -> Iterator[Flaw]:
    descriptions = {
        "zeros": f"returns zeros for {name}",
        "constant": output.numel() > 1 and f"returns one value throughout {name}",
        "last_row": output.dim() > 0 and f"leaves the last row of {name} zero",
        "last_column": output.dim() > 1 and f"leaves the last column of {name} zero",
        "scale_error": output.is_floating_point()
        and f"makes {name} {scale_error(output.dtype):.1%} too large in {output.dtype}",
    }
    for flaw in OUTPUT_FLAWS:
        if what := descriptions[flaw]:
            yield Flaw(Mutation(flaw, index), name, what)


def is_harmless(problem: Problem, flaw: Flaw, trial: Trial, device: Device) -> bool:
    """Whether the flaw cannot change any output, so that no spec could catch it.

    Examples: ignoring a bias before a normalisation, or ignoring the old values of `out`.
    """
    kind, name = flaw.mutation.flaw, flaw.target
    if kind == "ignored_input" and _is_untouched(problem, name, trial, device):
        return True
    written = kind == "ignored_input" and name in problem.draw(trial, device).written
    if not (written or kind == "ignored_parameter") or problem.randomness:
        return False
    oracle, truths = Oracle(problem), []
    for moved in (False, True):
        draw = problem.draw(trial, device)
        tensors = draw.inputs if written else draw.state
        if moved and name in tensors:
            old = tensors[name]
            floating = old.is_floating_point()
            own = computable(old)
            tensors[name] = (
                converted(own + torch.rand_like(own), old.dtype)
                if floating
                else torch.zeros_like(old)
            )
        oracle.prepare(draw, rebuild=True)
        expected = oracle.expect(oracle.call_reference(trial.seed, ()), trial.seed, ())
        truths.append([computable(one.truth) for one in expected])
    return all(
        torch.allclose(a, b, rtol=_NO_EFFECT, atol=_NO_EFFECT, equal_nan=True)
        for a, b in zip(*truths, strict=True)
    )


def _is_untouched(problem: Problem, name: str, trial: Trial, device: Device) -> bool:
    """Whether a spec's reference runs without this input, which then only fills a parameter."""
    if problem.is_problem_file or name in (draw := problem.draw(trial, device)).written:
        return False
    runner = ModelRunner(problem.reference)
    runner.prepare(draw)
    try:
        runner.call_with(trial.seed, list((draw.inputs | {name: _Absent()}).values()))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


class _Absent:
    """Stands for an input. Any use but passing it on raises."""

    def _refuse(self, *other: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __ne__ = _refuse


def remedy(problem: Problem, flaw: Flaw, checks: Sequence[CaseCheck]) -> str:
    """Suggests a change to the spec. `checks` are those that the flawed reference passed."""
    kind, name = flaw.mutation.flaw, flaw.target
    outputs = [output for check in checks for trial in check.trials for output in trial.outputs]
    of_one = kind in (*OUTPUT_FLAWS, "gradient_error")
    outputs = [output for output in outputs if not of_one or output.name == name]
    worst = max(outputs, key=lambda output: output.error.max_abs, default=None)
    if worst is None or (problem.judge and kind != "gradient_error" and not worst.error.max_abs):
        return f"The `judge` does not see it. Have it compare all of {name or 'each output'}"
    if worst.relative_rms and worst.tolerance_share and not kind.startswith("ignored"):
        bound = worst.relative_rms * worst.tolerance_share / 2
        return f"Lower `relative_rms` for {worst.name} from {worst.relative_rms:g} to {bound:.1e}"
    if worst.steps and worst.tolerance_share and not kind.startswith("ignored"):
        return f"Lower `steps` for {worst.name}, which is {worst.steps}"
    error = worst.error.max_abs
    own = max((o.reference_error.max_abs for o in outputs if o.reference_error), default=0)
    if problem.is_problem_file:
        change = "Change `get_inputs`, or write a spec, so that"
    elif kind == "ignored_parameter":
        change = f"Give `state.{name}` a generator, or a wider one, so that"
    elif error > _MARGIN * own:
        atol, rtol = (
            min(worst.atol, error / _MARGIN),
            min(worst.rtol, worst.error.mean_rel / _MARGIN),
        )
        change = (
            f"Lower `tolerance` to atol {atol:.1e} and rtol {rtol:.1e}, or change `inputs` so that"
        )
    else:
        change = "Change `inputs` so that"
    aim = (
        f"{name} moves the output more"
        if kind.startswith("ignored")
        else "the outputs are larger and vary more"
    )
    return f"It is off by at most {error:.1e}, and the reference by {own:.1e}. {change} {aim}"
