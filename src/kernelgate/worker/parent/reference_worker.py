"""Keeps the reference's worker from one evaluation of a batch to the next.

The driver makes and ends one CUDA context at a time, so each new worker delays all evaluations on
its GPU. This worker runs no candidate's code. It loads the same problems as this process does, and
ends with it when a problem has changed PyTorch.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernelgate.errors import MachineError
from kernelgate.record import VerdictError
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import Reset

_kept: list[Worker] = []
_variables: dict[str, str] | None = None  # the environment before the problem was loaded


@contextmanager
def keeping(wanted: bool) -> Iterator[None]:
    """If not `wanted`, a worker that was kept ends, and each evaluation starts its own."""
    global _variables
    while _kept and not wanted:
        _kept.pop().close()
    _variables = os.environ.copy() if wanted else None
    try:
        yield
    finally:
        _variables = None


def keep(worker: Worker) -> bool:
    """Makes the worker forget its problem, and returns whether it is kept.

    A variable that the problem has set, such as CUDA_LAUNCH_BLOCKING, would outlast it there.
    """
    if os.environ.copy() == _variables and worker.alive and not (_kept or worker.has_tuned):
        with suppress(VerdictError, MachineError):
            worker.call("import", Reset())
            _kept.append(worker)
    return worker in _kept


def take() -> Worker | None:
    return _kept.pop() if _kept else None
