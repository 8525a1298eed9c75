"""`.ci/run`, with stand-ins for the programs that it starts."""

import os
import shutil
import subprocess

import pytest

from kernelgate import bundled

NOX = """\
step=${2:-default}
[[ $step == examples && $FAILING != examples ]] && sleep 0.3
[[ $step == "$FAILING" ]] && { echo "$step failed" >&2; exit 1; }
echo "$step passed"
"""


def run_ci(folder, failing):
    shutil.copytree(bundled.ROOT / ".ci", folder / ".ci")
    (folder / "ci").mkdir()
    programs = dict.fromkeys(["setup", "linters", "c++", "chromedriver"], "") | {"nox": NOX}
    for name, text in programs.items():
        (folder / "ci" / name).write_text(f"#!/usr/bin/env bash\n{text}")
        (folder / "ci" / name).chmod(0o755)
    env = os.environ | {"FAILING": failing, "PATH": f"{folder}/ci:{os.environ['PATH']}"}
    done = subprocess.run(
        [folder / ".ci/run"], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout.splitlines()


@pytest.mark.parametrize("step", ["default", "lint", "tests", "examples"])
def test_the_log_ends_with_the_step_that_failed(tmp_path, step):
    code, lines = run_ci(tmp_path, step)
    assert (code, lines[-1]) == (1, f"{step} failed")


def test_a_run_that_passes_shows_every_step(tmp_path):
    steps = ["default", "lint", "tests", "examples"]
    assert run_ci(tmp_path, "none") == (0, [f"{step} passed" for step in steps])
