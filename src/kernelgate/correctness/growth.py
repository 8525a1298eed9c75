"""Chooses the largest of a probe's sizes at which the reference is still cheap.

The reference's work is counted at small sizes and extrapolated, so one that is quadratic, or that
loops in Python, stops earlier. Nothing is timed, so each run chooses the same sizes.
"""

import math
from collections.abc import Mapping

from kernelgate.correctness.probes import Probe
from kernelgate.correctness.runner import Runner
from kernelgate.machine import memory_bytes
from kernelgate.worker.protocol import ValidateTrial

# What one call of the reference may do. A probe of gradients alone gets a share of it.
_MOST_OPERATIONS = 1 << 14
_MOST_ELEMENTS = {"cpu": 1 << 23, "cuda": 1 << 27}
_MEMORY_PER_ELEMENT = 512  # bytes, so that a small GPU gets smaller sizes
_SHARE_WITH_GRADIENTS = 1 / 16
# The factor over which the work is extrapolated. It is smaller if several sizes grow.
_LONGEST_STEP, _SHORTEST_STEP = 10, 2


class Growth:
    """Remembers the counts of one case, and the sizes that it has chosen."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._shares: dict[str, float] = {}
        self._chosen: list[object] = []

    def sized(self, probe: Probe) -> Probe | str:
        """Returns the probe with its sizes, or why it has none."""
        if reason := self._runner.why_not_wanted(probe):
            return reason
        context, sizes = self._runner.context, self._largest(probe)
        own = context.problem.cases[probe.trial.case].sizes
        has_grown = any(sizes[n] > max(own[n], probe.growth[0][n]) for n in sizes)
        if sizes != probe.growth[-1] and not has_grown:
            return "the reference costs too much at a larger size, or does not take it"
        if (chosen := (sizes, probe.wrt, probe.trial.variation.values)) in self._chosen:
            return "an earlier probe had the same sizes"
        self._chosen.append(chosen)
        return probe.resized(sizes)

    def _largest(self, probe: Probe) -> Mapping[str, int]:
        first, last = probe.growth[0], probe.growth[-1]
        name = max(
            first, key=lambda one: abs(math.log(last[one] / first[one])) if first[one] else 0
        )
        most = _SHARE_WITH_GRADIENTS if probe.wrt else 1
        if last[name] < first[name]:
            return last
        growing = sum(first[one] != last[one] for one in first)
        step = max(_LONGEST_STEP ** (1 / max(growing, 1)), _SHORTEST_STEP)
        # Until two counts show how the work grows, it is taken to be quadratic or more.
        sizes, share, power = first, self._share(probe, first), 1.0 + growing
        while True:
            longest = min((most / share) ** (1 / power), step) * sizes[name]
            within = [one for one in probe.growth if sizes[name] < one[name] <= longest]
            if last in within:
                return last
            # The nearest sizes are counted even if they may be too costly, unless that is known.
            if not within and sizes is first and share < most:
                within = [one for one in probe.growth if one[name] > first[name]][:1]
            if not within or (larger := self._share(probe, within[-1])) > most:
                return sizes
            power = max(math.log(larger / share, within[-1][name] / sizes[name]), 1)
            sizes, share = within[-1], larger

    def _share(self, probe: Probe, sizes: Mapping[str, int]) -> float:
        """Returns the reference's work as a share of the most, or infinity if it has no answer."""
        if (key := str(sizes)) not in self._shares:
            request = ValidateTrial(probe.resized(sizes).trial, ("nan",), counted=True)
            work, device = self._runner.screening.answer(request), self._runner.context.device
            elements = min(_MOST_ELEMENTS[device], memory_bytes(device) // _MEMORY_PER_ELEMENT)
            share = max(work.operations, 1) / _MOST_OPERATIONS, work.elements / elements
            self._shares[key] = math.inf if work.reason else max(share)
        return self._shares[key]
