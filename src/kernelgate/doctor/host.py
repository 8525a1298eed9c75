"""Checks what a machine needs to run jobs in a container, and the folder of the GPU locks."""

import tempfile

from kernelgate.container.engine import chosen_gpu, find_engine
from kernelgate.container.mounts import lock_folder
from kernelgate.doctor.probe import NotExaminedError, Probe
from kernelgate.errors import MachineError

_MAKES_VENV = "import sys, venv; sys.version_info >= (3, 11) or sys.exit(sys.version); venv.main()"


def engine(_: Probe) -> str:
    found = find_engine()
    return f"{found.program}, {'rootless' if found.rootless else 'as root'}"


def container_toolkit(_: Probe) -> str:
    try:
        found = find_engine()
    except MachineError:
        raise NotExaminedError("it needs a container engine") from None
    if (gpu := chosen_gpu()) == "none":
        raise NotExaminedError("KERNELGATE_GPU is none")
    if reason := found.why_no_gpu(gpu):
        raise MachineError(reason)
    return f"set up for KERNELGATE_GPU={gpu}"


def python_venv(probe: Probe) -> str:
    if fault := probe.run("python3", "-c", _MAKES_VENV, "venv"):
        raise MachineError(
            f"python3 cannot make the environment that a job installs kernelgate into: {fault}. "
            "Install Python 3.11 or newer, with `apt install python3-venv`."
        )
    return "python3 makes a virtual environment"


def locks(_: Probe) -> str:
    try:
        with tempfile.TemporaryDirectory(dir=(folder := lock_folder())):
            return str(folder)
    except OSError as error:
        raise MachineError(
            f"cannot make a GPU lock at {error.filename}: {error.strerror}. "
            "Set KERNELGATE_LOCKS to a folder that all who time on this machine can write to."
        ) from None
