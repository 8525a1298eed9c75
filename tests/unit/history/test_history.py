"""Storing runs in the history, and the `history` commands."""

import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from history_commands import (
    check,
    folder_fixture,  # noqa: F401
    history,
    states,
)
from nightly_runs import add, commit_id, record, write
from paths import DATA
from repository import Git

from kernelgate.compare.saved import read_saved
from kernelgate.history import store
from kernelgate.history.series import read_history


def nights(folder, levels, first=0, eager=None, **more):
    source = random.Random(first)
    for night, level in enumerate(levels, first):
        eager_us = 2 * (eager[night] if eager else 100) * source.gauss(1, 0.003)
        add(folder, record(night, {"a": level * source.gauss(1, 0.003)}, eager_us, **more))


def test_runs_that_are_added_twice_in_any_order_and_at_once_are_all_there_once(folder, tmp_path):
    files = [write(tmp_path / f"{n}.json", record(n, {"a": 100 + n})) for n in range(20)]
    shuffled = [read_saved(file) for file in random.Random(0).sample(files * 4, 80)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda saved: store.add(folder, saved, saved.commit), shuffled))
    written = {path: path.stat().st_ino for path in folder.iterdir()}
    assert history("add", *files).output.count("already there") == len(written) == 20
    assert {path: path.stat().st_ino for path in folder.iterdir()} == written
    assert list(read_history(folder).series[0].times_us) == list(range(100, 120))


def test_a_late_run_of_an_old_commit_takes_the_commits_place(folder):
    for night, made in [(0, 0), (2, 2), (3, 1)]:
        add(folder, record(night, {"a": 100 + made}, commit=record(made, {})["commit"]))
    assert list(read_history(folder).series[0].times_us) == [100, 101, 102]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:50],
        lambda data: data[:-50],
        lambda data: b"<<<<<<< HEAD\n" + data,
        lambda data: data.replace(b'"version":1', b'"version":2', 1),
        lambda data: data.replace(b'"time_us":100', b'"time_us":900', 1),
        lambda data: data.replace(b'"median_us":100', b'"median_us":900', 1),
        lambda data: data.replace(b"Night 3", b"Night 4", 1),
        lambda data: data[:-50] + bytes(50),
        lambda data: data + b"x",
    ],
)
def test_a_damaged_file_is_named_the_rest_is_read_and_adding_it_again_mends_it(folder, damage):
    nights(folder, [100] * 3)
    path = add(folder, document := record(3, {"a": 100}))
    path.write_bytes(damage(path.read_bytes()))
    code, said = check(folder)
    assert (code, said["runs"], said["findings"][0]["code"]) == (3, 3, "damaged_file")
    assert path.name in said["findings"][0]["message"]
    add(folder, document)
    code, said = check(folder)
    assert (code, said["runs"]) == (0, 4)


def test_no_changed_byte_alters_what_is_read_without_being_found(folder):
    path = add(folder, record(0, {"a": 100}))
    data, sound = path.read_bytes(), store.read_summary(path)
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        if store.is_intact(path, changed):  # the name of an optional key, which is then unknown
            assert at < data.index(b"\n")
            assert (
                store.verify(path, changed).model_copy(update={"checksum": sound.checksum}) == sound
            )


@pytest.mark.parametrize("field", [b"time_us", b"eager", b"median_us", b"seed"])
def test_a_changed_digit_is_found_in_a_file_without_a_checksum(field):
    path = min((DATA / "history").iterdir())
    data = path.read_bytes()
    at = data.index(b'"%s":' % field) + len(field) + len('"":')
    changed = data[:at] + (b"8" if data[at:].startswith(b"7") else b"7") + data[at + 1 :]
    assert (store.is_intact(path, data), store.is_intact(path, changed)) == (True, False)


def test_a_pytest_benchmark_run_without_a_checksum_is_sound(folder):
    path = add(folder, json.loads((DATA / "h100_benchmarks.json").read_text()))
    older, count = re.subn(rb',"checksum":"\w+"', b"", path.read_bytes())
    assert (count, store.is_intact(path, older)) == (1, True)


@pytest.mark.parametrize("key", [b'"version":', b'"checksum":', b'"time_us":'])
def test_a_key_that_this_version_does_not_know_is_no_damage(folder, key):
    path = add(folder, record(0, {"a": 100}))
    path.write_bytes(path.read_bytes().replace(key, b'"runner":"x",' + key, 1))
    assert check(folder)[0] == 0


def test_an_open_regression_and_an_unreadable_run_are_both_errors(folder):
    nights(folder, [100] * 10 + [200] * 10)
    min(folder.iterdir()).write_text("{")
    code, said = check(folder, "--no-retime")
    errors = [one["code"] for one in said["findings"] if one["severity"] == "error"]
    assert (code, errors) == (1, ["slower", "damaged_file"])


def test_a_file_that_git_gave_other_line_ends_is_whole(folder):
    path = add(folder, record(0, {"a": 100}))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (read_history(folder).damaged, store.read_record(path).seed) == ([], 0)


def test_a_benchmarks_folder_is_added_whole_but_for_what_cannot_be_read(folder, tmp_path):
    (machine := tmp_path / ".benchmarks/Linux-CPython-3.12-64bit").mkdir(parents=True)
    shutil.copy(DATA / "h100_benchmarks.json", machine / "0001_ours.json")
    old = {"datetime": "2019-01-01T10:00:00", "commit_info": {"id": "unversioned", "time": "1 May"}}
    write(machine / "0003.json", old | {"benchmarks": [{"name": "t", "stats": {"median": 1}}]})
    (machine / "0002.json").write_text("{")
    (tmp_path / "empty").mkdir()
    done = history("add", "empty", ".benchmarks")
    assert (done.exit_code, "0002.json:1: not JSON" in done.output) == (2, True)
    series = {one.name: one for one in read_history(folder).series}
    assert (series["t"].times_us[0], series["t"].runs[0].commit) == (1e6, None)
    assert list(series["mixture_reparam-large"].baselines_us) == ["eager", "compile"]


