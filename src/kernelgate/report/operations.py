"""Finds a benchmark's useful operations, and states a roofline in them.

A record holds the operations that the GPU executed. These include a tile's padding, so a kernel
that wastes more would seem to be faster.
"""

import math
import re

from kernelgate.figures import Roofline
from kernelgate.record import Benchmark

_NOTABLE_EXCESS = 1.05


def useful_operations(benchmark: Benchmark) -> int | None:
    """Returns the spec's `work`, or else the lower count of the kernel and its reference."""
    if benchmark.work_operations and math.isfinite(benchmark.work_operations):
        return round(benchmark.work_operations)
    counts = (one.roofline.operations for one in benchmark.profiles if one.roofline)
    return min((count for count in counts if count is not None), default=None)


def useful_roofline(benchmark: Benchmark, contender: str) -> Roofline | None:
    """Returns the contender's roofline, with the useful operations in place of the counted ones."""
    roofline, useful = _recorded(benchmark, contender), useful_operations(benchmark)
    if roofline is None or useful is None:
        return roofline
    share, time_us = roofline.share_of_roof, _time_us(benchmark, contender)
    if roofline.operations and useful < roofline.operations and time_us and roofline.peak_gb_per_s:
        # The bytes must still be moved, however few of the operations are useful.
        memory_share = roofline.bytes / roofline.peak_gb_per_s / 1e3 / time_us
        share = min(share, max(memory_share, share * useful / roofline.operations))
    per_byte = useful / roofline.bytes if roofline.bytes else None
    changed = {"operations": useful, "operations_per_byte": per_byte, "share_of_roof": share}
    return roofline.model_copy(update=changed)


def excess(benchmark: Benchmark, contender: str) -> float | None:
    """Returns the executed operations divided by the useful ones, if that is well above 1."""
    roofline, useful = _recorded(benchmark, contender), useful_operations(benchmark)
    ratio = (roofline.operations or 0) / useful if roofline and useful else 1
    return ratio if ratio > _NOTABLE_EXCESS else None


def summary(benchmark: Benchmark) -> str:
    """Returns the sentence on what bounds the kernel, and the useful part of a rate in it."""
    said = re.sub(r"(?<=\d) us\.$", " µs.", benchmark.summary or "")  # as older records spell it
    ratio, time_us = excess(benchmark, "candidate"), _time_us(benchmark, "candidate")
    if not (ratio and time_us and "TFLOP/s" in said):
        return said
    rate = (useful_operations(benchmark) or 0) / time_us / 1e6
    return f"{said} Only {rate:.3g} TFLOP/s are useful: it does {ratio:.2f} times the work needed."


def _recorded(benchmark: Benchmark, contender: str) -> Roofline | None:
    return next((one.roofline for one in benchmark.profiles if one.contender == contender), None)


def _time_us(benchmark: Benchmark, contender: str) -> float | None:
    timing = benchmark.timing(contender)
    return timing.median_us if timing else None
