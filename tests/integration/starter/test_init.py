"""What `init` writes, and what it leaves alone. test_install.py runs the result."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml
from paths import DATA
from repository import Git
from starter_project import BROKEN, COMPARISON, FORMULA, edit, nox

from kernelgate.errors import InputError
from kernelgate.starter.folder import Folder
from kernelgate.starter.origin import installed_from
from kernelgate.starter.project import example, start

WORKFLOW = ".github/workflows/kernelgate.yml"
NIGHTLY = ".github/workflows/kernelgate-nightly.yml"
COMMIT = "0123456789" * 4


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def notes(started):
    return "\n".join(finding.message for finding in started.findings)


def steps(root):
    return yaml.safe_load((root / WORKFLOW).read_text())["jobs"]["gate"]["steps"]


@pytest.fixture
def installed_by(tmp_path_factory, monkeypatch):
    def pretend(text):
        info = tmp_path_factory.mktemp("site") / "kernelgate-1.dist-info"
        info.mkdir()
        (info / "direct_url.json").write_text(text)
        monkeypatch.syspath_prepend(info.parent)

    return pretend


def from_git(url):
    return json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}})


def test_the_command_names_its_files_and_the_next_steps(tmp_path, kernelgate):
    done = kernelgate("init", "new repo", "--json=said.json")
    said = json.loads((tmp_path / "said.json").read_text())
    assert (done.returncode, said["status"], said["kept"]) == (0, "passed", [])
    assert {tmp_path / "new repo" / name for name in said["written"]} == {
        *contents(tmp_path / "new repo")
    }
    assert "wrote noxfile.py\n" in done.stdout
    assert "1. cd 'new repo'\n2. Run `nox`" in done.stdout


def test_the_starters_specs_would_catch_a_wrong_kernel(tmp_path, in_process):
    start(tmp_path, example())
    done = in_process("audit", "--device=cpu")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("edited", [False, True])
def test_a_second_run_changes_nothing(tmp_path, edited):
    first = start(tmp_path, example())
    if edited:
        edit(tmp_path, BROKEN)
        edit(tmp_path, ("Kernel checks.", "Our checks."), "noxfile.py")
    before = contents(tmp_path)
    second = start(tmp_path, example())
    assert (second.written, second.kept) == ((), first.written)
    assert contents(tmp_path) == before
    assert (FORMULA in notes(second)) == edited


def test_beside_another_noxfile_the_workflow_calls_a_second_one(tmp_path):
    mine = {"noxfile.py": "import nox  # before kernelgate\n", ".gitignore": "results\r\n.venv\r\n"}
    for name, text in mine.items():
        (tmp_path / name).write_bytes(text.encode())
    started = start(tmp_path, example())
    assert {name: (tmp_path / name).read_bytes().decode() for name in started.kept} == mine
    assert "--noxfile noxfile_kernelgate.py -- --device cuda" in steps(tmp_path)[2]["run"]
    assert "* compare" in nox(tmp_path, "-f", "noxfile_kernelgate.py", "--list")[1]
    assert "Add these to it: __pycache__/ .benchmarks/\n" in notes(started) + "\n"
    assert start(tmp_path, example()).written == ()


def test_beside_another_dockerfile_the_workflows_build_a_second_one(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch  # for kernelgate's users\n")
    assert "so kernelgate's is kernelgate.Dockerfile" in notes(start(tmp_path, example()))
    for name in (WORKFLOW, NIGHTLY):
        named = re.findall(r"--file (\S+)", (tmp_path / name).read_text())
        assert set(named) == {"kernelgate.Dockerfile"}
    assert start(tmp_path, example()).written == ()


def test_a_repository_of_the_last_release_gets_what_it_lacks_and_no_second_example(tmp_path):
    old = {"noxfile.py": "noxfile.py", WORKFLOW: "kernelgate.yml"}
    files = {name: (DATA / "released_init" / stored).read_text() for name, stored in old.items()}
    Git(tmp_path).write(files | {"specs/mine.yaml": "", ".gitignore": ""})
    before = contents(tmp_path)
    started = start(tmp_path, example())
    assert started.written == ("Dockerfile", NIGHTLY)
    assert contents(tmp_path).items() > before.items()
    assert "posts no comment" in notes(started)
    assert "formula.h" not in " ".join(started.next_steps)


def test_a_deleted_workflow_comes_back_without_the_example_or_a_second_noxfile(tmp_path):
    edited = (DATA / "released_init/noxfile.py").read_text() + "# ours\n"
    Git(tmp_path).write({"noxfile.py": edited, "specs/mine.yaml": "", ".gitignore": ""})
    assert start(tmp_path, example()).written == ("Dockerfile", WORKFLOW, NIGHTLY)


def test_no_spec_is_written_around_a_file_of_the_users(tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/softsign.py").write_text("mine")
    started = start(tmp_path, example())
    assert started.written == ("noxfile.py", "Dockerfile", WORKFLOW, NIGHTLY, ".gitignore")
    assert "specs/softsign.py: not what `init` writes" in notes(started)


def test_nothing_is_written_through_a_link(tmp_path):
    root, elsewhere = tmp_path / "repo", tmp_path / "elsewhere"
    root.mkdir()
    (root / ".gitignore").symlink_to(elsewhere)
    (root / "noxfile.py").symlink_to(elsewhere)
    assert start(root, example()).kept == ("noxfile.py", ".gitignore")
    assert not elsewhere.exists()


def test_a_file_that_appears_after_it_was_looked_for_is_kept(tmp_path):
    class Overtaken(Folder):
        def differs(self, name, text):
            (self.root / name).write_text("theirs")
            return False

    (folder := Overtaken(tmp_path)).add_together({"file": "ours"})
    assert (folder.kept, (tmp_path / "file").read_text()) == (["file"], "theirs")


def test_init_in_a_subfolder_says_that_the_workflow_is_misplaced(tmp_path):
    Git(tmp_path)
    assert "only at the repository's top" in notes(start(tmp_path / "below", example()))
    assert "only at the repository's top" not in notes(start(tmp_path, example()))


def test_a_file_in_place_of_a_folder_is_named(tmp_path):
    (tmp_path / "specs").write_text("")
    with pytest.raises(InputError, match="specs: it is not a folder"):
        start(tmp_path, example())


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (from_git("https://me:secret@host.invalid/a/b.git?k=1"), "https://host.invalid/a/b.git"),
        (from_git("ssh://git@host.invalid:22/a/b"), None),
        (from_git("https://host.invalid/${{ a }}"), None),
        (from_git("file:///home/me/b"), None),
        (json.dumps({"url": "file:///home/me/b", "dir_info": {}}), None),
        ("[", None),
    ],
)
def test_the_source_is_a_pinned_url_without_credentials(installed_by, record, source):
    installed_by(record)
    assert installed_from() == (source and f"git+{source}@{COMMIT}")


def test_without_a_source_the_job_fails_before_pip_runs(tmp_path, installed_by):
    installed_by("{}")
    assert "fill in KERNELGATE_SOURCE" in notes(start(tmp_path, example()))
    env = yaml.safe_load((tmp_path / WORKFLOW).read_text())["env"] | {"PATH": ""}
    command = [shutil.which("bash"), "-ec", steps(tmp_path)[1]["run"]]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode
    assert "KERNELGATE_SOURCE: fill it in" in done.stderr


@pytest.mark.parametrize("linter", [["actionlint"], ["zizmor", "--offline"]], ids=lambda w: w[0])
def test_the_workflow_is_clean(tmp_path, installed_by, linter):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (program := shutil.which(linter[0], path=path)):
        pytest.skip(f"{linter[0]} is not installed")
    installed_by(from_git("https://host.invalid/a/b"))
    start(tmp_path, example())
    assert f'"git+https://host.invalid/a/b@{COMMIT}"' in (tmp_path / WORKFLOW).read_text()
    command = [program, *linter[1:], WORKFLOW, NIGHTLY]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:The session .* has already been registered")
def test_the_base_is_the_default_branch_once_that_has_the_specs(tmp_path, monkeypatch):
    start(tmp_path, example())
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_BASE_REF", raising=False)
    find_base = partial(runpy.run_path("noxfile.py")["find_base"], None)
    assert find_base() is None
    git = Git(tmp_path)
    assert find_base() is None
    git("commit", "--allow-empty", "--message=Begin")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert find_base() is None
    git("switch", "--quiet", "--create", "gate")
    git.commit()
    assert find_base() == "HEAD"
    git("branch", "--force", "main")
    assert find_base() == "main"
    git("update-ref", "refs/remotes/origin/trunk", "HEAD")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    assert find_base() == "origin/HEAD"
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    assert find_base() == "origin/release"


def test_new_benchmarks_are_skipped_but_a_missing_gpu_that_was_demanded_fails(tmp_path):
    Git(tmp_path).commit({"specs/README.md": "No spec yet"})
    start(tmp_path, example())
    code, said = nox(tmp_path, "-s", "compare")
    assert (code, "skipped: not run: every benchmark is new since main" in said) == (0, True), said
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    code, said = nox(tmp_path, "-s", "compare", "--", "--device", "cuda", env=hidden)
    assert (code, "the change could not be timed" in said) == (1, True), said


def test_a_clone_without_the_default_branch_is_not_compared_with_itself(tmp_path):
    git = Git(tmp_path / "origin")
    start(git.root, example())
    git.commit()
    git("switch", "--quiet", "--create", "topic")
    git.commit({"README.md": "Words"})
    git("switch", "--quiet", "main")
    git("clone", "--quiet", "--depth=1", "--branch=topic", git.root.as_uri(), tmp_path / "clone")
    code, said = nox(tmp_path / "clone", "-s", "compare")
    assert (code, "no merge base with the default branch" in said) == (1, True), said


def test_a_repository_that_git_cannot_read_or_that_lost_its_specs_fails(tmp_path):
    start(tmp_path, example())
    (tmp_path / ".git").write_text("damaged")
    shutil.rmtree(tmp_path / "specs")
    code, said = nox(tmp_path)
    assert (code, "no folder specs/" in said, "git cannot read" in said) == (1, True, True), said


@pytest.mark.parametrize(("error", "code"), [(None, 0), ("cannot_tell", 1), ("not_compared", 1)])
def test_a_missing_gpu_skips_the_comparison_only_if_nothing_else_is_wrong(tmp_path, error, code):
    start(tmp_path, example())
    Git(tmp_path).commit()
    findings = [{"code": "needs_gpu", "severity": "warning"}]
    findings += [{"code": error, "severity": "error"}] if error else []
    result = json.dumps({"status": "not_run", "findings": findings, "benchmarks": []})
    # `python -m kernelgate` finds this stand-in first.
    (tmp_path / "kernelgate.py").write_text(
        f"import os; os.makedirs({str(Path(COMPARISON).parent)!r})\n"
        f"open({COMPARISON!r}, 'w').write({result!r}); raise SystemExit(3)"
    )
    assert nox(tmp_path, "-s", "compare")[0] == code
