"""`compare` on records and pytest-benchmark files, and the lines that accept a regression."""

import random
from copy import deepcopy

import pytest
from markdown_it import MarkdownIt
from nightly_runs import record, write
from paths import DATA
from saved_files import (
    EVAL,
    codes,
    compare_fixture,  # noqa: F401
    foreign,
    verdicts,
    with_stats,
)
from typer.testing import CliRunner

from kernelgate.cli import app
from kernelgate.compare.saved import read_json

ACCEPTED = "accepted-regressions.txt"


def test_each_benchmark_of_two_records_gets_its_verdict(compare):
    base = record(0, {"slow": 100, "fast": 100, "same": 100, "near": 100, "gone": 1})
    head = record(1, {"slow": 106, "fast": 90, "same": 100.5, "near": 102.2, "fresh": 1})
    code, said = compare(base, head)
    assert (code, codes(said)[:4]) == (
        1,
        ["slower", "removed_benchmark", "cannot_tell", "new_benchmark"],
    )
    assert [*verdicts(said).values()] == [
        "slower",
        "faster",
        "same",
        "cannot_tell",
        "new",
        "removed",
    ]


def with_result(document, **changes):
    document["results"][0].update(changes)
    return document | {"status": changes.get("status", "passed")}


def test_a_record_that_repairs_a_failed_one_passes_with_a_warning(compare):
    code, said = compare(with_result(record(0, {}), status="incorrect"), record(1, {"a": 1}))
    assert (code, "broken_base" in codes(said)) == (0, True)


def test_a_case_that_was_only_checked_is_missed_too(compare):
    base = with_result(record(0, {"a": 1}), cases=[{"name": "a"}, {"name": "edge"}])
    code, said = compare(base, with_result(record(1, {"a": 1}), cases=[{"name": "a"}]))
    assert (code, "`op-edge removed: the reason`" in said["findings"][0]["message"]) == (1, True)


def test_a_head_whose_run_ended_with_an_error_does_not_pass(compare):
    ended = {"status": "not_run", "findings": [{"code": "bad_input", "message": "a bad spec"}]}
    assert compare(record(0, {"a": 1}), record(1, {"a": 1}) | ended)[0] == 3


def test_the_suggested_line_has_room_for_the_whole_interval(compare, tmp_path):
    said = compare(foreign({"a": 1}), foreign({"a": 1.5}))[1]
    line = said["findings"][0]["message"].split("`")[1]
    (tmp_path / ACCEPTED).write_text(line.replace("the reason", "it is worth it"))
    assert compare(foreign({"a": 1}), foreign({"a": said["benchmarks"][0]["high"]}))[0] == 0


def test_a_slowdown_that_the_baseline_shares_cannot_be_told(compare):
    code, said = compare(record(0, {"a": 100}), record(1, {"a": 120}, eager_us=238))
    assert (code, verdicts(said)) == (0, {"op-a": "cannot_tell"})


def test_runs_that_differ_by_more_than_their_samples_stay_green_and_a_real_slowdown_does_not(
    compare,
):
    source = random.Random(0)
    base, head = ({str(n): source.lognormvariate(0, 0.08) for n in range(60)} for _ in range(2))
    assert compare(foreign(base), foreign(head))[0] == 0
    said = compare(foreign(base), foreign(head | {"7": 2 * base["7"]}))[1]
    assert [name for name, verdict in verdicts(said).items() if verdict == "slower"] == ["7"]


def test_a_slowdown_of_most_benchmarks_does_not_pass_for_noise(compare):
    ratios = dict(zip("abcdefgh", [1, 1, 1, 1.5, 2, 2.5, 3, 4], strict=True))
    said = compare(foreign(dict.fromkeys(ratios, 1)), foreign(ratios))[1]
    assert [*verdicts(said).values()] == ["same"] * 3 + ["slower"] * 5


def test_a_run_that_was_as_fast_at_its_best_is_not_called_slower(compare):
    (head := foreign({"a": 1.6}))["benchmarks"][0]["stats"]["min"] = 0.97
    assert verdicts(compare(foreign({"a": 1}), head)[1]) == {"a": "cannot_tell"}


