"""Starts the fork server and imports PyTorch, only for the commands that run kernels."""

import os
from functools import cache
from importlib import import_module

from kernelgate.importing import freeze_gc
from kernelgate.worker.parent.launcher import start_server


def warm_up(timing: bool = True) -> None:
    """Imports PyTorch in this process and in the fork server at the same time."""
    if not timing:  # idle OpenMP threads that spin would take cores from the other processes
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    start_server()
    _import_library()


@cache
def _import_library() -> None:
    with freeze_gc():
        import_module("kernelgate.session.tasks")
