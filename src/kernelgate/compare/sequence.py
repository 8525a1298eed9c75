"""Decides how many rounds to measure: until each verdict is clear, and again if one fails."""

import statistics
from collections.abc import Callable, Sequence

from kernelgate.compare.comparison import Compared
from kernelgate.compare.interval import LOOKS, Round, estimate, mean_estimate, pass_limit

# Takes benchmark names and the round's number, and times one round. It omits those that fail.
Measure = Callable[[Sequence[str], int], dict[str, Round]]

# A kernel may be slow in only some processes, so a pass takes more rounds than a slowdown does.
_ROUNDS_TO_PASS, _ROUNDS_IN_DOUBT = 8, 16
_MEAN_MARGIN = 1.5  # one interrupted call can move the mean, so the mean gets a wider margin


def decide(names: Sequence[str], measure: Measure, threshold: float, total: int) -> list[Compared]:
    """Measures the benchmarks and returns their results. Those that fail are measured twice.

    `total` is the number of benchmarks in the whole comparison. More of them widen each interval.
    """
    found = _measure_until_decided(names, measure, threshold, total, _ROUNDS_TO_PASS)
    failing = [name for name, one in found.items() if one.fails]
    again = _measure_until_decided(failing, measure, threshold, len(failing), _ROUNDS_IN_DOUBT)
    for name in failing:
        first = found.pop(name)
        if second := again.get(name):
            end = "" if second.fails else ", which did not repeat"
            note = f"a first measurement gave {(first.ratio or 1) - 1:+.1%}{end}"
            found[name] = second.model_copy(
                update={"note": "; ".join(filter(None, [second.note, note]))}
            )
    return [found[name] for name in names if name in found]


def _measure_until_decided(
    names: Sequence[str], measure: Measure, threshold: float, total: int, rounds_to_pass: int
) -> dict[str, Compared]:
    rounds: dict[str, list[Round]] = {name: [] for name in names}
    found, number = {}, 0
    while rounds:
        number += 1
        rounds = {name: [*rounds[name], new] for name, new in measure(list(rounds), number).items()}
        for name in list(rounds) if number in LOOKS else ():
            if compared := _try_verdict(name, rounds[name], threshold, total, rounds_to_pass):
                found[name] = compared.model_copy(update={"rounds": len(rounds.pop(name))})
    return found


def _try_verdict(
    name: str, rounds: Sequence[Round], threshold: float, total: int, rounds_to_pass: int
) -> Compared | None:
    """Returns the result, or None if more rounds are needed."""
    typical, mean = estimate(rounds, total), mean_estimate(rounds, total)
    base_us, limit = statistics.median(one.base_us for one in rounds), pass_limit(threshold)
    by_mean = Compared.timed(name, base_us, mean, threshold, pass_limit(threshold, _MEAN_MARGIN))
    compared = Compared.timed(name, base_us, typical, threshold, limit).or_mean(by_mean)
    if compared.verdict == "slower" or len(rounds) == LOOKS[-1]:
        return compared
    if max(typical.ratio, mean.ratio) > limit:
        return None
    in_doubt = compared.verdict == "cannot_tell" or mean.ratio > 1 + 2 * threshold
    return compared if len(rounds) >= (_ROUNDS_IN_DOUBT if in_doubt else rounds_to_pass) else None
