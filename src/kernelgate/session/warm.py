"""An evaluation process that is kept from call to call, and replaced when it is out of date.

A call in that process touches none of the caller's random generators, PyTorch switches or CUDA
context. The caller does not even import PyTorch.
"""

import atexit
import os
import sys
import threading
import weakref
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from kernelgate.session.options import Options
from kernelgate.session.process import EvaluationProcess
from kernelgate.text import harmless
from kernelgate.value import Value

# Libraries read these variables once, when a process starts.
_START_VARIABLES = ("CUDA_", "LD_", "MKL_", "OMP_", "PYTHON", "PYTORCH_", "TMPDIR")

_all: "weakref.WeakSet[WarmProcess]" = weakref.WeakSet()
_inherited: list[EvaluationProcess | None] = []


class WarmProcess:
    """Any thread may call it. Calls run one at a time, so they do not spoil each other's times."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: EvaluationProcess | None = None
        self._variables: dict[str, str] = {}
        _all.add(self)

    def start(self) -> EvaluationProcess:
        """Returns at once. The process imports PyTorch while the caller goes on."""
        variables = {k: v for k, v in os.environ.items() if k.startswith(_START_VARIABLES)}
        if not (self._process and self._process.alive and variables == self._variables):
            self.stop()
            self._process, self._variables = EvaluationProcess(), variables
        return self._process

    def run(
        self, task: str, problem: Any, candidate: Any, options: Options, call: str | None = None
    ) -> Any:
        """Runs a task of `dispatch.py` there. Raises `MachineError` if the process is lost."""
        work, limits = partial(_serve, task, problem, candidate, options, call), options.limits
        with self._lock:
            result = None
            while result is None:  # which means that a module has been edited since its import
                process, reusable = self.start(), False
                try:
                    result, reusable = process.call(work, limits)
                finally:
                    _show(process.take_output())
                    if not reusable:
                        self.stop()
        if isinstance(result, Exception):
            raise result
        return result.redacted() if isinstance(result, Value) else result

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def __del__(self) -> None:
        self.stop()

    def _forget(self) -> None:
        """A forked child starts its own process, and must not close that of its parent."""
        _inherited.append(self._process)
        self._lock, self._process = threading.Lock(), None


shared = WarmProcess()  # for the calls that name no session


def _serve(*arguments: Any) -> Any:
    """Runs in the evaluation process. The import is late, since it loads PyTorch."""
    return import_module("kernelgate.session.reuse").run_if_current(*arguments)


def _show(text: str) -> None:
    with suppress(OSError, ValueError):
        print(harmless(text), end="", file=sys.stderr, flush=True)


@atexit.register
def _stop_all() -> None:
    for warm in list(_all):
        warm.stop()


def _forget_all() -> None:
    for warm in _all:
        warm._forget()


os.register_at_fork(after_in_child=_forget_all)
