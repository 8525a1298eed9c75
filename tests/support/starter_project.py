"""Edits the project that `kernelgate init` writes, runs its noxfile, and reads the results."""

import json
import os
import subprocess
import sys

FORMULA = "kernels/softsign/formula.h"
RECORD, COMPARISON = "results/bench/record.json", "results/compare/comparison.json"
BROKEN = ("(1 + fabsf(x))", "(2 + fabsf(x))")
# Many times the work, so that no machine's noise matters.
SLOWED = ("// for (int i = 0;", "for (int i = 0;")


def edit(root, change, name=FORMULA):
    old, new = change
    text = (root / name).read_text()
    assert text.count(old) == 1
    (root / name).write_text(text.replace(old, new))


def undo(root, change):
    edit(root, change[::-1])


def nox(root, *words, python=sys.executable, env=os.environ):
    env = {name: value for name, value in env.items() if not name.startswith("GITHUB_")}
    done = subprocess.run(
        [python, "-m", "nox", *words], cwd=root, env=env, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def statuses(root):
    results = json.loads((root / RECORD).read_text())["results"]
    return {result["spec"]: result["status"] for result in results}


def verdicts(root):
    benchmarks = json.loads((root / COMPARISON).read_text())["benchmarks"]
    return {benchmark["name"]: benchmark["verdict"] for benchmark in benchmarks}
