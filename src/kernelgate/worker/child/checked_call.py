"""Calls the candidate once, and detects out-of-bounds writes and work left unfinished."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import spin_gpu
from kernelgate.environment import Device
from kernelgate.machine import synchronize
from kernelgate.problem.model_runner import CallResult, ModelRunner
from kernelgate.problem.tensors import bits_of, sample_bits, tensors_in
from kernelgate.record import Status, VerdictError
from kernelgate.threads import usual_threads
from kernelgate.worker.child.guarded_buffer import GuardedBuffer, first_overrun
from kernelgate.worker.child.poison import PoisonAllocations
from kernelgate.worker.protocol import Conditions

_THREADS_WAIT_S = 0.3
_LARGEST_SNAPSHOT_BYTES = 1 << 28
_CYCLES_PER_MS = 2_000_000


@dataclass(frozen=True)
class CheckedCall:
    result: CallResult
    overrun: str | None
    unfinished: bool
    delay_ran_out: bool


def watch(
    call: Callable[[], CallResult],
    inputs: Any,
    placed: Sequence[GuardedBuffer],
    conditions: Conditions,
    device: Device,
    snapshot: bool,
) -> CheckedCall:
    """Runs `call` under the `conditions`, and checks the guard bands afterwards.

    With `snapshot`, it copies the results as the call returns. If they differ once all threads and
    streams have finished, the call left work unfinished.
    """
    guard = PoisonAllocations(device, not conditions.growing, conditions.slack_bytes)
    threads = set(threading.enumerate())
    with _delayed(conditions, tensors_in(inputs), device) as nearly_over:
        with guard if conditions.guarded else nullcontext(), usual_threads():
            result = call()
        # Copy the results as the caller's next operation would see them.
        tensors = [*result.outputs, *result.gradients.values()] if snapshot else []
        seen = [(one, _snapshot_bits(one).clone()) for one in tensors]
        ran_out = bool(nearly_over and nearly_over.query())
    deadline = time.monotonic() + _THREADS_WAIT_S
    for thread in set(threading.enumerate()) - threads:
        if not isinstance(thread, threading._DummyThread):
            thread.join(max(deadline - time.monotonic(), 0))
    synchronize(device)
    unfinished = not all(torch.equal(_snapshot_bits(now), then) for now, then in seen)
    return CheckedCall(result, first_overrun([*placed, *guard.buffers]), unfinished, ran_out)


def _snapshot_bits(result: Tensor) -> Tensor:
    """Returns the tensor's bits, or a sample of them if a copy would be too large."""
    return bits_of(result) if result.nbytes <= _LARGEST_SNAPSHOT_BYTES else sample_bits(result, 0)


@contextmanager
def keeping_memory(runner: ModelRunner) -> Iterator[None]:
    """Fails a call that gives an in-place input new storage instead of writing into it.

    That input may be a view of memory that others read, such as a cache.
    """
    before = {name: runner.inputs[name].detach() for name in runner.draw.in_place}
    yield
    for name, alias in before.items():
        if alias.numel() and runner.inputs[name].data_ptr() != alias.data_ptr():
            message = f"it pointed {name} at other memory. Write into the caller's tensor instead"
            raise VerdictError.of(Status.INCORRECT, "output_not_written", message)


@contextmanager
def _delayed(
    conditions: Conditions, inputs: Sequence[Tensor], device: Device
) -> Iterator[torch.cuda.Event | None]:
    """Delays one stream during the call, and yields the event from `_delay`.

    With `held`, the current stream is delayed, so that work on another stream cannot finish before
    the result is read. With `stream`, the call runs on a side stream. A kernel that wrongly uses
    the default stream then runs before its inputs arrive, or after its result is read.
    """
    if conditions.stream is None:
        yield _delay(conditions) if conditions.held and device == "cuda" else None
        return
    late = conditions.stream == "late_inputs"
    kept = [(t.detach(), t.clone()) for t in inputs if late and t.is_cuda and t.is_contiguous()]
    for tensor, _ in kept:
        tensor.zero_()
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side) if late else nullcontext():
        nearly_over = _delay(conditions)
    with torch.cuda.stream(side):
        for tensor, values in kept:
            tensor.copy_(values.detach())
        yield nearly_over
    torch.cuda.synchronize()


def _delay(conditions: Conditions) -> torch.cuda.Event:
    """Keeps the current stream busy. The returned event completes shortly before the delay ends."""
    cycles, nearly_over = conditions.delay_ms * _CYCLES_PER_MS, torch.cuda.Event()
    spin_gpu(cycles * 3 // 4)
    nearly_over.record()
    spin_gpu(cycles // 4)
    return nearly_over
