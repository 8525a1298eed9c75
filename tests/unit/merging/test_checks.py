"""Each part judges its own specs' history, and the checks merge into that of the whole night."""

import shutil

import pytest
from history_commands import check, folder_fixture  # noqa: F401
from nightly_runs import add
from split_nights import errors, merge, part, whole

from kernelgate.cli import history
from kernelgate.finds import Find
from kernelgate.history.series import read_history

FIND = Find(case="small", probes={}, seed=5, sizes={"dim": 11}).model_dump()


def check_of(folder, document, *words):
    """Checks a copy of the history with this run added, as a runner does."""
    shutil.rmtree(copy := folder.with_name("copy"), ignore_errors=True)
    shutil.copytree(folder, copy)
    add(copy, document)
    return check(folder, f"--history={copy}", *words)


def names(said):
    return sorted(message.split()[0] for _, message in errors(said))


@pytest.fixture
def regressed(folder):
    """`b`, `c` and the spec `gone` have become slower, and `c` has an open find."""
    for night in range(16):
        slow_us = 50.0 if night < 8 else 100.0
        document = whole(night, {"a": 100.0, "b": slow_us, "c": slow_us, "gone": slow_us})
        if night == 15:
            document["results"][2]["search"] = {"status": "incorrect", "find": FIND}
        add(folder, document)


def test_what_is_open_is_red_in_one_part_and_the_merge_equals_a_whole_check(folder, regressed):
    (code_1, one), (code_2, two) = (check_of(folder, part(k, 16), "--no-retime") for k in (1, 2))
    assert (code_1, names(one)) == (1, ["b-small", "gone-small"])
    assert (code_2, names(two)) == (1, ["c", "c-small"])
    code, merged = merge(one, two)
    _, expected = check_of(folder, merge(part(1, 16), part(2, 16))[1], "--no-retime")
    assert (code, sorted(errors(merged))) == (1, sorted(errors(expected)))
    for key in ("status", "runs", "series"):
        assert merged[key] == expected[key]
    assert sorted(map(str, merged["changes"])) == sorted(map(str, expected["changes"]))


def test_a_part_times_only_its_own_regressions_again(folder, regressed, monkeypatch):
    timed = []
    monkeypatch.setattr(history, "_retime", lambda shifts, _: timed.extend(shifts))
    check_of(folder, part(2, 16))
    assert [shift.series.name for shift in timed] == ["c-small"]


def test_only_the_checks_of_all_parts_of_one_commit_are_green(folder):
    add(folder, whole(0, dict.fromkeys("abc", 100.0)))
    (code, one), (_, two), (_, other) = (
        check_of(folder, part(*n)) for n in [(1, 1), (2, 1), (2, 2)]
    )
    assert (code, one["status"], errors(one)) == (0, "not_run", [])
    assert [merge(*files)[0] for files in ([one, two], [one], [one, other])] == [0, 3, 3]


def test_a_damaged_file_is_named_once_and_is_not_green(folder):
    add(folder, whole(0, {"a": 100.0})).write_text("{")
    code, merged = merge(*(check_of(folder, part(k, 1))[1] for k in (1, 2)))
    assert (code, [found for found, _ in errors(merged)]) == (3, ["damaged_file"])


@pytest.mark.parametrize("how", ["a part", "a missing part", "another GPU"])
def test_a_spec_that_is_elsewhere_was_not_renamed_to_a_new_one(folder, how):
    add(folder, whole(0, {"old": 100.0}))
    split = (("new",), ("old",))
    own, other = part(1, 1, split), part(2, 1, split, gpu="H200")
    nights = {"a part": own, "a missing part": merge(own)[1], "another GPU": merge(own, other)[1]}
    add(folder, nights[how])
    assert {one.last_name for one in read_history(folder).series if one.spec == "old"} == {
        "old-small"
    }
