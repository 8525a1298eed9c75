"""Runs in an evaluation process, and decides whether that process can take another task."""

import os
import sys
from pathlib import Path
from typing import Any

import torch

from kernelgate.errors import InputError, MachineError, as_machine_fault
from kernelgate.machine import try_gpu
from kernelgate.session.dispatch import run_task
from kernelgate.session.options import Options
from kernelgate.session.torch_state import TorchState
from kernelgate.worker.child.reads import Stamp, stamp_of
from kernelgate.worker.parent import reference_worker

_imported: dict[str, Stamp] = {}  # the files of the modules that problems have imported


def run_if_current(
    task: str, problem: Any, candidate: Any, options: Options, call: str | None
) -> tuple[Any, bool]:
    """Returns the task's result or error, and whether this process can be used again.

    The result is None if a module that an earlier problem imported has been edited since.
    """
    if any(stamp_of(file) != stamp for file, stamp in _imported.items()):
        return None, False
    state, before = TorchState(), set(sys.modules)
    settings = os.environ.copy(), Path.cwd(), options.limits
    try:
        # The other tasks may time a kernel, and do that without an idle process on the GPU.
        with reference_worker.keeping(task == "check", settings):
            result = run_task(task, problem, candidate, options, call)
    except Exception as error:
        result = error if isinstance(error, InputError) else as_machine_fault(error)
    new = (getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - before)
    # A problem's own file has no `__spec__`. It is run again in each call.
    files = [str(one["__file__"]) for one in new if one.get("__spec__") and one.get("__file__")]
    _imported.update({file: stamp_of(file) for file in files})
    return result, not state.has_changed() and _gpu_still_works()


def _gpu_still_works() -> bool:
    """A failed assertion in a reference's kernel ends this process's CUDA context."""
    if torch.cuda.is_initialized():
        try:
            try_gpu()
        except MachineError:
            return False
        torch.cuda.empty_cache()
    return True
