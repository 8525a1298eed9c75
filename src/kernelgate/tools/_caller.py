"""Runs the tools in a process of their own, since the caller may be training a model.

That process is kept for the next call. So a call touches none of the caller's random generators,
PyTorch switches or CUDA context, whichever thread makes it.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch

from kernelgate.errors import MachineError
from kernelgate.machine import try_gpu
from kernelgate.report.text import harmless
from kernelgate.session.process import EvaluationProcess
from kernelgate.session.torch_state import TorchState
from kernelgate.settings import Limits
from kernelgate.worker.child.reads import Stamp, stamp_of

T = TypeVar("T")

# These are read once, as a process starts.
_START_VARIABLES = ("CUDA_", "LD_", "MKL_", "OMP_", "PYTHON", "PYTORCH_", "TMPDIR")


@dataclass
class _Warm:
    process: EvaluationProcess
    variables: dict[str, str]
    modules: dict[str, Stamp]  # what problems have imported into it

    def is_current(self) -> bool:
        unedited = all(stamp_of(file) == stamp for file, stamp in self.modules.items())
        return unedited and self.process.alive and self.variables == _start_variables()


_turn = threading.Lock()  # two calls at once would spoil each other's times
_warm: _Warm | None = None
_inherited: list[_Warm | None] = []


def start() -> _Warm:
    """Returns at once. The process imports PyTorch while the caller goes on."""
    global _warm
    if _warm is None or not _warm.is_current():
        stop()
        _warm = _Warm(EvaluationProcess(lambda text: _show(f"{text}\n")), _start_variables(), {})
    return _warm


def call_isolated(work: Callable[[], T], limits: Limits) -> T:
    """Raises `MachineError` if the process is lost. The next call then starts another."""
    with _turn:
        warm, reusable = start(), False
        try:
            result, modules, reusable = warm.process.call(partial(_watched, work), limits)
            warm.modules |= modules
            return result
        finally:
            _show(warm.process.take_output())
            if not reusable:
                stop()


def _watched(work: Callable[[], T]) -> tuple[T, dict[str, Stamp], bool]:
    """Runs in that process. Adds the modules that it imported, and whether it can go on."""
    state, before = TorchState(), set(sys.modules)
    result = work()
    new = (getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - before)
    # A problem's own file has no `__spec__`, and is run anew in each call.
    files = [str(one["__file__"]) for one in new if one.get("__spec__") and one.get("__file__")]
    reusable = not state.has_changed()
    if torch.cuda.is_initialized():
        try:
            try_gpu()
            torch.cuda.empty_cache()
        except MachineError:  # as after a failed assertion in the reference
            reusable = False
    return result, {file: stamp_of(file) for file in files}, reusable


def _show(text: str) -> None:
    with suppress(OSError, ValueError):
        print(harmless(text), end="", file=sys.stderr, flush=True)


def _start_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_START_VARIABLES)}


@atexit.register
def stop() -> None:
    global _warm
    warm, _warm = _warm, None
    if warm:
        warm.process.close()


def _forget() -> None:
    """A fork starts its own process, and must leave its parent's alone."""
    global _turn, _warm
    _inherited.append(_warm)
    _turn, _warm = threading.Lock(), None


os.register_at_fork(after_in_child=_forget)
