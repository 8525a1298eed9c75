"""Lists the doctor's checks, runs them, and decides whether the machine is ready."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelgate.container.engine import chosen_gpu
from kernelgate.doctor import gpu, host, software
from kernelgate.doctor.probe import NotExaminedError, Probe
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.machine import why_no_gpu
from kernelgate.record import Finding, Status, Verdict
from kernelgate.value import Value

_ALWAYS: tuple[Device, ...] = ("cpu", "cuda")
_WITH_A_GPU: tuple[Device, ...] = ("cuda",)


@dataclass(frozen=True)
class Check:
    """One check. `examine` returns what it found, or raises a `MachineError` with the fix."""

    code: str
    examine: Callable[[Probe], str]
    required_on: tuple[Device, ...] = ()
    about_gpu: bool = False


_DRIVER = Check("driver", gpu.driver, _WITH_A_GPU, about_gpu=True)
_GIT = Check("git", software.git, _ALWAYS)
_LOCKS = Check("locks", host.locks, _WITH_A_GPU, about_gpu=True)

CHECKS = (
    _DRIVER,
    # This must run before the checks that use the GPU themselves.
    Check("idle_card", gpu.idle, _WITH_A_GPU, about_gpu=True),
    Check("gpu", gpu.torch_on_gpu, _WITH_A_GPU, about_gpu=True),
    Check("cxx", software.cxx, _ALWAYS),
    Check("nvcc", software.nvcc, _WITH_A_GPU),
    Check("python_headers", software.python_headers, _ALWAYS),
    Check("ninja", software.ninja, _ALWAYS),
    _GIT,
    Check("cache", software.cache, _ALWAYS),
    _LOCKS,
    Check("sanitizer", gpu.sanitizer, about_gpu=True),
    Check("nsight_compute", gpu.nsight_compute, about_gpu=True),
    Check("counters", gpu.counters, about_gpu=True),
)
# For a machine that runs its jobs in a container. The image has the rest.
HOST_CHECKS = (
    _DRIVER,
    Check("engine", host.engine, _ALWAYS),
    Check("container_toolkit", host.container_toolkit, _WITH_A_GPU, about_gpu=True),
    Check("python_venv", host.python_venv, _ALWAYS),
    _GIT,
    _LOCKS,
)


class CheckResult(Value):
    code: str
    status: Literal["passed", "lacking", "not_run"]
    required: bool
    message: str


class Checkup(Verdict):
    device: Device
    checks: tuple[CheckResult, ...]


def examine(wanted: str, as_host: bool = False) -> Checkup:
    checks, uses_gpu = (HOST_CHECKS if as_host else CHECKS), wanted == "cuda"
    if wanted == "auto":
        uses_gpu = chosen_gpu() != "none" if as_host else not why_no_gpu()
    device: Device = "cuda" if uses_gpu else "cpu"
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        probe = Probe(Path(folder))
        results = tuple(_run_check(check, probe, device, wanted == "cpu") for check in checks)
    findings = tuple(
        Finding(code=one.code, message=one.message, severity="error" if one.required else "warning")
        for one in results
        if one.status == "lacking" or (one.status == "not_run" and one.required)
    )
    ready = all(finding.severity == "warning" for finding in findings)
    status = Status.PASSED if ready else Status.NOT_RUN
    return Checkup(status=status, findings=findings, device=device, checks=results)


def _run_check(check: Check, probe: Probe, device: Device, skip_gpu: bool) -> CheckResult:
    status: Literal["passed", "lacking", "not_run"]
    try:
        if check.about_gpu and skip_gpu:
            raise NotExaminedError("--device cpu skips the GPU checks")
        status, message = "passed", check.examine(probe)
    except NotExaminedError as reason:
        status, message = "not_run", str(reason)
    except MachineError as error:
        status, message = "lacking", str(error)
    required = device in check.required_on
    return CheckResult(code=check.code, status=status, required=required, message=message)
