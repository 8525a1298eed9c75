"""Runs each `sh` block of the manual, and checks its other commands against `--help`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from batches import PROBLEM
from repository import Git
from workbench import SPEC, model, write_spec

from kernelgate import bundled
from kernelgate.cli import app

ROOT = bundled.ROOT
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Commands that take minutes, each with the file that runs it and a text that file must contain.
ELSEWHERE = {
    "pip install '.[nvcc]'": ("ci/setup", "'.[dev,nvcc,sanitizer]'"),
    "kernelgate init": (
        "tests/e2e/test_install.py",
        'installed("kernelgate", "init", cwd=tmp_path)',
    ),
    "nox": ("tests/e2e/test_install.py", "code, said = gate()"),
    **{
        line: (".ci/run", f"\n{line}{end}")
        for line, end in [
            ("ci/nox", "\n"),
            ("ci/nox -s tests", "\n"),
            ("ci/nox -s examples", " -- -k "),
            ("ci/nox -s lint types audit", " &"),
        ]
    },
}
REFUSED = {"kernelgate bisect": "no slowdown to bisect"}


def blocks(page, *kinds):
    found = re.findall(rf"^```(?:{'|'.join(kinds)})\n(.*?)^```", page.read_text(), re.S | re.M)
    return [re.sub(r"\s+#.*", "", line) for block in found for line in block.splitlines()]


def taking(seconds):
    """A candidate that sleeps, so that timing noise is small beside its run time."""
    return model(f"time.sleep({seconds})\nreturn x * self.weight")


def scripts():
    """The commands of each page, without those that an earlier page already has."""
    seen, found = set(ELSEWHERE), {}
    for page in PAGES:
        found[page.name] = [line for line in blocks(page, "sh") if line not in seen]
        seen.update(found[page.name])
    return {name: lines for name, lines in found.items() if lines}


@pytest.fixture
def repository(tmp_path):
    """A git repository with the files and commits that the manual's commands expect."""
    git = Git(tmp_path / "work")
    git("init", "--quiet", "--bare", tmp_path / "origin")
    git("remote", "add", "origin", tmp_path / "origin")
    spec = SPEC.replace("[eager]", "[]")
    for tag, seconds in (("v1.1", 0.01), ("v1.2", 0.02)):
        write_spec(git.root / "specs", spec, candidate=taking(seconds), name="softsign")
        git("tag", tag, git.commit())
    manifest = "\n".join(blocks(ROOT / "docs/batch.md", "json"))
    git.commit({"problem.py": PROBLEM, "candidate.py": model(), "manifest.jsonl": manifest})
    (git.root / "results/bench").mkdir(parents=True)
    for name in ("base.json", "head.json", "results/bench/record.json"):
        shutil.copy(ROOT / "tests/data/h100_record.json", git.root / name)
    return git.root


@pytest.mark.parametrize("page", scripts())
def test_the_commands_of_a_page_run(page, repository, python):
    """The README's commands run through the installed script."""
    programs = [] if page == "README.md" else [Path(python).parent]
    path = os.pathsep.join(map(str, [*programs, Path(sys.executable).parent, os.environ["PATH"]]))
    env = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    for line in scripts()[page]:
        done = subprocess.run(
            ["bash", "-c", line], cwd=repository, env=env, capture_output=True, text=True
        )
        said = f"{line}\n{done.stdout}{done.stderr}"
        assert done.returncode == (2 if line in REFUSED else 0), said
        assert REFUSED.get(line, "") in said


@pytest.mark.parametrize("line", ELSEWHERE)
def test_a_slow_command_is_run_elsewhere(line):
    file, words = ELSEWHERE[line]
    assert any(line in blocks(page, "sh") for page in PAGES)
    assert words in (ROOT / file).read_text()


def mentions(program):
    for page in PAGES:
        inline = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.S))
        for text in [*blocks(page, "sh", "shell"), *inline]:
            if found := re.search(rf"(?:^|^\S+=\S+ |^ci/){program} (.*)", text, re.S):
                yield page.name, found[1]


def test_every_command_and_option_that_is_named_exists():
    named = list(mentions("kernelgate"))
    assert len(named) > 50
    for page, text in named:
        words = re.sub(r"[][]", " ", text).partition(" -- ")[0].split()
        commands = [typer.main.get_command(app)]
        while words and hasattr(commands[0], "commands") and not words[0].startswith("-"):
            commands = [commands[0].commands.get(name) for name in words.pop(0).split("\\|")]
            assert all(commands), (page, text)
        known = {o for one in commands for p in one.params for o in (*p.opts, *p.secondary_opts)}
        assert {w.partition("=")[0] for w in words if w.startswith("--")} <= known, (page, text)


def test_every_command_has_its_row():
    rows = (ROOT / "docs/commands.md").read_text()
    names = typer.main.get_command(app).commands
    assert [name for name in names if f"| `kernelgate {name}" not in rows] == []


def test_every_session_that_is_named_exists():
    sessions = re.findall(r"@nox.session\n(?:@.*\n)*def (\w+)", (ROOT / "noxfile.py").read_text())
    named = [shlex.split(text)[1] for _, text in mentions("nox") if text.startswith("-s ")]
    assert named
    assert set(named) <= set(sessions)
