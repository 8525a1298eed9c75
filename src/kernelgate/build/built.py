"""A finished build, as a record holds it."""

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
