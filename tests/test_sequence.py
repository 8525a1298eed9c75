"""The verdict on made-up rounds, in which each process has a luck of its own."""

import random
from collections import Counter

import pytest

from kernelgate.compare.interval import Round
from kernelgate.compare.sequence import decide


def card(source, ratios, luck=0.004, noise=0.01):
    """`ratios` gives a benchmark's true ratio each time that it is measured."""

    def turns(time_us):
        time_us *= source.gauss(1, luck)
        return [[time_us * source.gauss(1, noise) for _ in range(2)] for _ in range(6)]

    def measure(names, number):
        return {name: Round.of(turns(100), turns(100 * ratios(name))) for name in names}

    return measure


def verdicts(ratio, comparisons, count=1, **noise):
    measure, names = card(random.Random(0), lambda name: ratio, **noise), [*map(str, range(count))]
    found = (one for _ in range(comparisons) for one in decide(names, measure, 0.02, count))
    return Counter(one.verdict for one in found)


def test_three_percent_are_caught_in_either_direction():
    assert verdicts(1.03, 40) == {"slower": 40}
    assert verdicts(1 / 1.03, 40) == {"faster": 40}


def test_many_unchanged_benchmarks_are_the_same():
    assert verdicts(1, 4, count=50) == {"same": 200}


def test_processes_that_differ_by_more_than_their_samples_raise_no_alarm():
    assert verdicts(1, 4, count=20, luck=0.08, noise=0.001).keys() == {"cannot_tell"}


def test_it_measures_longer_before_it_cannot_tell():
    (found,) = decide(["a"], card(random.Random(0), lambda name: 1, luck=0.2), 0.02, 1)
    assert (found.verdict, found.rounds) == ("cannot_tell", 16)


def test_a_slowdown_that_does_not_repeat_is_none():
    ratios = iter([1.5] * 4 + [1] * 16)
    (found,) = decide(["a"], card(random.Random(0), lambda name: next(ratios)), 0.02, 1)
    assert (found.verdict, found.note.endswith("did not repeat")) == ("same", True)


@pytest.mark.parametrize("count", [1, 30])
def test_the_intervals_hold_together(count):
    measure, names = card(random.Random(1), lambda name: 1.01), [*map(str, range(count))]
    runs = [decide(names, measure, 0.02, count) for _ in range(max(20, 100 // count))]
    missed = sum(any(not one.low <= 1.01 <= one.high for one in found) for found in runs)
    assert missed <= 0.05 * len(runs)


def test_a_benchmark_that_fails_when_it_is_measured_again_has_no_verdict():
    sound, calls = card(random.Random(0), lambda name: 2), iter(range(99))
    assert decide(["a"], lambda *given: sound(*given) if next(calls) < 5 else {}, 0.02, 1) == []
