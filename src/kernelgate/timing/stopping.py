"""Decides when a benchmark has enough samples."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class StoppingRule:
    """Stop when every median is known to `precision`, or when the time is up.

    Until the first series has `min_samples`, the time is five times `max_s`.
    """

    precision: float = 0.005
    min_turns: int = 5
    max_turns: int = 200
    max_s: float = 2.0
    min_samples: int = 0
    turn_us: float = 10_000
    samples_per_turn: tuple[int, int] = (2, 20)

    def turn_size(self, samples_us: Sequence[float]) -> int:
        fewest, most = self.samples_per_turn
        if not samples_us:
            return fewest
        return max(fewest, min(most, int(self.turn_us / max(statistics.median(samples_us), 1))))

    def settled(self, samples_us: Sequence[float]) -> bool:
        """Whether the 95% interval of the median, from order statistics, is narrow enough."""
        ordered = sorted(samples_us)
        outside = math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))) - 1
        if outside < 0:
            return False
        width = ordered[-1 - outside] - ordered[outside]
        return width <= 2 * self.precision * statistics.median(ordered)

    def done(self, turns: int, elapsed_s: float, series: Sequence[Sequence[float]]) -> bool:
        if turns < self.min_turns:
            return False
        if len(series[0]) < self.min_samples and elapsed_s < 5 * self.max_s:
            return False
        return turns >= self.max_turns or elapsed_s >= self.max_s or all(map(self.settled, series))
