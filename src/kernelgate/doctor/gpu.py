"""Checks the GPU, its driver, compute-sanitizer and Nsight Compute."""

import csv
import os
import re
import sys
from pathlib import Path

import pynvml
import torch

from kernelgate.build.toolchain import OLDEST_CUDA, output_of
from kernelgate.correctness.sanitizer import find_sanitizer
from kernelgate.doctor.probe import NotExaminedError, Probe
from kernelgate.errors import MachineError
from kernelgate.figures import UnavailableError
from kernelgate.machine import nvml_gpu, why_no_gpu
from kernelgate.profiling import nsight
from kernelgate.timing.gpu_state import read_gpu

_OLDEST_DRIVER = 580
_GET_DRIVER = f"Install NVIDIA's driver, {_OLDEST_DRIVER} or newer"
_IDLE_MIB = 128  # less than a CUDA context takes
# Runs in a subprocess, because a CUDA context in this process would count as a user of the GPU.
_TORCH_KERNEL = "import torch; assert torch.ones(2, device='cuda').sum().item() == 2"


def driver(_: Probe) -> str:
    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError as error:
        raise MachineError(
            f"NVML finds no driver: {error}. {_GET_DRIVER}. "
            "If the host has one, start the container with a GPU."
        ) from None
    if int(version.partition(".")[0]) < _OLDEST_DRIVER:
        raise MachineError(f"driver {version} is too old for CUDA {OLDEST_CUDA}. {_GET_DRIVER}.")
    return str(version)


def idle(_: Probe) -> str:
    """Checks that no other process uses the GPU.

    Used memory is checked too, because in a container NVML may not list other processes.
    """
    _need_gpu()
    try:
        others = sorted(set(read_gpu().pids) - {os.getpid()})
        # Version 1 of this call would count the driver's reserved memory as used.
        used_mib = pynvml.nvmlDeviceGetMemoryInfo(nvml_gpu(), pynvml.nvmlMemory_v2).used >> 20
    except pynvml.NVMLError as error:
        raise NotExaminedError(f"NVML cannot read the GPU: {error}. Try `nvidia-smi`.") from None
    if others or used_mib > _IDLE_MIB:
        users = f"process {', '.join(map(str, others))}" if others else "an unlisted process"
        raise MachineError(
            f"the GPU is in use by {users}, with {used_mib} MiB taken, which disturbs timing. "
            "Find it with `nvidia-smi` on the host and stop it, or choose another GPU."
        )
    return f"no other process, {used_mib} MiB taken"


def torch_on_gpu(probe: Probe) -> str:
    get_torch = f"Install a PyTorch for CUDA {OLDEST_CUDA}"
    if reason := why_no_gpu():
        fix = (
            "Try `nvidia-smi`, and check CUDA_VISIBLE_DEVICES" if torch.version.cuda else get_torch
        )
        raise MachineError(f"{reason}. {fix}.")
    if fault := probe.run(sys.executable, "-c", _TORCH_KERNEL):
        raise MachineError(
            f"PyTorch cannot run a kernel: {fault}. {get_torch} that supports the GPU, "
            "and check that `nvidia-smi` shows free memory and the default compute mode."
        )
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def sanitizer(probe: Probe) -> str:
    program = find_sanitizer()
    _need_gpu()
    if fault := probe.run(program, "--error-exitcode=1", probe.cuda_program()):
        raise MachineError(
            f"{program} fails on a correct kernel: {fault.lstrip('= ')}. Install "
            "kernelgate[sanitizer] for a newer one. Some sandboxes, such as gVisor, refuse it."
        )
    return program


def nsight_compute(probe: Probe) -> str:
    try:
        program = nsight.command(probe.folder / "log")[0]
    except UnavailableError as error:
        raise MachineError(f"{error}. {error.remedy}") from None
    if not (version := re.search(r"Version (\S+)", output_of(program, "--version"))):
        raise MachineError(f"{program} does not run. Reinstall Nsight Compute.")
    return f"{version[1]}, {program}"


def counters(probe: Probe) -> str:
    """Checks that Nsight Compute can read counters, with a real profile's options and metrics."""
    _need_gpu()
    log = probe.folder / "counters.csv"
    try:
        command = nsight.command(log)
    except UnavailableError as error:
        raise NotExaminedError(str(error)) from None
    fault = probe.run(*command, probe.cuda_program(), environment=nsight.ENVIRONMENT)
    try:
        return f"read {len(_counters_in(log, fault))} counters"
    except UnavailableError as error:
        raise MachineError(f"{str(error).rstrip('.')}. {error.remedy}") from None


def _counters_in(log: Path, fault: str | None) -> nsight.Counters:
    report = log.read_text(errors="replace") if log.exists() else ""
    nsight.read_report(report)  # raises if the report holds an error, and adds the fix
    rows = list(csv.DictReader(line for line in report.splitlines() if line.startswith('"')))
    if fault or not rows:
        reason = f"Nsight Compute failed: {fault or 'it profiled no kernel'}"
        raise UnavailableError(reason, "Install one that supports the driver and the GPU.")
    return nsight.counters_of(rows[-1])


def _need_gpu() -> None:
    if reason := why_no_gpu():
        raise NotExaminedError(f"it needs a GPU: {reason}")
