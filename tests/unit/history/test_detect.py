"""Steps and drifts in nightly times."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.detection import Noise, first_alarm, with_drift, with_step
from kernelgate.history.detect import Change, find_changes
from kernelgate.history.shapes import Floats

any_noise = pytest.mark.parametrize("deviation", [0, 0.001, 0.01])


def steady(nights: int, deviation: float = 0.01, seed: int = 0) -> Floats:
    return Noise(deviation, bad_share=0).draw(np.random.default_rng(seed), nights)


def outline(times: Floats) -> list[tuple[str, int]]:
    return [(change.kind, change.first) for change in find_changes(times)]


def ratio(change: Change) -> float:
    return change.after / change.before


@any_noise
def test_a_steady_series_of_any_length_has_no_change(deviation: float) -> None:
    times = steady(1000, deviation)
    for nights in (*range(12), 100, 1000):
        assert find_changes(times[:nights]) == []


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_time_that_cannot_be_one_is_refused(value: float) -> None:
    with pytest.raises(ValueError, match="above zero"):
        find_changes(np.array([1.0, value, 1.0]))


def test_whole_numbers_give_a_change_in_their_own_units() -> None:
    times = np.repeat([10, 20], 5)
    (change,) = find_changes(times)
    assert (change.kind, change.earliest, change.first, change.last) == ("step", 5, 5, 5)
    assert (change.before, change.after) == pytest.approx((10, 20))


@any_noise
@pytest.mark.parametrize("factor", [0.1, 1.3, 10])
@pytest.mark.parametrize("nights", [[0], [4], [-1], [0, 1], [3, 4], [-3, -2], [-2, -1], [-3, -1]])
def test_one_or_two_odd_nights_are_no_step(
    deviation: float, factor: float, nights: list[int]
) -> None:
    for length in (8, 50):
        times = steady(length, deviation)
        times[nights] *= factor
        assert find_changes(times) == []


@any_noise
@pytest.mark.parametrize("factor", [0.5, 1.3, 2])
@pytest.mark.parametrize("night", [5, 200])
def test_a_large_step_is_placed_exactly_on_its_third_night(
    deviation: float, factor: float, night: int
) -> None:
    (change,) = find_changes(with_step(steady(night + 3, deviation), night, factor))
    assert change.kind == "step"
    assert change.earliest == change.first == change.last == night
    assert ratio(change) == pytest.approx(factor, rel=0.03)


def test_a_night_between_the_levels_widens_the_interval() -> None:
    times = with_step(steady(60), 30, 1.06)
    times[30] = 103
    (change,) = find_changes(times)
    assert (change.earliest, change.last) == (30, 31)


@any_noise
def test_steps_stay_reported_as_the_series_grows(deviation: float) -> None:
    steps = {40: 1.05, 200: 1.2, 208: 1 / 1.2, 500: 0.5, 504: 1.3}
    times = steady(1000, deviation)
    for night, factor in steps.items():
        times = with_step(times, night, factor)
    for nights in (45, 100, 204, 215, 300, 510, 750, 1000):
        assert outline(times[:nights]) == [("step", night) for night in steps if night < nights]
    assert all(one.after == two.before for one, two in pairwise(find_changes(times)))


def test_a_step_outlives_a_later_rise_in_noise() -> None:
    times = np.concatenate([steady(200, 0.001), steady(800, 0.03)])
    assert outline(with_step(times, 50, 1.02)) == [("step", 50)]


@pytest.mark.parametrize("deviation", [0, 0.001])
def test_a_small_step_waits_until_others_add_to_it(deviation: float) -> None:
    times = with_step(steady(300, deviation), 100, 1.01)
    assert find_changes(times) == []
    (change,) = find_changes(with_step(times, 200, 1.01))
    assert (change.kind, change.earliest, change.first, change.last) == ("drift", 100, 100, 200)
    assert ratio(change) == pytest.approx(1.02, abs=0.001)


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
def test_the_flicker_of_a_coarse_clock_is_no_change_and_hides_none(share: float) -> None:
    times = 10 + 0.25 * (np.random.default_rng(0).random(300) < share)
    assert first_alarm(times, 50) is None
    assert outline(with_step(times, 150, 1.1)) == [("step", 150)]


def test_repeated_steps_between_exact_values_are_all_found() -> None:
    times = np.repeat([1.0, 1.05] * 4, 10)
    assert outline(times) == [("step", night) for night in range(10, 80, 10)]


@any_noise
@pytest.mark.parametrize(("nights", "factor"), [(50, 1.05), (50, 0.9), (800, 1.05)])
def test_a_drift_is_one_change(deviation: float, nights: int, factor: float) -> None:
    (change,) = find_changes(with_drift(steady(nights + 200, deviation), 100, nights, factor))
    assert (change.kind, change.earliest) == ("drift", change.first)
    assert (change.first, change.last) == pytest.approx((100, 99 + nights), abs=nights / 5)
    assert ratio(change) == pytest.approx(factor, abs=0.005)


@any_noise
def test_a_step_in_the_middle_of_a_drift_is_told_apart(deviation: float) -> None:
    found = outline(with_step(with_drift(steady(200, deviation), 50, 100, 1.1), 100, 1.2))
    assert [kind for kind, _ in found] == ["drift", "step", "drift"]
    assert found[1] == ("step", 100)


@pytest.mark.parametrize("seed", range(20))
def test_changes_in_an_arbitrary_series_are_in_order_and_join_up(seed: int) -> None:
    rng = np.random.default_rng(seed)
    times = np.exp(np.cumsum(0.01 * rng.standard_t(2, 120)))
    found = find_changes(times)
    assert all(0 < c.earliest <= c.first <= c.last < len(times) for c in found)
    assert all(a.first < b.first and a.after == b.before for a, b in pairwise(found))
