"""Chooses the device to run on, and reports its memory and its hardware."""

import os
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import pynvml
import torch

from kernelgate import __version__
from kernelgate.environment import Device, Environment, Gpu
from kernelgate.errors import MachineError, NeedsGpuError
from kernelgate.precision import uses_tf32

# A check holds an input and an output of the same size for the candidate and for the reference,
# and both at twice the size for the float64 result.
_COPIES_IN_A_CHECK = 8
# Using up to this share of the GPU's memory leaves enough for another process.
_SMALL_SHARE = 1 / 8
_KEPT_CACHE_BYTES = 1 << 28
# Multiply-adds for each SM and clock, in float32, from NVIDIA's programming guide.
_FLOAT32_LANES = {(7, 5): 64, (8, 0): 64}


def why_no_gpu() -> str | None:
    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA"
    return "PyTorch finds no CUDA device"


def choose_device(wanted: str) -> Device:
    reason = None if wanted == "cpu" else why_no_gpu()
    if reason and wanted == "cuda":
        raise NeedsGpuError(f"no GPU: {reason}")
    return "cpu" if reason or wanted == "cpu" else "cuda"


def try_gpu() -> None:
    """Raises `MachineError` if this process cannot run a kernel."""
    try:
        torch.ones(1, device=choose_device("cuda")).sum().item()
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        raise MachineError(
            f"the GPU does not work: {first_line}. Try `kernelgate doctor`."
        ) from None


def is_context_lost(device: Device) -> bool:
    """Returns whether an error, such as an illegal address, has broken the CUDA context."""
    try:
        synchronize(device)
    except RuntimeError:
        return True
    return False


def synchronize(device: Device) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def memory_bytes(device: Device) -> int:
    return _gpu_bytes(torch.cuda.current_device()) if device == "cuda" else _host_bytes()


@cache
def _gpu_bytes(index: int) -> int:
    return int(torch.cuda.get_device_properties(index).total_memory)


@cache
def _host_bytes() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def trim_cache() -> None:
    """Frees PyTorch's cached GPU memory, if it holds so much that another process may run short."""
    if torch.cuda.is_initialized() and not _is_small_share(_reserved_bytes()):
        torch.cuda.empty_cache()


def empty_cache() -> None:
    """Frees PyTorch's cached GPU memory, unless it is so little that only the time would count."""
    if torch.cuda.is_initialized() and _reserved_bytes() > _KEPT_CACHE_BYTES:
        torch.cuda.empty_cache()


def _reserved_bytes() -> int:
    """The same as `torch.cuda.memory_reserved`, which first flattens all the other statistics."""
    return int(torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"])


def is_gpu_nearly_empty() -> bool:
    with suppress(RuntimeError):
        return _is_small_share(used_gpu_bytes())
    return False


def used_gpu_bytes() -> int:
    """Returns the GPU memory that all processes together are using."""
    free, total = torch.cuda.mem_get_info()
    return total - free


def _is_small_share(gpu_bytes: int) -> bool:
    return gpu_bytes <= memory_bytes("cuda") * _SMALL_SHARE


def require_room(input_bytes: int, device: Device, where: str) -> None:
    """Raises `MachineError` if inputs of this size cannot be checked on the device.

    A full GPU raises an exception, but Linux kills a process that fills the host's memory. So for a
    CPU, the memory of the whole check is estimated in advance.
    """
    needed = input_bytes * (_COPIES_IN_A_CHECK if device == "cpu" else 1)
    if needed > memory_bytes(device):
        raise MachineError(
            f"{where} checking {input_bytes / 2**30:.1f} GiB of input needs about "
            f"{needed / 2**30:.0f} GiB, more than this {device} device has. Use smaller sizes."
        )


def nvml_gpu() -> object:
    """Returns NVML's handle of the current GPU, or of the current MIG slice."""
    return _nvml_handles()[0]


def nvml_whole_gpu() -> object:
    """Like `nvml_gpu`, but for a MIG slice it returns the slice's GPU, which has the clocks."""
    return _nvml_handles()[1]


@cache
def _nvml_handles() -> tuple[object, object]:
    """Finds them by UUID, because CUDA_VISIBLE_DEVICES changes CUDA's numbering but not NVML's."""
    pynvml.nvmlInit()
    uuid = torch.cuda.get_device_properties().uuid
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
            return handle, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        raise
    return handle, handle


def if_supported(query: Callable[..., int], *arguments: object) -> int:
    """Returns NVML's answer, or 0 if the GPU works but does not tell: a GB10's memory clock."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
            return 0
        raise


def describe_gpu() -> Gpu:
    choose_device("cuda")
    gpu = torch.cuda.get_device_properties()
    try:
        handle = nvml_whole_gpu()
        driver = pynvml.nvmlSystemGetDriverVersion()
        sm_mhz = if_supported(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM)
        max_sm_mhz = if_supported(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM)
        memory_mhz = if_supported(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_MEM)
        bus_bits = if_supported(pynvml.nvmlDeviceGetMemoryBusWidth, handle)
    except pynvml.NVMLError as error:
        raise MachineError(f"NVML cannot read the GPU: {error}. Try `nvidia-smi`.") from error
    lanes = gpu.multi_processor_count * _FLOAT32_LANES.get((gpu.major, gpu.minor), 128)
    return Gpu(
        name=gpu.name,
        architecture=f"sm_{gpu.major}{gpu.minor}",
        memory_bytes=gpu.total_memory,
        sm_count=gpu.multi_processor_count,
        l2_bytes=gpu.L2_cache_size,
        shared_bytes_per_sm=gpu.shared_memory_per_multiprocessor,
        driver=driver,
        sm_clock_mhz=sm_mhz,
        max_sm_clock_mhz=max_sm_mhz,
        max_memory_clock_mhz=memory_mhz,
        peak_memory_gb_per_s=round(2 * memory_mhz * bus_bits / 8e3, 1),
        peak_float32_tflops=round(2 * lanes * max_sm_mhz / 1e6, 1),
    )


def describe_environment(with_gpu: bool = True) -> Environment:
    """Describing the GPU initialises CUDA, after which this process cannot fork and use it."""
    gpu, reason = None, None
    try:
        gpu = describe_gpu() if with_gpu else None
    except MachineError as error:
        reason = str(error)
    return Environment(
        kernelgate=__version__,
        python=platform.python_version(),
        torch=str(torch.__version__),
        processor=platform.machine(),
        tf32=uses_tf32(),
        gpu=gpu,
        gpu_reason=reason,
        cpu=_cpu_model(),
    )


@cache
def _cpu_model() -> str | None:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1].strip()
    return None