def test_a_record_and_the_benchmark_file_of_its_run_agree(compare):
    files = (DATA / "h100_record.json", DATA / "h100_benchmarks.json")
    code, said = compare(*(file.read_bytes() for file in files))
    on_gpu = {v for name, v in verdicts(said).items() if not name.startswith("rms_norm_cpu")}
    assert on_gpu == {"same"}
    # This benchmark file does not say that rms_norm_cpu ran on the CPU.
    assert (code, codes(said)) == (3, ["not_compared"])


def more_memory(result):
    memory = result["benchmarks"][0]["profiles"][0]["memory"]
    memory["peak_bytes"] += 1 << 20


def more_launches(result):
    result["benchmarks"][0]["profiles"][0]["launches"]["count"] += 1


def new_spills(result):
    result["builds"][0]["kernels"][0]["spill_bytes"] = 8


def larger_error(result):
    for trial in result["cases"][0]["trials"]:
        trial["outputs"][0]["error"]["mean_abs"] *= 5


def loosened_tolerance(result):
    for trial in result["cases"][0]["trials"]:
        trial["outputs"][0]["rtol"] *= 10


@pytest.mark.parametrize(
    "change", [more_memory, more_launches, new_spills, larger_error, loosened_tolerance]
)
def test_other_costs_are_regressions_that_the_suggested_line_accepts(compare, tmp_path, change):
    change((head := deepcopy(EVAL))["results"][0])
    code, said = compare(EVAL, head)
    assert (code, codes(said)[0]) == (1, change.__name__)
    assert compare(head, EVAL)[0] == 0
    line = said["findings"][0]["message"].split("`")[1]
    (tmp_path / ACCEPTED).write_text(line.replace("the reason", "it is worth it"))
    assert compare(EVAL, head)[0] == 0


def accept_as_suggested(said, folder):
    lines = (
        one["message"].split("`")[-2] for one in said["findings"] if one["severity"] == "error"
    )
    (folder / ACCEPTED).write_text("\n".join(lines).replace("the reason", "it is worth it"))


def test_an_estimate_well_past_the_threshold_is_no_pass_in_a_noisy_file(compare, tmp_path):
    base, head = foreign({"a": 1}), with_stats(foreign({"a": 4.8}), min=1, iqr=10)
    code, said = compare(base, head)
    assert (code, said["status"], codes(said)) == (3, "not_run", ["cannot_tell"])
    accept_as_suggested(said, tmp_path)
    assert compare(base, head)[0] == 0


def test_slow_calls_that_the_median_hides_fail_but_one_interrupted_call_does_not(compare):
    base = with_stats(foreign({"a": 1}), mean=1, stddev=0.01)
    spiky = with_stats(foreign({"a": 1}), mean=13, stddev=21)
    code, said = compare(base, spiky)
    assert (code, said["benchmarks"][0]["ratio"]) == (1, pytest.approx(13))
    assert compare(spiky, spiky)[0] == 0
    assert compare(base, with_stats(foreign({"a": 1}), mean=13, stddev=268))[0] == 0


def test_slow_calls_that_the_median_of_a_record_hides_fail(compare):
    timing = (head := deepcopy(EVAL))["results"][0]["benchmarks"][0]["timings"][0]
    timing.update(mean_us=timing["mean_us"] * 1.5, std_us=timing["mean_us"] * 0.87, count=200)
    assert codes(compare(EVAL, head)[1])[0] == "slower"


@pytest.mark.parametrize(
    ("head", "code", "finding"),
    [
        (record(1, {"kept": 100, "renamed": 700}), 1, "removed_benchmark"),
        (record(1, {"kept": 100, "a": 0}), 3, "not_compared"),
    ],
    ids=["renamed", "no time"],
)
def test_one_benchmark_that_passes_does_not_hide_one_that_is_gone(
    compare, tmp_path, head, code, finding
):
    base = record(0, {"kept": 100, "a": 100})
    found, said = compare(base, head)
    assert (found, codes(said)[0]) == (code, finding)
    accept_as_suggested(said, tmp_path)
    assert compare(base, head)[0] == 0


