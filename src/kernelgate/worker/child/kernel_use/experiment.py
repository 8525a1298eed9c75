"""Spoils what a model's own kernel writes, and looks at whether the output changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernelgate.environment import Device
from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.tensors import computable, tensors_in
from kernelgate.worker.child.kernel_use.launchers import reporting_to, without_cuda_graphs
from kernelgate.worker.child.kernel_use.observer import Observer
from kernelgate.worker.child.kernel_use.shadows import SPOILERS, Spoiler
from kernelgate.worker.child.poison import PoisonAllocations
from kernelgate.worker.protocol import FindKernelUse, KernelUse

# A change counts if it exceeds this share of the output's size, two rounding steps, and this many
# times the difference between two unspoiled runs.
_LEAST_CHANGE, _OVER_NOISE = 1e-4, 4
_CHUNK = 1 << 24


@dataclass(frozen=True)
class _Run:
    use: KernelUse  # `used` if a kernel wrote the output itself
    outputs: list[Tensor] | None  # None if spoiling would show nothing more


def find_kernel_use(
    problem: Problem, runner: ModelRunner, request: FindKernelUse, device: Device
) -> KernelUse:
    """Leaves the runner with a model that may hold spoiled values."""
    trial, seed = request.trial, request.trial.seed_for("call")
    runner.prepare(problem.draw(trial, device), rebuild=True)
    for _ in range(request.earlier_calls):
        runner.restore_inputs()
        runner.call(seed)

    def run(rebuild: bool, spoiler: Spoiler | None) -> _Run:
        return _observe(problem, runner, Observer(device, spoiler), rebuild)

    use = _experiment(partial(run, False), steady=True)
    # A new model captures its CUDA graphs again, and has forgotten the earlier calls.
    return _experiment(partial(run, True), steady=False) if use.doubt and not use.used else use


def _experiment(run: Callable[[Spoiler | None], _Run], steady: bool) -> KernelUse:
    """With `steady`, it gives up if equal calls differ: the model's state may be drifting."""
    first = run(None)
    if first.outputs is None:
        return first.use
    noise = _change(first.outputs, run(None).outputs)
    for spoiler in () if steady and noise > 1 else SPOILERS:
        if _change(first.outputs, run(spoiler).outputs) > max(1, _OVER_NOISE * noise):
            return KernelUse(launched=first.use.launched, used=True)
    doubt = "its output varies between equal calls" if noise > 1 else first.use.doubt
    return KernelUse(launched=first.use.launched, doubt=doubt)


def _observe(problem: Problem, runner: ModelRunner, observer: Observer, rebuild: bool) -> _Run:
    """Calls the model twice. Only the second call counts.

    The first has other input values, so that the second changes a buffer that the model keeps.
    """
    device, draw, trial = observer.device, runner.draw, runner.draw.trial
    seed = trial.seed_for("call")
    other = replace(trial.variation, name=f"before {trial.variation.name}")
    earlier = list(problem.draw(replace(trial, variation=other), device).inputs.values())
    runner.restore_inputs()
    runner.restore_buffers()
    # Poison, since recycled memory may already hold the values that a kernel is about to write.
    with PoisonAllocations(device, banded=False), observer, without_cuda_graphs(observer):
        with reporting_to(observer):
            if rebuild:
                runner.prepare(draw, rebuild=True)
                runner.restore_inputs()  # its first call only records them
            observer.add(runner.call_with(seed, earlier).outputs)
            del earlier
            bound = runner.bind()
        with reporting_to(observer):  # again, since the model may have loaded libraries
            observer.start(*tensors_in([draw.inputs, list(runner.model.state_dict().values())]))
            outputs = runner.run(bound, seed).outputs
            direct = observer.returns_own(outputs)
    if observer.untrusted:
        return _Run(KernelUse(launched=observer.launched, doubt=observer.untrusted), None)
    use = KernelUse(launched=observer.launched, used=direct, doubt=observer.unclear)
    return _Run(use, [one.clone() for one in outputs] if observer.wrote and not direct else None)


def _change(outputs: Sequence[Tensor], others: Sequence[Tensor] | None) -> float:
    """Returns the largest difference, in units of the least change that counts."""
    if others is None:
        raise RuntimeError("it does not run its kernel in the same way each time")
    if [one.shape for one in outputs] != [one.shape for one in others]:
        return torch.inf
    pairs = (pair for pair in zip(outputs, others, strict=True) if pair[0].numel())
    return max((change for pair in pairs for change in _changes(*pair)), default=0)


def _changes(output: Tensor, other: Tensor) -> Iterator[float]:
    if not (output.is_floating_point() or output.is_complex()):
        yield 0 if torch.equal(output, other) else torch.inf
        return
    share = max(_LEAST_CHANGE, 2 * torch.finfo(output.dtype).eps)
    wide = torch.complex128 if output.is_complex() else torch.float64
    for chunks in zip(*(one.flatten().split(_CHUNK) for one in (output, other)), strict=True):
        before, after = (computable(chunk).to(wide) for chunk in chunks)
        size = before.abs().nan_to_num(0, 0)
        # A value that is not finite on either side is left out.
        change = (after - before).abs().nan_to_num(0, 0) / (share * (size + size.mean()))
        yield change.nan_to_num(0).max().item()
