"""Describes the hardware and software of a run, as they are stored in a record."""

from dataclasses import dataclass
from typing import Literal

from kernelgate.value import Value

Device = Literal["cuda", "cpu"]


@dataclass(frozen=True)
class Gpu:
    """A GPU's properties. The peak rates assume the maximum clocks."""

    name: str
    architecture: str
    memory_bytes: int
    sm_count: int
    l2_bytes: int
    shared_bytes_per_sm: int
    driver: str
    sm_clock_mhz: int
    max_sm_clock_mhz: int
    max_memory_clock_mhz: int
    peak_memory_gb_per_s: float
    peak_float32_tflops: float


class Environment(Value):
    kernelgate: str
    python: str
    torch: str
    processor: str
    tf32: bool
    gpu: Gpu | None
    gpu_reason: str | None
    cpu: str | None = None  # the CPU's model name
