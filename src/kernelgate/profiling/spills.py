"""Adds the register spills that the compiler reported to each launched kernel."""

from collections.abc import Sequence

from kernelgate.build.built import Build
from kernelgate.figures import KernelLaunches, Launches


def with_spills(launches: Launches, builds: Sequence[Build]) -> Launches:
    built = [kernel for build in builds for kernel in build.kernels]

    def joined(launched: KernelLaunches) -> KernelLaunches:
        # The profiler's name has a return type and parameters, and the build's has neither.
        name = launched.name.replace("(anonymous namespace)::", "").removeprefix("void ") + "("
        spills = {
            kernel.spill_bytes
            for kernel in built
            if name.startswith(kernel.name + "(") and kernel.registers == launched.registers
        }
        return launched.model_copy(update={"spill_bytes": max(spills, default=None)})

    return launches.model_copy(update={"kernels": tuple(map(joined, launches.kernels))})