def test_a_head_that_failed_its_check_fails(compare):
    head = record(1, {}) | {"status": "incorrect", "findings": [{"code": "wrong", "message": ""}]}
    code, said = compare(record(0, {"a": 1}), head)
    assert (code, said["status"]) == (1, "incorrect")


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"", "head.json: the file is empty"),
        (b'{\n"results": [', "head.json:2: not JSON"),
        (b"[" * 100_000, "head.json: it is nested too deeply"),
        (b"\xff\x00\xfe", "head.json: not JSON"),
        ([1], "head.json: it is neither a kernelgate record"),
        (record(1, {"a": 1}) | {"version": 2}, "reads version 1, not 2"),
        ({"benchmarks": [{"name": "a", "stats": {}}]}, "benchmarks.0.stats.median: Field required"),
        (foreign({"a": float("nan")}), "benchmarks.0.stats.median"),
        (record(1, {"a": float("inf")}), "timings.0.median_us: the number is not finite"),
        (record(1, {"a": 1}, batch=10**400), "benchmarks.0.sizes.batch: the number is"),
        (record(1, {"a": 5e-324}), "head has no time for it"),
        (foreign({}), "no benchmark in common"),
        (record(1, {"b": 100}), "no benchmark in common"),
        (record(1, {"a": 0}), "head has no time for it"),
        (record(1, {"a": 100}, batch=9), "it was batch=8, 1024 B, and is batch=9"),
        (record(1, {"a": 100}, driver="600"), "head on NVIDIA H100 80GB HBM3, driver 600"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_files_with_nothing_to_compare_are_never_a_pass(compare, tmp_path, head, cause):
    code, said = compare(record(0, {"a": 100}), head)
    assert (code, said["status"]) == (2, "not_run")
    assert cause in said["findings"][0]["message"]
    assert "not run" in (tmp_path / "out.md").read_text()


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (b"t.py::a[1: x] time +25%: safer: it checks", 0),
        (b"# why\r\n\r\n  - t.py::*[1*   Time 20,5 %:  safer \r\n", 0),
        ("\ufeff`*\ttime\u00a0+25%: s\u00fbr`".encode("utf-16"), 0),
        (b"t.py::a[1: x] time +15%: not enough", 1),
        (b"t.py::a time +25%: another\n* memory: another figure", 1),
    ],
)
def test_a_line_accepts_its_benchmark_up_to_its_limit(compare, tmp_path, lines, code):
    (tmp_path / ACCEPTED).write_bytes(lines)
    assert compare(foreign({"t.py::a[1: x]": 1}), foreign({"t.py::a[1: x]": 1.2}))[0] == code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a time +5%:", "give the reason"),
        ("a time +5%: the reason", "give the reason"),
        ("a time: because", "say how much"),
        ("a is slower", "a line is `BENCHMARK time"),
        ("a " * 2000, "a line may have at most"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named(compare, tmp_path, line, cause):
    (tmp_path / ACCEPTED).write_text(f"# first\n{line}")
    code, said = compare(foreign({"a": 1}), foreign({"a": 1}))
    assert (code, f"{ACCEPTED}:2: {cause}" in said["findings"][0]["message"]) == (2, True)


@pytest.mark.parametrize("name", ["a|b", "`` <img src=x> `", "[a](b)\n# c", "@all *x*", "\ud800"])
def test_names_stay_text_in_the_summary(compare, tmp_path, name):
    assert compare(foreign({name: 1, "b": 1}), foreign({name: 2, "b": 1}))[0] == 1
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "out.md").read_text())
    assert not any(tag in page for tag in ("<img", "<a ", "<h1", "<em"))
    assert page.count("<td>slower</td>") == 1


def test_only_lone_surrogates_are_replaced_in_keys_and_values(tmp_path):
    path = write(tmp_path / "a.json", {"a\udcff": [{"b": "\ud800"}, "größe 😀", "\\ud800", 1.5]})
    assert read_json(path) == {"a?": [{"b": "?"}, "größe 😀", "\\ud800", 1.5]}


def test_a_missing_file_is_named(tmp_path):
    base = write(tmp_path / "base.json", foreign({"a": 1}))
    done = CliRunner().invoke(app, ["compare", str(base), "head.json"])
    assert (done.exit_code, "head.json: cannot be read" in done.output) == (2, True)
