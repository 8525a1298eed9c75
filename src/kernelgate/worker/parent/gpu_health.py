"""Tells a GPU that failed during a run apart from a bad kernel or a bad spec."""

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
    """Runs `step`. If it fails and the GPU no longer works, raises `MachineError` instead."""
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
    """Returns whether a failed GPU could have caused the verdict.

    Wrong values show that the GPU still runs kernels, and a compiler does not use the GPU.
    """
    stopped = verdict.status in (Status.CRASHED, Status.TIMEOUT)
    compiling = has_finding(verdict, "build_timeout")
    return (stopped and not compiling) or has_finding(verdict, "import_error")


def _require_gpu(device: Device) -> None:
    """Raises `MachineError` unless a new process can use the GPU.

    When a container loses its GPU, processes that already have it open can still use it.
    """
    if device == "cuda":
        with closing(ProcessWorker(Limits(_LIMIT_S))) as worker:
            try:
                worker.call("GPU test", TryGpu())
            except VerdictError as error:
                raise MachineError(f"the GPU does not respond: {error}") from None
