"""The gate. `nox` runs both sessions, and passes on what follows `--`: `nox -- --device cuda`."""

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

KERNELGATE = (sys.executable, "-m", "kernelgate")
# Outside a pull request, `compare` takes the first of these that has the specs.
BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


@nox.session
def bench(session: nox.Session) -> None:
    """Build every spec's kernel, check it, and time it beside PyTorch."""
    shutil.rmtree("results/bench", ignore_errors=True)
    files = ("--json=results/bench/record.json", "--", "--junitxml=results/bench/junit.xml")
    session.run(*KERNELGATE, "run", *session.posargs, *files, interrupt_timeout=30)


@nox.session
def compare(session: nox.Session) -> None:
    """Fail if the working tree is slower than where it left the default branch."""
    shutil.rmtree("results/compare", ignore_errors=True)
    if not (base := find_base()):
        session.skip("not run: there is nothing to compare with until specs/ is committed")
    file = Path("results/compare/comparison.json")
    words = ("compare", "--merge-base", base, f"--json={file}", *session.posargs)
    session.run(*KERNELGATE, *words, success_codes=[0, 2, 3], interrupt_timeout=30)
    result = json.loads(file.read_bytes()) if file.exists() else {"findings": []}
    if result.get("status") == "passed":
        return
    causes = {finding["code"] for finding in result["findings"]}
    if "nothing_in_common" in causes:
        session.skip(f"not run: no benchmark can be timed on {base} too")
    # With `--device cuda`, a missing GPU ends the command before it lists any benchmark.
    if "benchmarks" in result and causes & {"needs_gpu", "machine_fault"} == {"needs_gpu"}:
        session.skip("the change was not timed on a GPU, since this run has none")
    session.error("the change could not be timed")


def find_base() -> str | None:
    if target := os.environ.get("GITHUB_BASE_REF"):
        return f"origin/{target}"
    # Under any other name, the default branch is the one that this repository began on.
    first = re.findall(r"moving from (\S+) to", git("reflog"))[-1:]
    for name in (*BASES, *(f"refs/heads/{branch}" for branch in first), "HEAD"):
        if (commit := git("merge-base", name, "HEAD")) and git("ls-tree", commit, "specs"):
            return name
    return None


def git(*words: str) -> str:
    """What it prints, which is nothing outside a repository."""
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", *words], capture_output=True, text=True, errors="replace")
    return done.stdout.strip()
