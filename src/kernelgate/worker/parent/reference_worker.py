"""Keeps the reference's worker for the next evaluation of a batch, or the next check of a session.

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
_started_with: object = None


@contextmanager
def keeping(wanted: bool, settings: object = None) -> Iterator[None]:
    """If not `wanted`, a worker that was kept ends, and each evaluation starts its own.

    It also ends if `settings` differ from the last ones. They stand for what a worker takes over
    when it starts.
    """
    global _variables, _started_with
    _variables = os.environ.copy() if wanted else None
    before, _started_with = _started_with, (wanted, settings)
    while _kept and before != _started_with:
        _kept.pop().close()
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
    """Returns the kept worker, unless it has ended while it was idle."""
    with suppress(IndexError, VerdictError, MachineError):
        (worker := _kept.pop()).call("import", Reset())
        return worker
    return None
