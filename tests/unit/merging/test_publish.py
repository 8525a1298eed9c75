"""`publish` makes one night of the parts, on the history's branch and in the site."""

import shutil
from pathlib import Path

import pytest
from history_commands import history
from nightly_runs import add, write
from repository import Git
from split_nights import command, errors, part, read, whole

from kernelgate.finds import Find
from kernelgate.github.results import ResultFile
from kernelgate.history.series import read_history

FOLDER = Path(".kernelgate/history")
FIND = Find(case="small", probes={}, seed=5, sizes={"dim": 11}).model_dump()


@pytest.fixture(autouse=True)
def git(tmp_path, monkeypatch):
    git = Git(tmp_path / "work")
    git("init", "--quiet", "--bare", tmp_path / "origin")
    git("remote", "add", "origin", tmp_path / "origin")
    monkeypatch.chdir(git.root)
    monkeypatch.delenv("KERNELGATE_HISTORY", raising=False)
    return git


def run_part(name, document):
    """Leaves what a runner with an empty history would."""
    shutil.rmtree("runner", ignore_errors=True)
    Path(name).mkdir(exist_ok=True)
    history("add", write(Path(name, "record.json"), document), "--history=runner")
    history("check", "--history=runner", f"--json={name}/history.json")


def publish(*words):
    """Publishes from a new machine. Returns the exit code, and which files are green."""
    for folder in (FOLDER, "out"):
        shutil.rmtree(folder, ignore_errors=True)
    code = command("publish", *words, "--out=out").exit_code
    files = (Path("out", f"{name}.json") for name in ("record", "history", "push"))
    return code, [path.stem for path in files if ResultFile.read(path).is_green]


GREEN = (0, ["record", "history", "push"])


def samples():
    return {one.name[0]: len(one.runs) for one in read_history(FOLDER).series}


def test_a_night_counts_once_however_often_it_is_published_or_a_part_is_run_again():
    run_part("1", part(1))
    assert publish("1", "2") == (0, ["push"])
    assert samples() == {"a": 1, "b": 1}
    assert "part 2 of 2 is missing" in Path("out/site/index.html").read_text()
    run_part("2", part(2, minute=10, failure={"status": "incorrect"}))
    assert publish("1", "2") == (0, ["history", "push"])
    run_part("2", part(2, minute=20))
    assert publish("1", "2", "2") == (0, ["push"])
    assert publish("1", "2") == publish("2", "1") == GREEN
    assert samples() == {"a": 1, "b": 1, "c": 1}
    assert [set(run.specs.values()) for run in read_history(FOLDER).runs] == [{"passed"}]
    assert "The last run" not in Path("out/site/index.html").read_text()


@pytest.mark.parametrize(("names", "nights"), [(("7", "7"), 1), (("7", "8"), 2), (("", ""), 2)])
def test_a_whole_run_that_is_run_again_replaces_the_night_of_its_name(names, nights):
    for minute, name in enumerate(names):
        run_part("1", whole(0, {"a": 100.0 + minute}, minute))
        assert publish("1", f"--night={name}") == GREEN
    (series,) = read_history(FOLDER).series
    assert (len(series.runs), series.times_us[-1]) == (nights, 101)


@pytest.mark.parametrize(
    "documents", [[whole(0, {"a": 1.0})], [part(1), part(2)]], ids=["whole", "parts"]
)
def test_a_night_replaces_what_the_same_machine_has_added_before(documents):
    for name, document in enumerate(documents):
        run_part(str(name), document)
        add(Path("own"), document)
    words = (*range(len(documents)), "--night=7", "--history=own", "--out=out")
    assert command("publish", *words).exit_code == 0
    assert len(read_history(Path("own")).runs) == 1
    assert read("out/push.json") == {"status": "passed", "findings": []}


def test_a_find_stays_open_when_its_part_passes_on_a_second_try():
    run_part("1", part(1))
    run_part("2", part(2, failure={"search": {"status": "incorrect", "find": FIND}}))
    assert publish("1", "2") == (0, ["push"])
    assert [code for code, _ in errors(read("out/history.json"))] == ["open_find"]
    run_part("2", part(2, minute=10))
    assert publish("1", "2") == (0, ["record", "push"])
    assert [code for code, _ in errors(read("out/history.json"))] == ["open_find"]


def test_a_part_without_its_check_is_red_but_is_recorded():
    run_part("1", part(1))
    run_part("2", part(2))
    Path("2/history.json").unlink()
    assert publish("1", "2") == (0, ["record", "push"])
    assert samples() == {"a": 1, "b": 1, "c": 1}


def test_the_site_is_written_though_the_push_fails(tmp_path):
    run_part("1", whole(0, {"a": 1.0}))
    assert publish("1", f"--remote={tmp_path}/absent") == (3, ["record", "history"])
    assert "cannot be fetched" in errors(read("out/push.json"))[0][1]
    assert Path("out/site/index.html").exists()


def test_a_night_that_left_nothing_is_red_and_keeps_the_site_of_the_history():
    assert (publish("parts/*"), Path("out/site").exists()) == ((3, []), False)
    run_part("1", whole(0, {"a": 1.0}))
    assert publish("1") == GREEN
    assert (publish("parts/*"), Path("out/site/index.html").exists()) == ((3, []), True)


def test_a_part_is_never_pushed(git):
    add(Path("own"), part(1, night=1))
    assert history("push", "--history=own").exit_code == 2
    night = add(Path("own"), whole(0, {"a": 1.0}))
    done = history("push", "--history=own")
    assert (done.exit_code, "only part 1 of 2" in done.output) == (0, True)
    assert git("--git-dir=../origin", "ls-tree", "--name-only", "kernelgate-history") == night.name


def test_the_output_cannot_replace_a_part():
    run_part("1", part(1))
    assert command("publish", "1", "--out=1").exit_code == 2
    assert read("1/record.json") == part(1)
