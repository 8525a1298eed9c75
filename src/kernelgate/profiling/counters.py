"""Combines the hardware counters of a call's kernel launches into figures for the whole call.

Counts are summed. Rates are averaged, weighted by their denominator: time, active cycles or
accesses.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from kernelgate.figures import HitRates, Occupancy, SpeedOfLight, Stall
from kernelgate.profiling import nsight
from kernelgate.profiling.nsight import Counters

_STALLS_SHOWN = 5
_MEANINGS = {
    "barrier": "waiting for the rest of the block at a barrier",
    "branch_resolving": "waiting for the target of a branch",
    "dispatch_stall": "held back by the dispatcher, as over a conflict of registers",
    "drain": "finished, and waiting for its stores to leave",
    "gmma": "waiting for a warpgroup's matrix instructions",
    "imc_miss": "waiting for constants or arguments that were not cached, as at a kernel's start",
    "lg_throttle": "the queue of global and local accesses is full: use fewer, wider ones",
    "long_scoreboard": "waiting for data from global or local memory",
    "math_pipe_throttle": "waiting for an arithmetic unit that is in use",
    "membar": "waiting at a memory fence",
    "mio_throttle": "the queue of shared-memory and special-function instructions is full",
    "misc": "held for another reason in the hardware",
    "no_instruction": "waiting for code that was not cached: a short kernel, or a very large one",
    "not_selected": "ready, while another warp ran: there are warps to spare",
    "short_scoreboard": "waiting for shared memory or a special function",
    "sleeping": "asleep, or yielding to other threads",
    "tex_throttle": "the queue of texture accesses is full",
    "wait": "waiting for the result of its last instruction: too little independent work",
}
_UNITS = {"d": "float64", "f": "float32", "h": "float16"}


def speed_of_light(launches: Sequence[Counters]) -> SpeedOfLight:
    """Returns compute and memory utilisation. The score uses the higher one of each launch."""
    times = [one[nsight.DURATION] for one in launches]
    compute, memory = (
        [one[name] / 100 for one in launches] for name in (nsight.COMPUTE, nsight.MEMORY)
    )
    return SpeedOfLight(
        compute_share=fmean(compute, times),
        memory_share=fmean(memory, times),
        score=fmean(map(max, compute, memory), times),
    )


def occupancy(launches: Sequence[Counters]) -> Occupancy:
    cycles = [max(one[nsight.ACTIVE_CYCLES], 1) for one in launches]
    longest = max(launches, key=lambda one: one[nsight.DURATION])
    # In a tie, report the limit on warps: raising any other limit would not help.
    limits = [
        (value, found[1] != "warps", found[1]) for found, value in _matching(nsight.LIMITS, longest)
    ]
    return Occupancy(
        achieved_share=fmean((one[nsight.ACHIEVED] / 100 for one in launches), cycles),
        theoretical_share=fmean((one[nsight.THEORETICAL] / 100 for one in launches), cycles),
        limiter=min(limits)[2].replace("shared_mem", "shared_memory"),
        blocks=int(longest[nsight.BLOCKS]),
    )


def hit_rates(launches: Sequence[Counters]) -> HitRates:
    def rate(cache: str) -> float | None:
        hits, sectors = (
            sum(one[form.format(cache)] for one in launches)
            for form in (nsight.HITS, nsight.SECTORS)
        )
        # The two counts come from different replay passes, so their ratio can exceed 1.
        return min(hits / sectors, 1) if sectors else None

    return HitRates(l1_share=rate("l1tex"), l2_share=rate("lts"))


def stalls(launches: Sequence[Counters]) -> tuple[Stall, ...]:
    """Returns the main stall reasons, as shares of all warp cycles, stalled or not."""
    cycles = Counter[str]()
    for one in launches:
        cycles.update({found[1]: int(value) for found, value in _matching(nsight.STALLS, one)})
    del cycles["mio_throttle_pipe_mio"]  # some GPUs have it, as a part of `mio_throttle`
    total = cycles.total()
    del cycles["selected"]
    return tuple(
        Stall(reason=reason, share=count / total, meaning=_MEANINGS.get(reason, "see ncu's manual"))
        for reason, count in (+cycles).most_common(_STALLS_SHOWN)
    )


def operations(launch: Counters, dtype: str | None) -> Counter[str]:
    """Counts a launch's operations for each arithmetic unit.

    A fused multiply-add counts twice. So does an instruction that works on two values: one of 16
    bits, or Blackwell's `ffma2` and the like.
    """
    found = Counter[str]()
    for name, value in _matching(nsight.INSTRUCTIONS, launch):
        on_pairs = name[1] == "h" or "2_pred" in name[0]
        found[_UNITS[name[1]]] += int(value) << (name[2] == "fma") + on_pairs
    for name, value in _matching(nsight.TENSOR_OPERATIONS, launch):
        found[f"tensor_{name[1]}"] += int(value)
    if dtype not in ("float16", "bfloat16"):
        del found["float16"]  # the compiler loads constants with these instructions
    return +found


def _matching(form: re.Pattern[str], launch: Counters) -> Iterator[tuple[re.Match[str], float]]:
    return ((found, launch[name]) for name in launch if (found := form.fullmatch(name)))
