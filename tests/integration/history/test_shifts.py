"""What a change means when the driver, PyTorch, the sizes or the baseline move too."""

import random

import nightly_runs
import pytest

from kernelgate.compare.accepted import Accepted
from kernelgate.history.series import read_history
from kernelgate.history.shifts import find_shifts
from kernelgate.history.verdict import judge, remarks


@pytest.fixture
def history(tmp_path, monkeypatch):
    """Builds a history from a function that gives each night's time and other record fields."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda _: None)

    def make(count, night_of):
        noise = random.Random(count)
        for night in range(count):
            time_us, more = night_of(night)
            gpu, torch = more.pop("gpu", "H100"), more.pop("torch", "2.11")
            spec, case = more.pop("name", "op-a").split("-")
            eager_us = more.pop("eager", 200)
            eager_us = eager_us and eager_us * noise.gauss(1, 0.004)
            run = nightly_runs.record(
                night, {case: time_us * noise.gauss(1, 0.004)}, eager_us, **more
            )
            run["results"][0]["spec"] = spec
            run["environment"]["gpu"]["name"], run["environment"]["torch"] = gpu, torch
            nightly_runs.add(tmp_path / "history", run)
        return read_history(tmp_path / "history")

    return make


def shifts(history):
    return find_shifts(history, Accepted(None))


def states(history):
    return [shift.state for shift in shifts(history)]


def step(night, before=100, after=200, at=12):
    return before if night < at else after


@pytest.mark.parametrize("part", ["driver", "torch"])
@pytest.mark.parametrize("changed_at", [1, 10, 11, 12, 13, 14, 23])
def test_a_slowdown_near_new_software_is_open_and_names_its_own_commits(history, part, changed_at):
    (shift,) = shifts(history(24, lambda n: (step(n), {part: step(n, "1", "2", changed_at)})))
    assert (shift.state, shift.bad.commit.subject) == ("open", "Night 12")
    assert shift.own_ratio == pytest.approx(2, rel=0.02)


def test_a_slowdown_is_found_though_pytorch_is_new_every_night(history):
    assert states(history(24, lambda n: (step(n, after=106), {"torch": f"dev{n}"}))) == ["open"]


@pytest.mark.parametrize(
    ("time_us", "eager_us", "expected"),
    [(200, 400, ["machine"]), (130, 900, ["machine"]), (100, 100, []), (200, None, ["open"])],
    ids=["both slower", "a better ratio", "a faster baseline", "no baseline"],
)
def test_a_new_driver_fails_only_if_time_and_ratio_are_worse(history, time_us, eager_us, expected):
    new = {"driver": "2", "eager": eager_us}
    assert states(history(24, lambda n: step(n, (100, {}), (time_us, dict(new))))) == expected


def test_another_gpu_model_is_never_compared(history):
    assert states(history(24, lambda n: (step(n), {"gpu": step(n, "H100", "A100")}))) == []


@pytest.mark.parametrize("third", ["1", "3"], ids=["a rollback", "a later driver"])
def test_a_drivers_slowdown_is_fixed_by_the_driver_that_undoes_it(history, third):
    eras = [(100, "1"), (200, "2"), (100, third)]
    made = history(24, lambda n: (eras[n // 8][0], {"driver": eras[n // 8][1]}))
    assert states(made) == ["fixed", "faster"]


def test_two_runners_with_different_levels_raise_no_alarm_and_hide_no_step(history):
    def night(n):
        level = (100, 130)[n % 2]
        slower = 1.06 if n >= 40 and n % 2 else 1
        return level * slower, {"driver": str(n % 2), "eager": 2 * level}

    (shift,) = shifts(history(60, night))
    assert (shift.state, shift.series.fingerprint.driver) == ("open", "1")


@pytest.mark.parametrize(("fixed_at", "expected"), [(99, {"open"}), (30, {"fixed", "faster"})])
def test_a_slowdown_while_a_driver_is_rolled_out_is_open_until_fixed(history, fixed_at, expected):
    def night(n):
        is_new = n >= 22 or (n >= 8 and n % 2)
        return step(n, at=14) if n < fixed_at else 100, {"driver": "2" if is_new else "1"}

    assert set(states(history(40, night))) == expected


@pytest.mark.parametrize(
    ("time_us", "eager_us", "batch", "expected"),
    [
        (200, 400, 16, []),
        (200, 200, 16, []),
        (400, 800, 16, []),
        (50, 100, 4, []),
        (400, 400, 16, ["open"]),
        (200, 200, 9, ["open"]),
    ],
)
def test_new_sizes_excuse_what_the_work_or_the_baseline_grew_by(
    history, time_us, eager_us, batch, expected
):
    new = {"batch": batch, "eager": eager_us}
    assert states(history(24, lambda n: step(n, (100, {}), (time_us, dict(new))))) == expected


@pytest.mark.parametrize(("batch", "expected"), [(1001, ["open"]), (2000, [])])
def test_without_a_baseline_new_sizes_excuse_at_most_their_cube(history, batch, expected):
    made = history(24, lambda n: (step(n, after=700), {"batch": step(n, 1000, batch), "eager": 0}))
    assert states(made) == expected


@pytest.mark.parametrize(("name", "expected"), [("op-b", 1), ("new-a", 1), ("new-b", 0)])
def test_a_slowdown_is_found_across_a_rename(history, name, expected):
    made = history(24, lambda n: (step(n), {"name": step(n, "op-a", name)}))
    assert states(made) == ["open"] * expected


@pytest.mark.parametrize(("fixed_at", "expected"), [(12, ["open"]), (18, ["fixed", "faster"])])
def test_a_gain_after_a_rename_fixes_a_regression_but_the_rename_does_not(
    history, fixed_at, expected
):
    def night(n):
        return 200 if 6 <= n < fixed_at else 100, {"name": step(n, "op-a", "op-b")}

    assert states(history(24, night)) == expected


@pytest.mark.parametrize("moved_at", [6, 10, 14, 18])
def test_a_baseline_that_moved_on_another_night_excuses_nothing(history, moved_at):
    made = history(30, lambda n: (step(n), {"eager": step(n, 200, 400, moved_at)}))
    assert states(made) == ["open"]


def test_a_baseline_that_recovers_alone_excuses_nothing(history):
    made = history(36, lambda n: (step(n), {"eager": 400 if 12 <= n < 28 else 200}))
    assert states(made) == ["open"]


def test_smaller_sizes_fix_no_regression(history):
    made = history(24, lambda n: ((100, 200, 100)[n // 8], {"batch": step(n, 8, 4, at=16)}))
    assert states(made) == ["open"]


def test_only_the_baselines_share_is_excused_and_a_line_accepts_the_rest(history, tmp_path):
    made = history(24, lambda n: (step(n), {"eager": step(n, 200, 330)}))
    (finding,) = judge(made, shifts(made)).findings
    assert "`eager` moved by +65" in finding.message
    assert "`op-a time +24%: the reason`" in finding.message
    (tmp_path / "accepted-regressions.txt").write_text("op-a time +24%: it is safer")
    assert states(made) == ["accepted"]


@pytest.mark.parametrize(
    ("last_us", "expected"), [(121, ["open", "machine"]), (100, ["fixed", "faster"])]
)
def test_a_machine_that_recovers_fixes_only_its_own_share(history, last_us, expected):
    eras = [(100, 200), (200, 330), (last_us, 200)]
    assert states(history(24, lambda n: (eras[n // 8][0], {"eager": eras[n // 8][1]}))) == expected


@pytest.mark.parametrize(("later_us", "expected"), [(200, "machine"), (280, "open")])
def test_without_a_baseline_one_commit_excuses_only_what_it_showed(history, later_us, expected):
    def night(n):
        commit = {"id": nightly_runs.commit_id(n > 12)}
        return step(n, step(n), later_us, at=13), {"eager": None, "commit": commit}

    assert states(history(24, night)) == [expected]


@pytest.mark.parametrize("slow", ["10", "100", "11000", "1001010000"])
@pytest.mark.parametrize(("count", "state"), [(40, "open"), (56, "open"), (75, "fixed")])
def test_a_kernel_that_is_slow_on_some_nights_is_open_until_that_stops(history, slow, count, state):
    made = history(count, lambda n: (100 + 100 * (10 <= n < 50) * int(slow[n % len(slow)]), {}))
    first = shifts(made)[0]
    assert first.state == state
    assert first.ratio == pytest.approx(1 + slow.count("1") / len(slow), rel=0.1)


@pytest.mark.parametrize(
    "night",
    [
        lambda n: step(n, (100, {}), (100 + n % 2 * 100, {"eager": 200 + n % 2 * 200})),
        lambda n: (100 + n % 2 * 100, {}),
        lambda n: (100 + (n % 7 == 6) * 100, {}),
    ],
    ids=["with the baseline", "from the start", "once a week"],
)
def test_other_slow_nights_are_no_regression(history, night):
    assert "open" not in states(history(40, night))


def test_a_step_is_found_among_slow_nights(history):
    made = history(60, lambda n: (step(n, after=110, at=35) * (1 + (n >= 10) * (n % 2)), {}))
    assert [shift.ratio for shift in shifts(made)] == pytest.approx([1.5, 1.1], rel=0.02)


def test_a_faster_machine_fixes_no_regression(history):
    eras = [(100, 200), (120, 200), (90, 150)]
    made = history(24, lambda n: (eras[n // 8][0], {"eager": eras[n // 8][1]}))
    assert states(made) == ["open", "machine"]


@pytest.mark.parametrize(("at", "count"), [(1, 4), (1, 20), (2, 5), (2, 20), (3, 6), (3, 20)])
def test_a_large_slowdown_in_a_benchmarks_first_runs_is_open(history, at, count):
    (shift,) = shifts(history(count, lambda n: (step(n, at=at), {})))
    assert (shift.state, shift.bad.commit.subject) == ("open", f"Night {at}")


def test_one_fast_first_run_of_the_same_commit_is_no_slowdown(history):
    assert states(history(5, lambda n: (step(n, at=1), {"commit": {"id": "a" * 40}}))) == []


@pytest.mark.parametrize(
    ("after", "more", "now_us", "expected"),
    [
        (200, {}, 198, "open"),
        (200, {}, 101, "not_reproduced"),
        (110, {"driver": "2"}, 110, "open"),
        (110, {}, 110, "not_reproduced"),
        (200, {"driver": "2", "eager": None}, 198, "not_reproduced"),
    ],
)
def test_equally_fast_commits_clear_no_slowdown_that_both_have_now(
    history, after, more, now_us, expected
):
    (shift,) = shifts(history(24, lambda n: step(n, (100, {}), (after, dict(more)))))
    shift.apply_retiming(now_us)
    assert shift.state == expected


def test_a_slow_first_night_under_a_new_driver_is_a_warning(history):
    made = history(13, lambda n: (step(n), {"driver": step(n, "1", "2")}))
    assert [finding.code for finding in remarks(made)] == ["new_series", "slow_night"]
