"""The first step of a command that runs kernels, which `--help` and the others do not wait for."""

from functools import cache
from importlib import import_module

from kernelgate.importing import freeze_gc
from kernelgate.worker.parent.launcher import start_server


def warm_up() -> None:
    """This process and the workers' server import PyTorch at the same time."""
    start_server()
    _import_flow()


@cache
def _import_flow() -> None:
    with freeze_gc():
        import_module("kernelgate.session.tasks")