def test_a_run_counts_once_when_both_of_its_files_are_added(folder, tmp_path):
    theirs = json.loads((DATA / "h100_benchmarks.json").read_text())
    theirs["kernelgate"]["started"] = json.loads((DATA / "h100_record.json").read_text())["started"]
    history("add", write(tmp_path / "b.json", theirs), DATA / "h100_record.json")
    assert [run.is_record for run in read_history(folder).runs] == [True]


def test_an_empty_history_is_no_pass(folder):
    assert (check(folder)[0], history("show").exit_code) == (2, 2)


def test_a_step_fails_and_names_its_commits_until_it_is_fixed(folder):
    nights(folder, [100] * 20 + [105] * 30)
    code, said = check(folder)
    assert (code, states(said)) == (1, ["open"])
    assert f"{commit_id(19)[:10]}..{commit_id(20)[:10]}" in said["findings"][0]["message"]
    assert re.search(r"op-a .* step \+[45].\d%, open", history("show").output)
    assert "Night 20" in history("show", "op-a").output
    nights(folder, [100] * 5, first=50)
    code, said = check(folder)
    assert (code, states(said)) == (0, ["fixed", "faster"])


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([100, 130, 110], ["open", "faster"]),
        ([100, 130, 110, 100], ["fixed", "faster", "faster"]),
        ([100, 105, 126, 120], ["fixed", "open", "faster"]),
        ([100, 105, 126, 100], ["fixed", "fixed", "faster"]),
        ([100, 80, 90], ["faster", "open"]),
    ],
)
def test_a_gain_fixes_only_what_it_makes_up_for(folder, levels, expected):
    nights(folder, [level for level in levels for _ in range(12)])
    assert states(check(folder)[1]) == expected


def test_one_bad_night_is_no_step(folder):
    nights(folder, [100] * 20 + [300])
    code, said = check(folder)
    assert (code, said["changes"], said["findings"][0]["code"]) == (0, [], "slow_night")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("kind", ["step", "drift"])
def test_a_change_that_the_baseline_shares_is_the_machines(folder, kind, shared):
    levels = [100] * 20 + [100 + (8 if kind == "step" else night / 5) for night in range(40)]
    nights(folder, levels, eager=shared and levels)
    code, said = check(folder)
    assert [(change["kind"], change["state"]) for change in said["changes"]] == [
        (kind, "machine" if shared else "open")
    ]
    assert code == (not shared)


def test_a_baseline_that_moved_far_more_explains_nothing(folder):
    nights(folder, [100] * 10 + [130] * 10, eager=[100] * 10 + [300] * 10)
    assert states(check(folder)[1]) == ["open"]


def test_without_a_baseline_a_change_on_one_commit_is_the_machines(folder):
    for night in range(20):
        run = record(night, {"a": 100 + night // 10 * 50}, commit={"id": commit_id(0)})
        del run["results"][0]["benchmarks"][0]["timings"][1]
        add(folder, run)
    assert states(check(folder)[1]) == ["machine"]


def test_a_shallow_clone_cannot_say_that_a_line_is_new(folder, tmp_path, monkeypatch):
    git = Git(tmp_path / "origin")
    first = git.commit({"accepted-regressions.txt": "op-* time +12%: long ago"})
    for index, commit in enumerate([first, git.commit()]):
        nights(folder, [100 + 10 * index] * 10, first=10 * index, commit={"id": commit})
    git("clone", "--quiet", "--depth=1", git.root.as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    code, said = check(folder)
    assert (code, "fetch-depth: 0" in said["findings"][0]["message"]) == (2, True)


def test_a_new_driver_starts_a_new_series_and_says_so(folder):
    nights(folder, [100] * 10)
    nights(folder, [120] * 10, first=10, eager=[120] * 20, driver="600.1")
    code, said = check(folder)
    assert (code, said["series"], states(said)) == (0, 2, ["machine"])
    assert said["findings"][0]["code"] == "new_series"
    assert re.search(r"driver 600.1.*op-a \+20%", said["findings"][0]["message"])


def test_a_new_driver_does_not_fix_a_regression_but_a_later_gain_does(folder):
    nights(folder, [100] * 10 + [110] * 10)
    nights(folder, [99] * 10, first=20, driver="600.1")
    assert check(folder)[0] == 1
    nights(folder, [90] * 5, first=30, driver="600.1")
    assert check(folder)[0] == 0


def test_the_regression_of_a_benchmark_that_has_gone_is_open_until_it_is_accepted(folder):
    nights(folder, [100] * 10 + [110] * 10)
    add(folder, record(30, {"other": 1}))
    code, said = check(folder, "--no-retime")
    assert (code, states(said)) == (1, ["open"])
    assert "not been timed there since 2022-01-20" in said["findings"][0]["message"]
    (folder.parent / "accepted-regressions.txt").write_text("op-a time +12%: the case is gone")
    assert check(folder)[0] == 0


def test_a_line_accepts_one_regression_and_none_that_came_after_its_commit(folder, tmp_path):
    git = Git(tmp_path)
    first = git.commit()
    second = git.commit({"accepted-regressions.txt": "op-a time +12%: it is safer"})
    for index, (level, commit) in enumerate([(100, first), (110, second), (121, git.commit())]):
        nights(folder, [level] * 10, first=10 * index, commit={"id": commit})
    code, said = check(folder, "--no-retime")
    assert (code, states(said)) == (1, ["accepted", "open"])
