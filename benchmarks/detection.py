"""Measures the change detector's accuracy on synthetic series whose changes are known.

Run `python -m benchmarks.detection [SERIES]` on any machine.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelgate.history.detect import Change, find_changes
from kernelgate.history.shapes import Floats

NIGHTS = 100
_SEED = 11
_WARM_UP = 20


@dataclass(frozen=True)
class Noise:
    """Student-t noise (4 degrees of freedom) on log times, and nights that are 5 to 30% slower."""

    deviation: float = 0.01
    correlation: float = 0.0
    bad_share: float = 0.02

    def draw(self, rng: np.random.Generator, nights: int = NIGHTS) -> Floats:
        # The variance of this t is 2, and `deviation` is that of the correlated series.
        scale = self.deviation * np.sqrt((1 - self.correlation**2) / 2)
        shocks = scale * rng.standard_t(4, nights + _WARM_UP)
        logs = np.convolve(shocks, self.correlation ** np.arange(_WARM_UP + 1), mode="valid")
        bad = rng.random(nights) < self.bad_share
        times: Floats = 100 * np.exp(logs) * (1 + bad * rng.uniform(0.05, 0.3, nights))
        return times


def with_step(times: Floats, night: int, ratio: float) -> Floats:
    return times * np.where(np.arange(len(times)) >= night, ratio, 1)


def with_drift(times: Floats, night: int, nights: int, ratio: float) -> Floats:
    progress = np.clip((np.arange(len(times)) - night + 1) / nights, 0, 1)
    return times * (1 + (ratio - 1) * progress)


def alarms(times: Floats) -> list[Change]:
    return [change for change in find_changes(times) if change.after > change.before]


def first_alarm(times: Floats, start: int = 0) -> tuple[int, Change] | None:
    """Runs the detector on each night from `start`, and returns the first alarm with its night."""
    for night in range(start, len(times)):
        # A false alarm from well before `start` must not count as finding the change.
        if found := [change for change in alarms(times[: night + 1]) if change.last >= start - 5]:
            return night, found[-1]
    return None


Trial = Callable[[np.random.Generator], dict[str, bool]]


def small_step(rng: np.random.Generator) -> dict[str, bool]:
    night = int(rng.integers(30, 91))
    times = with_step(Noise().draw(rng), night, 1.03)
    alarm, final = first_alarm(times, night), alarms(times)
    step = final[0] if len(final) == 1 and final[0].kind == "step" else None
    later = range(alarm[0] + 2, min(alarm[0] + 12, NIGHTS)) if alarm else []
    return {
        "found within five nights": alarm is not None and alarm[0] < night + 5,
        "placed within a night when found": alarm is not None and abs(alarm[1].first - night) <= 1,
        "still found on each of ten more nights": all(alarms(times[:stop]) for stop in later),
        "placed within a night at the end": step is not None and abs(step.first - night) <= 1,
        "inside its interval at the end": step is not None and step.earliest <= night <= step.last,
    }


def young_step(rng: np.random.Generator) -> dict[str, bool]:
    found = alarms(with_step(Noise().draw(rng, 8), 5, 1.3))
    return {"found and placed by the third night": [c.first for c in found] == [5]}


def drift(rng: np.random.Generator) -> dict[str, bool]:
    night = int(rng.integers(20, 51))
    found = alarms(with_drift(Noise().draw(rng), night, 50, 1.05))
    size = np.prod([change.after / change.before for change in found])
    return {
        "found at the end": bool(found),
        "as one drift": [change.kind for change in found] == ["drift"],
        "sized from 4 to 6%": bool(1.04 <= size <= 1.06),
    }


def old_steps(rng: np.random.Generator) -> dict[str, bool]:
    steps = {50: 1.03, 300: 1.05, 308: 1 / 1.05, 600: 0.9}
    times = Noise().draw(rng, 1000)
    for night, ratio in steps.items():
        times = with_step(times, night, ratio)
    found = find_changes(times)
    kept = all(any(abs(change.first - night) <= 5 for change in found) for night in steps)
    return {"all found at the end": kept, "and nothing else": kept and len(found) == len(steps)}


def unchanged(noise: Noise) -> Trial:
    return lambda rng: {"ever an alarm": first_alarm(noise.draw(rng)) is not None}


def long_unchanged(noise: Noise) -> Trial:
    return lambda rng: {"any change at the end": bool(find_changes(noise.draw(rng, 1000)))}


TRIALS: dict[str, Trial] = {
    "3% step": small_step,
    "30% step after five nights": young_step,
    "5% drift over 50 nights": drift,
    "four steps in 1000 nights": old_steps,
    "unchanged": unchanged(Noise()),
    "unchanged, 2% noise": unchanged(Noise(deviation=0.02)),
    "unchanged, correlated": unchanged(Noise(correlation=0.5)),
    "unchanged, 1000 nights": long_unchanged(Noise()),
    "unchanged, correlated, 1000 nights": long_unchanged(Noise(correlation=0.5)),
}


def shares(name: str, series: int, seed: int = _SEED) -> dict[str, float]:
    rng = np.random.default_rng([seed, *name.encode()])
    results = [TRIALS[name](rng) for _ in range(series)]
    return {figure: sum(result[figure] for result in results) / series for figure in results[0]}


def _long_series(count: int, nights: int) -> Iterator[Floats]:
    rng = np.random.default_rng(_SEED)
    for index in range(count):
        times = Noise().draw(rng, nights)
        for night in rng.integers(10, nights - 10, 0 if index % 5 else 3):
            ratio = float(rng.choice([0.9, 0.95, 1.03, 1.1, 1.3]))
            times = with_step(times, int(night), ratio)
        yield times


def speed(count: int, nights: int) -> float:
    batch = list(_long_series(count, nights))
    started = time.process_time()
    for times in batch:
        find_changes(times)
    return time.process_time() - started


if __name__ == "__main__":
    if not all(word.isdecimal() and int(word) for word in sys.argv[1:]) or len(sys.argv) > 2:
        sys.exit("usage: python -m benchmarks.detection [SERIES], a number of series for each row")
    for name in TRIALS:
        for figure, share in shares(name, int(sys.argv[1]) if sys.argv[1:] else 2000).items():
            print(f"{name:<36}{figure:<40}{share:8.2%}", flush=True)
    for nights in (1000, 4000):
        print(
            f"400 series of {nights} nights, a fifth with three steps: {speed(400, nights):.2f} s"
        )
