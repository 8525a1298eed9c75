"""Compares a kernel's time with its baselines and with the hardware's limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelgate.compare.measured import is_time
from kernelgate.figures import Speedup
from kernelgate.report.operations import useful_roofline
from kernelgate.report.profile import is_slower
from kernelgate.report.site.contents import Kernel, Page


@dataclass(frozen=True)
class Baseline:
    """One baseline's time and its ratio to the kernel's. If it did not run, `reason` says why."""

    name: str
    time_us: float | None = None
    ratio: float | None = None
    interval: Speedup | None = None
    reason: str | None = None

    @property
    def is_faster(self) -> bool:
        return self.ratio is not None and is_slower(self.ratio, self.interval)


@dataclass(frozen=True)
class Limit:
    kind: Literal["roof", "copy rate"]
    share: float
    time_us: float


def baselines(kernel: Kernel) -> dict[str, Baseline]:
    benchmark, found = kernel.benchmark, {}
    for name, times_us in kernel.newest.baselines_us.items():
        if is_time(time_us := float(times_us[-1])):
            interval = benchmark.speedup(name) if benchmark else None
            found[name] = Baseline(name, time_us, time_us / kernel.time_us, interval)
    for timing in benchmark.timings if benchmark else ():
        if timing.contender not in ("candidate", *found):
            reason = timing.reason or "its record has no time"
            found[timing.contender] = Baseline(timing.contender, reason=reason)
    return found


def columns(
    kernels: Sequence[Kernel], pages: Sequence[Page]
) -> list[tuple[Page, list[Kernel], list[str]]]:
    """Returns each page that has any of `kernels`, with those and their baselines' names."""
    wanted, found = set(kernels), []
    for page in pages:
        if own := [kernel for kernel in page.kernels if kernel in wanted]:
            names = dict.fromkeys(name for kernel in own for name in baselines(kernel))
            found.append((page, own, list(names)))
    return found


def ratios(kernels: Sequence[Kernel], baseline: str) -> list[Baseline]:
    """Returns the baseline of each kernel for which it ran, the lowest speed-up first."""
    found = (baselines(kernel).get(baseline) for kernel in kernels)
    return sorted((one for one in found if one and one.ratio), key=lambda one: one.ratio or 0)


def best_limit(kernels: Sequence[Kernel]) -> Limit | None:
    return max(filter(None, map(limit, kernels)), key=lambda one: one.share, default=None)


def limit(kernel: Kernel) -> Limit | None:
    benchmark = kernel.benchmark
    roofline = useful_roofline(benchmark, "candidate") if benchmark else None
    if roofline and is_time(share := roofline.share_of_roof):
        return Limit("roof", share, share * kernel.time_us)
    if benchmark and benchmark.moved_bytes and benchmark.copy_rate_gb_per_s:
        floor_us = benchmark.moved_bytes / benchmark.copy_rate_gb_per_s / 1e3
        if is_time(floor_us):
            return Limit("copy rate", floor_us / kernel.time_us, floor_us)
    return None


def why_no_limit(kernel: Kernel) -> str:
    return kernel.outcome.absent or "its record has no roofline and no copy rate"
