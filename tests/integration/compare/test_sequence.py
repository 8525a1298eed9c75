"""Verdicts on simulated timing rounds, in which each process has its own random bias."""

import random
from collections import Counter
from itertools import cycle

import pytest

from kernelgate.compare.interval import Round
from kernelgate.compare.sequence import decide


def simulated_gpu(source, ratios, luck=0.004, noise=0.01):
    """Simulates measurements. `ratios` gives a benchmark's true ratio each time it is measured."""

    def turns(time_us):
        time_us *= source.gauss(1, luck)
        return [[time_us * source.gauss(1, noise) for _ in range(2)] for _ in range(6)]

    def measure(names, number):
        return {name: Round.of(turns(100), turns(100 * ratios(name))) for name in names}

    return measure


def verdicts(ratio, comparisons, count=1, **noise):
    measure, names = (
        simulated_gpu(random.Random(0), lambda name: ratio, **noise),
        [*map(str, range(count))],
    )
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
    (found,) = decide(["a"], simulated_gpu(random.Random(0), lambda name: 1, luck=0.2), 0.02, 1)
    assert (found.verdict, found.rounds >= 16) == ("cannot_tell", True)


def test_a_slowdown_that_does_not_repeat_is_none():
    ratios = iter([1.5] * 4 + [1] * 32)
    (found,) = decide(["a"], simulated_gpu(random.Random(0), lambda name: next(ratios)), 0.02, 1)
    assert (found.verdict, found.note.endswith("did not repeat")) == ("same", True)


@pytest.mark.parametrize("count", [1, 30])
def test_the_intervals_hold_together(count):
    measure, names = simulated_gpu(random.Random(1), lambda name: 1.01), [*map(str, range(count))]
    runs = [decide(names, measure, 0.02, count) for _ in range(max(20, 100 // count))]
    missed = sum(any(not one.low <= 1.01 <= one.high for one in found) for found in runs)
    assert missed <= 0.05 * len(runs)


def test_a_benchmark_that_fails_when_it_is_measured_again_has_no_verdict():
    sound, calls = simulated_gpu(random.Random(0), lambda name: 2), iter(range(99))
    assert decide(["a"], lambda *given: sound(*given) if next(calls) < 5 else {}, 0.02, 1) == []


def uneven(source, base, head, luck=0.004):
    """`base` and `head` each start a process, which gives a factor for each call by its number."""

    def turns(start):
        factor, time_us = start(), 100 * source.lognormvariate(0, luck)
        return [[time_us * factor(8 * turn + call) for call in range(8)] for turn in range(6)]

    return lambda names, number: {name: Round.of(turns(base), turns(head)) for name in names}


def steady():
    return lambda call: 1


def failures(measure, comparisons):
    return sum(decide(["a"], measure, 0.02, 2)[0].fails for _ in range(comparisons))


@pytest.mark.parametrize(("factor", "of_40"), [(2, 34), (20, 38)])
def test_a_kernel_that_is_slow_in_two_processes_of_five_fails(factor, of_40):
    source = random.Random(0)

    def badly_tuned():
        chosen = factor if source.random() < 0.4 else 1
        return lambda call: chosen

    assert failures(uneven(source, steady, badly_tuned), 40) >= of_40


@pytest.mark.parametrize(("period", "factor"), [(4, 50), (4, 1.5), (40, 100)])
def test_slow_calls_that_a_median_hides_are_a_slowdown(period, factor):
    def spiky():
        return lambda call: 1 if call % period else factor

    (found,) = decide(["a"], uneven(random.Random(0), steady, spiky), 0.02, 1)
    assert (found.verdict, found.note.startswith("this is the mean")) == ("slower", True)
    assert found.ratio == pytest.approx(1 + (factor - 1) / period, rel=0.5)
    assert failures(uneven(random.Random(0), spiky, spiky), 5) == 0


def test_calls_that_the_machine_interrupts_at_random_raise_no_alarm():
    source = random.Random(0)

    def interrupted():
        return lambda call: 100 if source.random() < 0.01 else 1

    assert failures(uneven(source, interrupted, interrupted, luck=0.05), 40) == 0


def test_an_estimate_well_past_the_threshold_fails_however_wide_its_interval():
    ratios = cycle([30, 1 / 10])
    (found,) = decide(["a"], simulated_gpu(random.Random(0), lambda name: next(ratios)), 0.02, 1)
    assert (found.verdict, found.fails, found.rounds) == ("cannot_tell", True, 32)
