"""One call of the candidate, with an eye on what it leaves unfinished and where it writes."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.environment import Device
from kernelgate.machine import synchronize
from kernelgate.problem.model_runner import CallResult, ModelRunner
from kernelgate.problem.tensors import bits_of, sample_bits, tensors_in
from kernelgate.record import Status, VerdictError
from kernelgate.worker.child.guarded_buffer import GuardedBuffer, first_overrun
from kernelgate.worker.child.poison import PoisonAllocations
from kernelgate.worker.protocol import Conditions

_THREADS_WAIT_S = 0.3
_LARGEST_SNAPSHOT_BYTES = 1 << 28
_DELAY_CYCLES = 40_000_000  # some 20 ms


@dataclass(frozen=True)
class CheckedCall:
    answer: CallResult
    overrun: str | None
    unfinished: bool


def watch(
    call: Callable[[], CallResult],
    inputs: Any,
    placed: Sequence[GuardedBuffer],
    conditions: Conditions,
    device: Device,
    snapshot: bool,
) -> CheckedCall:
    """Without a `snapshot` of the results, unfinished work goes unseen."""
    guard, threads = (
        PoisonAllocations(device, banded=not conditions.growing),
        set(threading.enumerate()),
    )
    if conditions.held and device == "cuda":  # or a side stream may end before a slow host looks
        torch.cuda._sleep(_DELAY_CYCLES)
    with _on_stream(conditions, tensors_in(inputs)):
        with guard if conditions.guarded else nullcontext():
            answer = call()
        # What the caller's next operation would read.
        results = [*answer.outputs, *answer.gradients.values()] if snapshot else []
        seen = [(one, _snapshot_bits(one).clone()) for one in results]
    deadline = time.monotonic() + _THREADS_WAIT_S
    for thread in set(threading.enumerate()) - threads:
        if not isinstance(thread, threading._DummyThread):
            thread.join(max(deadline - time.monotonic(), 0))
    synchronize(device)
    unfinished = not all(torch.equal(_snapshot_bits(now), then) for now, then in seen)
    return CheckedCall(answer, first_overrun([*placed, *guard.buffers]), unfinished)


def _snapshot_bits(result: Tensor) -> Tensor:
    """Its bits, or a sample of them if a copy would be too large."""
    return bits_of(result) if result.nbytes <= _LARGEST_SNAPSHOT_BYTES else sample_bits(result, 0)


@contextmanager
def keeping_memory(runner: ModelRunner) -> Iterator[None]:
    """An input that is changed in place may be a view, as of a cache, that others read."""
    before = {name: runner.inputs[name].detach() for name in runner.draw.in_place}
    yield
    for name, alias in before.items():
        if alias.numel() and runner.inputs[name].data_ptr() != alias.data_ptr():
            message = f"it gave {name} other memory, and must write into the caller's"
            raise VerdictError.of(Status.INCORRECT, "output_not_written", message)


@contextmanager
def _on_stream(conditions: Conditions, inputs: Sequence[Tensor]) -> Iterator[None]:
    """A kernel on the default stream then runs before its inputs arrive, or after it is read."""
    if conditions.stream is None:
        yield
        return
    late = conditions.stream == "late_inputs"
    kept = [(t.detach(), t.clone()) for t in inputs if late and t.is_cuda and t.is_contiguous()]
    for tensor, _ in kept:
        tensor.zero_()
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side) if late else nullcontext():
        torch.cuda._sleep(_DELAY_CYCLES)
    with torch.cuda.stream(side):
        for tensor, values in kept:
            tensor.copy_(values.detach())
        yield
    torch.cuda.synchronize()
