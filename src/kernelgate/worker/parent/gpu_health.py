"""Keeps a card that fails during a run from being taken for a bad kernel or a bad spec."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from kernelgate.environment import Device
from kernelgate.errors import InputError, MachineError
from kernelgate.limits import Limits
from kernelgate.record import Status, Verdict, VerdictError, has_finding
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.protocol import TryGpu

T = TypeVar("T")

_LIMIT_S = 120


def unless_gpu_failed(device: Device, step: Callable[[], T]) -> T:
    """The step's result or its error, or a `MachineError` where a lost card explains those."""
    try:
        outcome = step()
    except (VerdictError, InputError) as error:
        if isinstance(error, InputError) or _gpu_may_explain(error.verdict):
            _require_gpu(device)
        raise
    if isinstance(outcome, Verdict) and _gpu_may_explain(outcome):
        _require_gpu(device)
    return outcome


def _gpu_may_explain(verdict: Verdict) -> bool:
    """Wrong values come only from a card that works, and a compiler needs none."""
    stopped = verdict.status in (Status.CRASHED, Status.TIMEOUT)
    compiling = has_finding(verdict, "build_timeout")
    return (stopped and not compiling) or has_finding(verdict, "import_error")


def _require_gpu(device: Device) -> None:
    """In a new process: a container that loses its card leaves it to those that have it open."""
    if device == "cuda":
        with closing(ProcessWorker(Limits(_LIMIT_S))) as worker:
            try:
                worker.call("card", TryGpu())
            except VerdictError as error:
                raise MachineError(f"the card does not answer: {error}") from None
