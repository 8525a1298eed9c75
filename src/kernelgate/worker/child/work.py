"""Builds the work to time: a forward pass, a backward pass, both, or a plain memory copy."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.environment import Device
from kernelgate.machine import memory_bytes
from kernelgate.problem.backward import gradients
from kernelgate.problem.definition import Problem, seed_everything, timed_trial
from kernelgate.problem.excerpt import Excerpt, excerpt_of
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.outputs import take_apart
from kernelgate.problem.tensors import (
    computable,
    count_bytes,
    digests,
    flatten,
    tensors_in,
)
from kernelgate.worker.child.placement import Placement
from kernelgate.worker.protocol import FEWEST_TIMED_CALLS, Conditions, TimedCall
from kernelgate.worker.transfer import save_tensors

_COPY_BYTES = {"cuda": 1 << 30, "cpu": 1 << 27}
# More calls than the fewest are kept only while they fit in this many bytes.
_MOST_CALLS, _KEPT_BYTES = 48, 1 << 26
_OTHER_ELEMENTS = 1 << 17  # enough for every SM to run the kernels


@dataclass(frozen=True)
class Work:
    """Something to time. `setup` runs untimed before each call, and returns the call."""

    setup: Callable[[], Callable[[], object]]
    moved_bytes: int  # each argument read once and each result written once
    keep: Callable[[object], None] = lambda result: None  # gets each result after its timing
    written_bytes: int | None = None  # the size of the results that are newly allocated


def forward_work(runner: ModelRunner) -> Work:
    """Returns the forward pass, with the number of bytes that it moves.

    Counting the bytes takes untimed calls: two here, and two more for each in-place input. When the
    work is profiled and the counts are not used, these calls are part of the warm-up.
    """
    inputs = tuple(runner.inputs.values())
    changed = runner.changed(inputs)
    runner.restore_inputs()
    model = runner.bind().function

    def setup() -> Callable[[], object]:
        torch.set_grad_enabled(False)
        if runner.draw.written:
            runner.restore_inputs()
        return lambda: model(*inputs)

    # The second call shows which outputs are new memory. A buffer that both calls return does not
    # count as written, since a call may rightly update only a part of it.
    earlier, outputs = flatten(setup()(), changed), flatten(setup()(), changed)
    written = _new_bytes(outputs, tensors_in([inputs, earlier]))
    moved = runner.draw.read_bytes + count_bytes(outputs)
    del earlier, outputs
    return Work(setup, moved - _unread_bytes(setup, changed), written_bytes=written)


def _unread_bytes(setup: Callable[[], Callable[[], object]], changed: Sequence[Tensor]) -> int:
    """Returns the size of the in-place inputs that the call only writes, such as an `out`.

    For each, it calls the model with the usual values and with others, and compares the results.
    """

    def outcome(call: Callable[[], object]) -> dict[str, int]:
        return digests({"outputs": flatten(call(), changed)})

    def is_unread(tensor: Tensor) -> bool:
        usual = outcome(setup())
        # Integers may be indices, so the only other values tried are those that the call wrote.
        other = computable(tensor) + 1 if tensor.is_floating_point() else tensor.clone()
        call = setup()
        tensor.copy_(other)
        return outcome(call) == usual

    return sum(tensor.nbytes for tensor in changed if is_unread(tensor))


def _new_bytes(outputs: Sequence[Tensor], given: Sequence[Tensor]) -> int:
    """Returns the size of the outputs whose storage is not that of a `given` tensor."""
    sizes = {
        output.untyped_storage().data_ptr(): min(output.nbytes, output.untyped_storage().nbytes())
        for output in outputs
        if output.layout == torch.strided
    }
    old = {one.untyped_storage().data_ptr() for one in given if one.layout == torch.strided}
    return sum(size for address, size in sizes.items() if address not in old)


class FreshCalls:
    """Gives each timed call new input values in the same buffers, and keeps some calls' outputs.

    Every call is equally likely to be kept, and that is decided only after it has returned. A
    baseline's outputs are kept too, because what runs between two calls changes their times.
    """

    def __init__(self, problem: Problem, runner: ModelRunner, scaled: Sequence[str]) -> None:
        self._problem, self._runner, self._placement = problem, runner, Placement()
        self._trial, self._scaled = runner.draw.trial, scaled
        self._number = self._seen = 0
        self._room = _MOST_CALLS
        self._changed: list[Tensor] = []
        self._kept: list[tuple[TimedCall, list[Excerpt]]] = []

    def work(self) -> Work:
        seed_everything(self._trial.seed_for("call"))  # a lazy layer draws its weights now
        return replace(forward_work(self._runner), setup=self._setup, keep=self._keep)

    def save(self, file: Path) -> list[TimedCall]:
        save_tensors([excerpts for _, excerpts in self._kept], file)
        return [call for call, _ in self._kept]

    def _setup(self) -> Callable[[], object]:
        self._number += 1
        _run_other_kernels(self._runner.draw.device)
        trial = timed_trial(self._trial, self._scaled, self._number)
        draw = self._problem.draw(trial, self._runner.draw.device)
        self._runner.restore_buffers()
        seed_everything(trial.seed_for("call"))
        inputs = tuple(self._placement.place(draw.inputs, Conditions()).values())
        model, self._changed = self._runner.bind((), inputs).function, self._runner.changed(inputs)
        return lambda: model(*inputs)

    def _keep(self, result: object) -> None:
        self._seen += 1
        full = len(self._kept) >= self._room
        if (place := secrets.randbelow(self._seen) if full else len(self._kept)) >= self._room:
            return
        outputs, layout = take_apart(result, self._changed)
        excerpts = [excerpt_of(output, whole=bool(self._problem.judge)) for output in outputs]
        self._kept[place : place + 1] = [(TimedCall(number=self._number, layout=layout), excerpts)]
        if self._seen == 1:
            fitting = _KEPT_BYTES // max(count_bytes(excerpts), 1)
            self._room = max(FEWEST_TIMED_CALLS, min(fitting, _MOST_CALLS))


def _run_other_kernels(device: Device) -> None:
    """Makes calls that follow a kept output and those that do not take about the same time.

    Even with a cold L2 cache, a call takes some 0.5 µs longer once a few other kernels have run
    since the last one. Keeping a large output runs enough of them.
    """
    if device == "cuda":
        places = torch.randint(_OTHER_ELEMENTS, (_OTHER_ELEMENTS,), device=device)
        places[-1:].fill_(0)
        places.take(places)


def gradient_work(
    runner: ModelRunner, wrt: Sequence[str], with_forward: bool, repeatable: bool = False
) -> Work:
    """Returns the backward pass. With `repeatable`, it can run many times after one `setup`.

    `with_forward` times the forward pass too, in which some kernels compute their gradients.
    """
    torch.set_grad_enabled(True)
    runner.restore_inputs()
    first = runner.bind(wrt)
    cotangents = runner.cotangents(flatten(first()))
    moved = runner.draw.nbytes + count_bytes([*cotangents, *first.leaves.values()])
    same = None if runner.draw.written else first

    def setup() -> Callable[[], object]:
        runner.restore_inputs()
        bound = same or runner.bind(wrt)
        if with_forward:
            return lambda: gradients(flatten(bound()), cotangents, bound.leaves)
        outputs = flatten(bound())
        return lambda: gradients(outputs, cotangents, bound.leaves, repeatable)

    return Work(setup, moved + count_bytes(cotangents) * with_forward)


def copy_work(device: Device) -> Work:
    source = torch.rand(min(_COPY_BYTES[device], memory_bytes(device) // 64) // 4, device=device)
    target = torch.empty_like(source)
    return Work(lambda: lambda: target.copy_(source), 2 * source.nbytes)
