"""The rule that decides when timing has enough samples."""

import random

from kernelgate.timing.stopping import StoppingRule

RULE = StoppingRule()


def noisy(count, spread):
    source = random.Random(0)
    return [source.gauss(100, spread) for _ in range(count)]


def test_a_median_settles_with_enough_samples_despite_outliers():
    assert not RULE.settled([100.0] * 4)
    assert not RULE.settled(noisy(30, 5))
    assert RULE.settled([*noisy(3000, 5), 1e6, 1e6])


def test_it_waits_for_every_contender_until_the_time_is_up():
    steady, shaky = noisy(50, 0.1), noisy(50, 20)
    assert not RULE.done(1, 99, [steady])
    assert RULE.done(RULE.min_turns, 0, [steady])
    assert not RULE.done(RULE.min_turns, 0, [steady, shaky])
    assert RULE.done(RULE.min_turns, RULE.max_s, [steady, shaky])


def test_it_waits_longer_for_the_samples_that_are_asked_for():
    rule, few = StoppingRule(min_samples=64), noisy(50, 0.1)
    assert not rule.done(rule.min_turns, rule.max_s, [few])
    assert rule.done(rule.min_turns, 5 * rule.max_s, [few])
    assert rule.done(rule.min_turns, 0, [few * 2])


def test_a_slow_contender_takes_fewer_samples_a_turn():
    assert [RULE.turn_size(samples) for samples in ([], [0.0], [1000], [1e6])] == [2, 20, 10, 2]
