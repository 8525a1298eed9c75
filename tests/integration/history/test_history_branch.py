"""`history pull` and `history push`, against a bare repository."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import nightly_runs
import pytest
from repository import Git
from typer.testing import CliRunner

from kernelgate.cli import app
from kernelgate.git import Repository
from kernelgate.history import branch
from kernelgate.history.series import read_history

BRANCH = "kernelgate-history"


class Writer(Git):
    def __init__(self, root, remote):
        super().__init__(root)
        self("remote", "add", "origin", remote)
        self.folder = root / ".kernelgate/history"
        self.folder.parent.mkdir()

    def night(self, number):
        return nightly_runs.add(self.folder, nightly_runs.record(number, {"small": 100.0}))

    def history(self, *words, code=0):
        os.chdir(self.root)
        done = CliRunner().invoke(app, ["history", *map(str, words)], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A bare repository. As on a CI runner, git has no user name configured."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KERNELGATE_HISTORY", raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    (tmp_path / "config").write_text("[user]\nuseConfigOnly = true\n[core]\nautocrlf = true\n")
    monkeypatch.setattr(branch, "_PAUSES_S", (0.01,) * 7)
    bare = Git(tmp_path / "origin")
    bare("config", "core.bare", "true")
    return bare


@pytest.fixture
def one(tmp_path, remote):
    return Writer(tmp_path / "one", remote.root / ".git")


@pytest.fixture
def other(tmp_path, remote):
    return Writer(tmp_path / "other", remote.root / ".git")


def names(remote):
    return remote("ls-tree", "--name-only", BRANCH).split()


def test_the_first_push_makes_the_branch_and_a_pull_gives_the_same_bytes(remote, one, other):
    assert "0 new runs from kernelgate-history of origin" in other.history("pull")
    runs = [one.night(0), one.night(1)]
    assert "2 new runs to" in one.history("push")
    assert "0 new runs to" in one.history("push")
    assert remote("rev-list", "--count", BRANCH) == "1"
    own = other.night(2)
    assert "2 new runs from" in other.history("pull")
    assert [(other.folder / run.name).read_bytes() for run in runs] == [
        r.read_bytes() for r in runs
    ]
    assert own.exists()


def test_the_working_tree_the_index_and_the_branches_are_left_alone(one, other):
    other.night(0)
    other.history("push")
    one.commit({"a": "1", "b": "1", ".gitignore": ".kernelgate/"})
    one.write({"a": "staged", ".git/hooks/pre-push": "#!/bin/sh\ntouch hooked\n"})
    (one.root / ".git/hooks/pre-push").chmod(0o755)
    one("add", "a")
    one.write({"b": "edited"})

    def state():
        shown = one("--no-optional-locks", "status", "--porcelain", "--branch")
        return shown, one("show-ref", "--heads", "--tags"), (one.root / ".git/index").read_bytes()

    before = state()
    one.night(1)
    one.history("push")
    one.history("pull")
    assert state() == before
    assert len(read_history(one.folder).runs) == 2


@pytest.mark.parametrize("earlier", [0, 1], ids=["a new branch", "an old branch"])
def test_a_push_that_another_writer_overtook_is_made_again(
    remote, one, other, monkeypatch, earlier
):
    runs = [other.night(number) for number in range(earlier)]
    if runs:
        other.history("push")
    runs += [one.night(5), other.night(6)]
    pushes, real = [], Repository.run

    def overtaken(repository, *words, **more):
        if words[0] == "push":
            pushes.append(repository.root.name)
            if len(pushes) == 1:
                rival = branch.Branch(Repository(other.root), "origin", BRANCH)
                rival.push(branch.runs_in(other.folder)[0])
        return real(repository, *words, **more)

    monkeypatch.setattr(Repository, "run", overtaken)
    one.history("push")
    assert pushes == ["one", "other", "one"]
    assert names(remote) == sorted(run.name for run in runs)
    assert remote("rev-list", "--count", BRANCH) == str(len(runs))


def test_two_writers_at_once_lose_nothing(remote, one, other):
    def write(writer, numbers):
        theirs = branch.Branch(Repository(writer.root), "origin", BRANCH)
        return sum(theirs.push({run.name: run}) for run in map(writer.night, numbers))

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(write, (one, other), (range(4), range(4, 8)))] == [4, 4]
    assert len(names(remote)) == 8


def test_a_remote_that_always_refuses_exits_3_with_its_reason(remote, one):
    remote.write({".git/hooks/pre-receive": "#!/bin/sh\necho protected; exit 1\n"})
    (remote.root / ".git/hooks/pre-receive").chmod(0o755)
    one.night(0)
    assert "refused 8 pushes. git says: remote: protected" in one.history("push", code=3)


@pytest.mark.parametrize("command", ["pull", "push"])
def test_a_remote_that_cannot_be_reached_is_no_empty_history(tmp_path, one, command):
    one.night(0)
    one.history(command, "--remote", tmp_path / "absent", "--json=out.json", code=3)
    assert json.loads((one.root / "out.json").read_text())["status"] == "not_run"


def test_a_damaged_file_is_not_pushed_and_a_sound_copy_mends_it(remote, one, other):
    kept, cut = one.night(0), one.night(1)
    whole = cut.read_bytes()
    cut.write_bytes(whole[:-50])
    assert f"[damaged_file] {cut.relative_to(one.root)}" in one.history("push")
    assert names(remote) == [kept.name]

    other("pull", "--quiet", "origin", BRANCH)
    other.commit({cut.name: "cut short", "README.md": "The runs"})
    other("push", "--quiet", "origin", f"HEAD:{BRANCH}")
    cut.write_bytes(whole)
    assert "1 new run to" in one.history("push")
    cut.write_bytes(b"")
    assert "1 new run from" in one.history("pull")
    assert (cut.read_bytes(), names(remote)) == (whole, [kept.name, cut.name, "README.md"])


@pytest.mark.parametrize("field", [b'"time_us":', b'"median_us":'], ids=["line 1", "line 2"])
def test_a_changed_digit_never_replaces_a_sound_copy_on_either_side(remote, one, other, field):
    one.night(0)
    run = one.night(1)
    sound = run.read_bytes()
    damaged = sound.replace(field + b"100", field + b"900")
    one.history("push")
    run.write_bytes(damaged)
    assert "0 new runs to" in one.history("push")
    assert "1 new run from" in one.history("pull")
    assert run.read_bytes() == sound

    other("pull", "--quiet", "origin", BRANCH)
    other.commit({run.name: damaged.decode()})
    other("push", "--quiet", "origin", f"HEAD:{BRANCH}")
    one.history("pull")
    assert run.read_bytes() == sound
    assert f"[damaged_file] on {BRANCH} of origin, {run.name}" in other.history("pull")
    other.history("check", code=3)
    assert "1 new run to" in one.history("push")
    assert "1 new run from" in other.history("pull")
    other.history("check")


def test_a_branch_of_sources_is_not_taken_for_the_history(remote, one):
    tip = one.commit({"data.jsonl": "{}"})
    one("push", "--quiet", "origin", "main")
    one.night(0)
    assert "it is not a history" in one.history("push", "--branch=main", code=2)
    assert remote("rev-parse", "main") == tip


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--branch=a:b", "cannot be a branch's name"),
        ("--remote=--mirror", "--remote takes"),
        ("--history=absent", "absent: it holds no run"),
    ],
)
def test_bad_usage_is_named(one, option, cause):
    assert cause in one.history("push", option, code=2)
