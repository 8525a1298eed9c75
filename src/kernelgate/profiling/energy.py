"""Measures the energy of a call with NVML's counter, which updates about ten times a second.

The counter is read only while the GPU is idle, because reading it can stall running kernels.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pynvml

from kernelgate.figures import Energy, UnavailableError
from kernelgate.machine import nvml_gpu

_WINDOW_S = 1.0
_PILOT_US, _MOST_PILOT_CALLS = 20_000, 200
_IDLE_S, _FEWEST_STEPS = 0.25, 3
_SETTLE_S = 0.08  # time for the power to fall back to idle
_LONGEST_STEP_S = 2


@dataclass(frozen=True)
class Step:
    """A reading of the energy counter, taken just after it changed."""

    time_s: float
    energy_j: float


def measure_energy(repeat: Callable[[int], float], device_us: float) -> Energy:
    """Measures about a second of calls. `repeat(n)` makes n calls and returns their seconds."""
    repeat(1)
    few = min(math.ceil(_PILOT_US / device_us), _MOST_PILOT_CALLS)
    calls = math.ceil(_WINDOW_S * few / repeat(few))
    before = _idle_steps()
    window_s = repeat(calls)
    return energy_of(before, _idle_steps(), calls, window_s, device_us)


def energy_of(
    before: Sequence[Step], after: Sequence[Step], calls: int, window_s: float, device_us: float
) -> Energy:
    """Computes the energy of one call from the counter's steps before and after the calls.

    The energy used while no call was running is subtracted, so a slow host adds nothing.
    """
    # The counter updates at a fixed rate, so counting steps is more exact than our timestamps.
    idle_count = len(before) + len(after) - 2
    rough_s = sum(steps[-1].time_s - steps[0].time_s for steps in (before, after)) / idle_count
    loaded_count = max(round((after[0].time_s - before[-1].time_s) / rough_s), 1)
    step_s = (after[-1].time_s - before[0].time_s) / (idle_count + loaded_count)
    idle_j = sum(steps[-1].energy_j - steps[0].energy_j for steps in (before, after))
    idle_w, busy_s = idle_j / (idle_count * step_s), min(calls * device_us / 1e6, window_s)
    used_j = after[0].energy_j - before[-1].energy_j - idle_w * (loaded_count * step_s - busy_s)
    if used_j <= 0:
        raise UnavailableError("the GPU's idle power was not steady", "Use an idle GPU.")
    return Energy(
        per_call_j=used_j / calls,
        mean_power_w=used_j / busy_s,
        idle_power_w=idle_w,
        calls=calls,
        window_s=window_s,
    )


def _idle_steps() -> list[Step]:
    time.sleep(_SETTLE_S)
    handle, steps = nvml_gpu(), list[Step]()
    try:
        last, moved_s = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle), time.monotonic()
        while len(steps) < _FEWEST_STEPS or steps[-1].time_s - steps[0].time_s < _IDLE_S:
            asked_s = time.monotonic()
            if (now := pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)) != last:
                steps.append(Step(asked_s, now / 1e3))
                last, moved_s = now, asked_s
            elif asked_s - moved_s > _LONGEST_STEP_S:
                raise UnavailableError("NVML's energy counter does not change on this GPU")
    except pynvml.NVMLError as error:
        remedy = "It needs a whole GPU (not a MIG slice), Volta or newer."
        raise UnavailableError(f"NVML's energy counter cannot be read: {error}", remedy) from None
    return steps
