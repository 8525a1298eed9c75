"""Computes the roofline: the shortest time that a call's bytes and operations need on a GPU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelgate.environment import Gpu
from kernelgate.figures import Copies, Roofline, UnavailableError
from kernelgate.problem.work import WorkCounts
from kernelgate.profiling import counters, nsight

# Dense operations per SM per clock cycle, from NVIDIA's descriptions of the architectures.
_PER_CLOCK = {
    "sm_80": {
        "float64": 64,
        "float16": 512,
        "tensor_fp64": 128,
        "tensor_tf32": 1024,
        "tensor_fp16": 2048,
        "tensor_bf16": 2048,
        "tensor_int8": 4096,
    },
    "sm_90": {
        "float64": 128,
        "float16": 512,
        "tensor_fp64": 256,
        "tensor_tf32": 2048,
        "tensor_fp16": 4096,
        "tensor_bf16": 4096,
        "tensor_int8": 8192,
        "tensor_fp8": 8192,
    },
}
# float32 does not use the tensor cores, because TF32 is turned off.
_FASTEST_UNIT = {
    "float64": "tensor_fp64",
    "float32": "float32",
    "float16": "tensor_fp16",
    "bfloat16": "tensor_bf16",
}


@dataclass(frozen=True)
class _Part:
    """One launch or copy. Parts run one after another, so each has its own roofline limit."""

    bytes: int
    operations: Mapping[str, int]  # by unit


def peak_tflops(gpu: Gpu) -> dict[str, float]:
    """Returns the peak rate of each arithmetic unit, at the GPU's highest clock."""
    clocks = gpu.sm_count * gpu.max_sm_clock_mhz / 1e6
    known = _PER_CLOCK.get(gpu.architecture, {})
    return {"float32": gpu.peak_float32_tflops} | {unit: n * clocks for unit, n in known.items()}


def least_us(gpu: Gpu, moved_bytes: int, operations: int = 0) -> float:
    """Returns a lower bound on any kernel's time.

    It assumes that the last writes stay in L2, and that the fastest unit does all operations. A
    rate that is not known sets no limit.
    """
    memory_us = max(moved_bytes - gpu.l2_bytes, 0) / (gpu.peak_memory_gb_per_s or math.inf) / 1e3
    return max(memory_us, operations / (highest_tflops(gpu) or math.inf) / 1e6)


def highest_tflops(gpu: Gpu) -> float:
    """Returns the peak rate of the fastest unit, or 0 if it is not known."""
    return max(peak_tflops(gpu).values()) if gpu.architecture in _PER_CLOCK else 0


def from_counters(
    gpu: Gpu,
    time_us: float,
    dtype: str | None,
    launches: Sequence[nsight.Counters],
    copies: Sequence[Copies],
) -> Roofline:
    """Computes the roofline from Nsight Compute's counters.

    Nsight Compute does not see copies, so they are added here. A device-to-device copy counts
    twice, as it reads and writes its bytes.
    """
    parts = [_Part(int(one[nsight.TRAFFIC]), counters.operations(one, dtype)) for one in launches]
    parts += [_Part(one.bytes * (2 if one.kind == "DtoD" else 1), {}) for one in copies]
    return _roofline(gpu, time_us, parts, "counters", counted=True)


def from_counts(
    gpu: Gpu, time_us: float, dtype: str | None, work: WorkCounts, tensor_bytes: int
) -> Roofline:
    """Computes the roofline without counters, from the spec's `work` or the tensors' sizes."""
    unit = _FASTEST_UNIT.get(str(dtype), "tensor_int8")
    moved = tensor_bytes if work.bytes is None else work.bytes
    if time_us < least_us(gpu, moved):
        reason = "there are no counters, and it cannot have moved all of its tensors' bytes"
        raise UnavailableError(reason, "Add `work` to the spec.")
    part = _Part(moved, {unit: work.operations} if work.operations else {})
    declared, counted = work.bytes is not None, work.operations is not None
    return _roofline(gpu, time_us, [part], "spec" if declared or counted else "tensors", counted)


def _roofline(
    gpu: Gpu,
    time_us: float,
    parts: Sequence[_Part],
    source: Literal["counters", "spec", "tensors"],
    counted: bool,
) -> Roofline:
    if not gpu.peak_memory_gb_per_s:
        raise UnavailableError(f"the peak rate of the {gpu.name}'s memory is not known")
    peaks = {unit: rate for unit, rate in peak_tflops(gpu).items() if rate}
    for unit in {unit for part in parts for unit in part.operations} - peaks.keys():
        raise UnavailableError(f"the peak rate of {unit} on {gpu.architecture} is not known")
    memory_us = [part.bytes / gpu.peak_memory_gb_per_s / 1e3 for part in parts]
    compute_us = [_compute_us(part.operations, peaks) for part in parts]
    moved, operations = sum(p.bytes for p in parts), sum(sum(p.operations.values()) for p in parts)
    least = list(map(max, memory_us, compute_us))
    by_compute = sum(time for time, own in zip(least, compute_us, strict=True) if time == own)
    return Roofline(
        source=source,
        operations=operations if counted else None,
        bytes=moved,
        operations_per_byte=operations / moved if counted and moved else None,
        bound=("compute" if by_compute > sum(least) / 2 else "memory") if counted else None,
        share_of_roof=sum(least) / time_us,
        peak_gb_per_s=gpu.peak_memory_gb_per_s,
        peak_tflops=operations / sum(compute_us) / 1e6 if operations else None,
    )


def _compute_us(operations: Mapping[str, int], peaks: Mapping[str, float]) -> float:
    """Returns the busiest unit's time. Units run in parallel, and tensor cores count as one."""
    times = {unit: count / peaks[unit] / 1e6 for unit, count in operations.items()}
    on_tensor_cores = sum(time for unit, time in times.items() if unit.startswith("tensor"))
    return max([on_tensor_cores, *times.values()])
