"""Kernel checks. `nox` runs `bench` and `compare`. Pass options as in `nox -- --device cuda`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nox

# The sessions use the environment that nox runs in, which has kernelgate and PyTorch.
nox.options.default_venv_backend = "none"
nox.options.sessions = ["bench", "compare"]

KERNELGATE = (sys.executable, "-m", "kernelgate")
# Outside a pull request, `compare` takes the first of these that has the specs.
BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


@nox.session
def bench(session: nox.Session) -> None:
    """Build every spec's kernel, check it, and time it beside PyTorch."""
    shutil.rmtree("results/bench", ignore_errors=True)
    if not Path("specs").is_dir():  # without it, `run` would check the bundled kernels
        session.error("there is no folder specs/")
    files = ("--json=results/bench/record.json", "--", "--junitxml=results/bench/junit.xml")
    session.run(*KERNELGATE, "run", *session.posargs, *files, interrupt_timeout=30)


@nox.session
def nightly(session: nox.Session) -> None:
    """Run the nightly suite, search each spec for a failure, and add the run to the history."""
    session.run(*KERNELGATE, "nightly", *session.posargs, interrupt_timeout=30)


@nox.session
def compare(session: nox.Session) -> None:
    """Fail if the working tree is slower than its merge base with the default branch."""
    shutil.rmtree("results/compare", ignore_errors=True)
    if not (base := find_base(session)):
        session.skip("not run: there is nothing to compare with until specs/ is committed")
    file = Path("results/compare/comparison.json")
    words = ("compare", "--merge-base", base, f"--json={file}", *session.posargs)
    session.run(*KERNELGATE, *words, success_codes=[0, 2, 3], interrupt_timeout=30)
    result = json.loads(file.read_bytes()) if file.exists() else {"findings": []}
    if result.get("status") == "passed":
        return
    errors = {one["code"] for one in result["findings"] if one["severity"] == "error"}
    if errors == {"nothing_in_common"}:
        session.skip(f"not run: every benchmark is new since {base}")
    # With `--device cuda`, a missing GPU is an error.
    if not errors and any(one["code"] == "needs_gpu" for one in result["findings"]):
        session.skip("the change was not timed on a GPU, since this run has none")
    session.error("the change could not be timed")


def find_base(session: nox.Session) -> str | None:
    if target := os.environ.get("GITHUB_BASE_REF"):
        return f"origin/{target}"
    if not git("rev-parse", "--git-dir"):
        if any((folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents)):
            session.error("git cannot read this repository: see what `git status` says")
        return None
    # Without a remote, also try the first branch in the reflog: it may be the default branch.
    first = re.findall(r"moving from (\S+) to", git("reflog"))[-1:]
    names = (*BASES, *(f"refs/heads/{branch}" for branch in first if not git("remote")))
    found = {name: commit for name in names if (commit := git("merge-base", name, "HEAD"))}
    if not found and git("remote") and git("ls-tree", "HEAD", "specs"):
        # Do not fall back to HEAD: every committed change would then pass.
        session.error(
            "this clone has no merge base with the default branch. Fetch that branch with its "
            "whole history, and run `git remote set-head origin --auto`"
        )
    bases = (found | {"HEAD": "HEAD"}).items()
    return next((name for name, commit in bases if git("ls-tree", commit, "specs")), None)


def git(*words: str) -> str:
    """Return git's output, which is empty outside a repository."""
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", *words], capture_output=True, text=True, errors="replace")
    return done.stdout.strip()
