"""Which files are sent to a node that does not have them, and what the copy looks like."""

import os
from pathlib import Path

import pytest

from kernelgate.batch import copies
from kernelgate.batch.copies import TooLargeError, below, collect
from kernelgate.batch.inputs import digest_of, missed_elsewhere
from kernelgate.batch.job import Job
from kernelgate.batch.manifest import Entry
from kernelgate.errors import MachineError
from kernelgate.record import Status, VerdictError
from kernelgate.session.options import Options


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    return home


def write(*names, text=""):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def collected(home, problem="p.py", candidate="a.py"):
    write("work/all.jsonl", "work/out.jsonl", "work/p.py", "work/a.py")
    entry = Entry("a", home / "work" / problem, home / "work" / candidate, None)
    return collect(Path("work/all.jsonl"), [entry], Path("work/out.jsonl")), entry


def test_the_named_folders_are_sent_without_hidden_files_environments_or_results(home):
    sent = ["work/include/a.h", "specs/data.txt", "refs/ref.py", "refs/its.py", "rivals/r.py"]
    write(*sent, "work/.env", "work/.git/config", "work/env/pyvenv.cfg", "work/__pycache__/a.pyc")
    write("private.txt", "other/b.py")
    write("specs/s.yaml", text="reference: ../refs/ref.py\nrivals: {a: '../rivals/r.py:Model'}")
    files, _ = collected(home, "../specs/s.yaml")
    expected = {*sent, "specs/s.yaml", "work/all.jsonl", "work/p.py", "work/a.py"}
    assert {str(path.relative_to(home)) for path in files.files} == expected


def test_a_copy_keeps_links_modes_times_and_the_key(home, tmp_path):
    write("real/model.py", "real/build.sh", "private/key", text="text")
    Path("real/build.sh").chmod(0o755)
    Path("link").symlink_to("real")
    Path("real/outside").symlink_to("../private")
    Path("real/loop").symlink_to("loop")
    files, entry = collected(home, candidate="../link/model.py")
    files.write_below(root := str(tmp_path / "node"))
    script = below(root, home / "link/build.sh")
    assert os.access(script, os.X_OK)
    assert script.stat().st_mtime_ns == Path("real/build.sh").stat().st_mtime_ns
    assert not below(root, home / "real/outside/key").exists()
    moved = Entry("a", below(root, entry.problem), below(root, entry.candidate), None)
    assert Job(moved, Options(), root).key() == Job(entry, Options()).key()
    assert digest_of(f"{root}{home}/real/*", root) == digest_of(f"{home}/real/*")


def test_a_node_uses_its_own_files_only_if_all_are_the_same(home):
    write("work/neighbour.py")
    files, _ = collected(home)
    assert files.are_here()
    write("work/neighbour.py", text="older")
    assert not files.are_here()
    Path("work/neighbour.py").unlink()
    assert not files.are_here()


def test_a_bad_spec_is_sent_as_it_is(home):
    write("work/s.yaml", text="reference: [")
    assert home / "work/s.yaml" in collected(home, "s.yaml")[0].files


@pytest.mark.parametrize(("limit", "cause"), [("_MAX_BYTES", "MiB"), ("_MAX_FILES", "3 files")])
def test_too_much_is_not_sent(home, monkeypatch, limit, cause):
    monkeypatch.setattr(copies, limit, 3)
    write("work/large", text="four")
    with pytest.raises(TooLargeError, match=cause):
        collected(home)


def test_a_node_that_cannot_write_the_copy_is_at_fault(home):
    write("a_file")
    with pytest.raises(MachineError, match="cannot be copied"):
        collected(home)[0].write_below(str(home / "a_file"))


def test_only_a_file_that_is_here_and_that_the_failure_names_was_missed(home):
    files = {name: digest_of(name) for name in (f"{home}/helper.*", f"{home}/settings.ini")}
    failed = VerdictError.of(Status.CRASHED, "import_error", "No module named 'helper'").verdict
    write("settings.ini")
    assert missed_elsewhere(failed, files) is None
    write("helper.py")
    assert missed_elsewhere(failed, files) == f"{home}/helper.*"
