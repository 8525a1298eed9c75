"""A matrix in the terminal and in a job summary."""

import pytest
from sweep_runs import grid, record

from kernelgate.record import Record
from kernelgate.report import profile, suite, terminal
from kernelgate.report.sweep import sweeps_of

THOUSAND = grid(n=[1000 * k for k in range(1, 51)], dim=range(10), dtype=["fp16", "bf16"])


def cells(lines):
    return [line.split() for line in lines]


def sweep(points, **more):
    (found,) = sweeps_of(record(points, **more).results[0])
    return found


def test_the_swept_values_are_columns_in_order_of_size():
    statuses = {2000: "incorrect", 4000: "not_run"}
    points = grid(n=[8000, 1000, 2000, 4000], dtype=["fp16"])
    lines = terminal.speed_table(record(points, lambda at: statuses.get(at["n"], "passed")))
    assert lines[0] == "op sweep: 4 cases"
    assert cells(lines[1:6]) == cells(
        [
            "dtype n kernel µs eager µs vs eager kernel GB/s",
            "fp16 1000 3.0 6.0 2.00x 1000",
            "fp16 2000 incorrect - - -",
            "fp16 4000 not run - - -",
            "fp16 8000 10.0 20.0 2.00x 2400",
        ]
    )
    assert "not timed: 1 incorrect, 1 not run" in lines


def test_a_large_sweep_is_sampled_but_its_slowest_case_is_named():
    run = record(THOUSAND).model_dump()
    run["results"][0]["benchmarks"][333]["timings"][0]["median_us"] = 380
    run = Record.model_validate(run)
    lines = terminal.speed_table(run)
    assert lines[0] == "op sweep: 24 of 1,000 cases; -v lists every case"
    assert len(lines) < 30
    assert lines[-2].startswith("vs eager: from 0.10x (n=17000, dim=6, dtype=bf16) to 2.00x")
    assert len(terminal.speed_table(run, every_case=True)) > 1000
    assert len(suite.summary(run).splitlines()) < 45


@pytest.mark.parametrize(
    ("points", "axis", "tied", "curves"),
    [
        (grid(dim=[1, 2], n=[1, 2, 3], dtype="abcd"), "n", [], 8),
        (grid(n=[1, 64], dim=[1, 2]), "n", [], 2),
        ([{"m": k, "n": 2 * k, "dtype": d} for k in (1, 2, 3) for d in "ab"], "n", ["m"], 2),
        (grid(n=[5], causal="ft", dtype="abc"), "dtype", [], 2),
    ],
    ids=["most values", "largest on a tie", "joined keys", "no size changes"],
)
def test_the_axis_is_the_size_with_the_most_values(points, axis, tied, curves):
    found = sweep(points)
    assert (found.axis, found.tied, len(found.curves)) == (axis, tied, curves)


@pytest.mark.parametrize(
    ("work", "unit", "rate"),
    [
        ({}, "GB/s", 1000),
        ({"work_bytes": 6e6, "work_operations": 6e6}, "GB/s", 2000),
        ({"work_bytes": 6e6, "work_operations": 6e8}, "TFLOP/s", 200),
    ],
)
def test_the_rate_is_in_operations_only_if_there_are_many_for_each_byte(work, unit, rate):
    found = sweep(grid(n=[1000]), **work)
    assert (found.unit, found.rate(found.points[0], "candidate")) == (unit, pytest.approx(rate))


def test_a_finding_of_hundreds_of_cases_is_shown_for_three_and_counted():
    run = record(THOUSAND, lambda at: "incorrect" if at["dtype"] == "bf16" else "passed")
    said = "\n".join(terminal.check_lines(run))
    count = "500 of the 1,000 cases of sweep have this finding, and the first 3 are shown"
    assert f"{count}. In those cases dtype is bf16\n" in said
    assert (said.count("out[0] is off"), said.count("incorrect")) == (3, 3)
    assert suite.summary(run).count("out[0] is off") == 3
    assert "\n".join(terminal.check_lines(run, every_case=True)).count("out[0] is off") == 500


def test_a_rare_finding_is_not_lost_among_the_repeats():
    run = record(THOUSAND, lambda at: "incorrect").model_dump()
    (result,) = run["results"]
    for findings in (result["cases"][-1]["findings"], result["findings"], run["findings"]):
        findings[-1].update(code="not_finite", message="it is NaN")
    said = "\n".join(terminal.check_lines(Record.model_validate(run)))
    assert "it is NaN" in said
    assert said.count("incorrect") == 4


def test_lines_about_many_cases_do_not_name_them_all():
    timings = [{"contender": "candidate", "median_us": 2}, {"contender": "eager", "reason": "no"}]
    slow = [{"baseline": "eager", "ratio": 0.5, "low": 0.4, "high": 0.6}]
    more = {"timings": timings, "speedups": slow, "disturbed": True}
    run = record(THOUSAND, lambda at: "not_run" if at["dim"] % 2 else "passed", **more)
    lines = [terminal.last_line(run), *terminal.speed_notes(run)]
    assert [" and 492 more" in line for line in lines] == [True] * 3
    (slower,) = profile.slower_lines(run)
    assert slower.endswith("2.00x slower than its reference; 500 cases of its matrix are slower")
    assert len(terminal.check_lines(run)) < 10


def test_keys_and_values_stay_text_in_markdown():
    said = suite.summary(record(grid(**{"<b>|": ["*a*|", "[b](c)"], "k": ["<i>"]})))
    assert "| `k` | `<b>\\|` | `kernel µs` |" in said
    assert "| `<i>` | `*a*\\|` | 3.0 |" in said
