"""The records of a suite's parts merge into one, which is green only if all parts are there."""

from pathlib import Path

import pytest
from history_commands import folder_fixture, history  # noqa: F401
from nightly_runs import add, write
from paths import DATA
from split_nights import command, errors, merge, part, read, statuses, whole

from kernelgate.github.results import ResultFile
from kernelgate.history.series import read_history
from kernelgate.record import Record

pytestmark = pytest.mark.usefixtures("folder")
NO_GPU = {"status": "not_run", "findings": [{"code": "needs_gpu", "message": "no GPU"}]}


def test_all_parts_in_any_order_give_one_green_record():
    code, merged = merge(part(2), part(1))
    assert (code, merged["findings"]) == (0, [])
    assert statuses(merged) == dict.fromkeys("abc", "passed")
    assert [(one["seed"], one["specs"]) for one in merged["parts"]] == [(1, ["a", "b"]), (2, ["c"])]
    assert ResultFile.read(Path("merged.json")).is_green
    assert merge(part(1), part(2)) == merge(merged) == (0, merged)


def test_one_whole_record_is_unchanged():
    stored = (DATA / "h100_record.json").read_bytes()
    code, merged = merge(stored)
    assert (code, Record.model_validate(merged)) == (0, Record.model_validate_json(stored))


@pytest.mark.parametrize(
    ("others", "code", "words"),
    [
        ([], "missing_part", "part 2 of 2 is missing, with c"),
        ([b'{"results": ['], "missing_part", "part1.json:1: not JSON"),
        ([b"[]"], "missing_part", "part1.json: it is neither a record"),
        ([NO_GPU], "missing_part", "part1.json: its command gave no result: no GPU"),
        ([part(2) | {"shard": part(2)["shard"] | {"number": 3}}], "missing_part", "no part 3 of 2"),
        ([part(2) | {"results": []}], "missing_part", "part 2 of 2 ended before it ran c"),
        ([part(2), b""], "missing_part", "part2.json: the file is empty"),
        ([part(2), part(2)], "duplicate_part", "given 2 times: part1.json, part2.json"),
        ([part(2, night=-1)], "mismatched_part", "the commit is"),
        ([part(2, suite="pr")], "mismatched_part", "the suite is"),
        ([part(2, device="cpu")], "mismatched_part", "the device is"),
        ([part(2, tests="1")], "mismatched_part", "the selected tests is"),
        ([part(2), whole(0, {"a": 1})], "mismatched_part", "the number of parts is 1"),
        (
            [part(2, split=(("a", "c"), ("b",)))],
            "mismatched_part",
            "no part: c. In several parts: b",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts_that_are_not_one_whole_run_are_never_green(others, code, words):
    exit_code, merged = merge(part(1), *others)
    assert (exit_code, merged["status"]) == (3, "not_run")
    assert any(found == code and words in message for found, message in errors(merged))
    assert [*statuses(merged).items()][:2] == [("a", "passed"), ("b", "passed")]
    assert history("add", "merged.json").exit_code == 0


def test_a_part_that_was_interrupted_in_its_last_spec_is_not_green():
    fault = {"code": "machine_fault", "message": "the run was interrupted"}
    code, merged = merge(part(1), part(2) | {"findings": [fault]})
    assert (code, errors(merged)) == (3, [tuple(fault.values())])


def test_a_failure_decides_the_exit_code_and_a_second_pass_does_not_hide_it():
    code, merged = merge(part(1, minute=9), part(1, failure={"status": "incorrect"}))
    assert (code, statuses(merged)) == (1, {"a": "incorrect", "b": "passed", "c": "not_run"})


def test_an_empty_part_is_needed_but_checks_nothing():
    split = (("a",), ())
    assert merge(part(1, split=split), part(2, split=split))[0] == 0
    assert merge(part(1, split=split))[0] == 3
    skipped = part(1, split=split)
    skipped["results"][0] |= NO_GPU
    assert merge(skipped, part(2, split=split))[0] == 3


def test_without_any_record_the_result_says_why():
    code, merged = merge(NO_GPU, b"")
    assert (code, merged["status"], len(errors(merged))) == (3, "not_run", 2)


def test_each_time_enters_the_series_of_the_gpu_that_measured_it(folder):
    add(folder, merge(part(1, gpu="H100"), part(2, gpu="H200"))[1])
    found = {one.name: one.fingerprint.device for one in read_history(folder).series}
    assert found == {"a-small": "H100", "b-small": "H100", "c-small": "H200"}


def test_the_times_of_another_commit_enter_no_series(folder):
    _, merged = merge(part(1, night=1), part(2, night=0))
    assert merged["results"][2]["benchmarks"]
    add(folder, merged)
    assert [one.name for one in read_history(folder).series] == ["a-small", "b-small"]


def test_a_lone_part_is_not_green_to_any_reader():
    path = write(Path("part.json"), part(1))
    assert not ResultFile.read(path).is_green
    assert history("add", path).exit_code == 0
    for words in (("compare", path, path), ("report", "--out=site")):
        done = command(*words)
        assert (done.exit_code, "only part 1 of 2" in done.output) == (2, True)


def test_bad_usage_loses_no_part():
    path = write(Path("part.json"), part(1))
    assert command("merge", path, f"--json={path}").exit_code == 2
    assert read(path) == part(1)
    code, said = merge(part(1), {"runs": 1, "series": 1, "changes": []})
    assert (code, "Merge each kind on its own" in errors(said)[0][1]) == (2, True)
