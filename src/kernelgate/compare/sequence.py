"""How long two versions are measured: until each verdict is clear, and a slowdown once more."""

import statistics
from collections.abc import Callable, Sequence

from kernelgate.compare.interval import LOOKS, Round, estimate
from kernelgate.compare.outcome import Compared

# Times these benchmarks in the round of this number, and leaves out those that fail.
Measure = Callable[[Sequence[str], int], dict[str, Round]]


def decide(names: Sequence[str], measure: Measure, threshold: float, among: int) -> list[Compared]:
    """`among` counts the benchmarks of the whole comparison."""
    found = _settle(names, measure, threshold, among)
    suspects = [name for name, one in found.items() if one.verdict == "slower"]
    again = _settle(suspects, measure, threshold, len(suspects))
    for name in suspects:
        first = found.pop(name)
        if second := again.get(name):
            end = "" if second.verdict == "slower" else ", which did not repeat"
            note = f"a first measurement gave {(first.ratio or 1) - 1:+.1%}{end}"
            found[name] = second.model_copy(update={"note": note})
    return [found[name] for name in names if name in found]


def _settle(
    names: Sequence[str], measure: Measure, threshold: float, among: int
) -> dict[str, Compared]:
    rounds: dict[str, list[Round]] = {name: [] for name in names}
    found, number = {}, 0
    while rounds:
        number += 1
        rounds = {name: [*rounds[name], new] for name, new in measure(list(rounds), number).items()}
        for name in list(rounds) if number in LOOKS else ():
            ratio = estimate(rounds[name], among)
            if (speed := ratio.speed(threshold)) != "cannot_tell" or number == LOOKS[-1]:
                base_us = statistics.median(one.base_us for one in rounds.pop(name))
                compared = Compared.timed(name, speed, base_us, ratio)
                found[name] = compared.model_copy(update={"rounds": number})
    return found
