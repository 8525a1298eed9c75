"""Describes a finished build, as it is stored in a record."""

from dataclasses import dataclass

from kernelgate.build.diagnostics import KernelResources


@dataclass(frozen=True)
class Build:
    name: str
    key: str
    cuda: bool
    cached: bool
    duration_s: float
    kernels: tuple[KernelResources, ...]
