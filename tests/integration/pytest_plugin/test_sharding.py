"""`run --shard` runs real specs in parts that merge into one night."""

import pytest
from nightly_runs import add
from repository import Git
from split_nights import read, statuses, whole
from workbench import SPEC, write_spec

ONLY_NIGHTLY = SPEC.replace("dim: 24}", "dim: 24}, suites: [nightly]")


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELGATE_HISTORY", raising=False)
    for name, spec in {"a": SPEC, "b": SPEC, "c": SPEC, "d": ONLY_NIGHTLY}.items():
        write_spec(tmp_path / "specs", spec.replace("[eager]", "[]"), name=name)


@pytest.fixture
def run(in_process, tmp_path, brief_timing):
    def run_part(shard, *words):
        file = tmp_path / shard[0] / "record.json"
        done = in_process("run", "--device=cpu", f"--shard={shard}", f"--json={file}", *words)
        return done.returncode, read(file)

    return run_part


def test_the_parts_follow_the_history_and_are_published_without_pytorch(run, kernelgate, tmp_path):
    git = Git(tmp_path)
    git("init", "--quiet", "--bare", "origin")
    add(tmp_path / "history", whole(0, {"a": 1.0, "b": 9.0, "c": 2.0}))
    (code_1, one), (code_2, two) = (run(shard, "--history=history") for shard in ("1/2", "2/2"))
    assert (code_1, code_2, [*statuses(one)], [*statuses(two)]) == (0, 0, ["b"], ["a", "c"])
    assert (one["status"], one["findings"][-1]["code"]) == ("not_run", "partial_run")
    done = kernelgate("publish", 1, 2, "--out=out", PYTHONPROFILEIMPORTTIME=1)
    merged = read(tmp_path / "out/record.json")
    assert (done.returncode, merged["status"], [*statuses(merged)]) == (0, "passed", [*"abc"])
    assert all(result["duration_s"] > 0 for result in merged["results"])
    assert " numpy\n" in done.stderr
    assert " torch\n" not in done.stderr


def test_a_part_without_a_spec_passes_but_a_suite_without_one_does_not(run):
    code, empty = run("4/4")
    assert (code, empty["results"], empty["shard"]["split"]) == (0, [], [["a"], ["b"], ["c"], []])
    assert run("4/4", "--", "-k", "check")[1]["shard"]["tests"] != empty["shard"]["tests"]
    assert run("2/2", "--", "-k", "nothing")[0] == 2


def test_one_part_of_one_is_a_whole_run(run):
    code, record = run("1/1", "a", "--", "-m", "kernelgate_check")
    assert (code, record["status"], "shard" in record) == (0, "passed", False)


def test_a_bad_value_exits_2(run):
    code, said = run("3/2")
    assert (code, said["findings"][0]["message"]) == (2, "--shard 3/2: K must be from 1 to 2")
