"""The `history` commands that start other processes."""

import json
import subprocess
import sys

from history_commands import (
    check,
    folder_fixture,  # noqa: F401
    states,
)
from nightly_runs import add, record
from repository import Git
from workbench import SPEC, model

from kernelgate.machine import describe_environment


def test_a_step_is_cleared_if_interleaved_timing_of_its_commits_does_not_show_it(folder, tmp_path):
    git, here = Git(tmp_path), vars(describe_environment()) | {"gpu": None}
    files = {"specs/op.yaml": SPEC.replace("small", "a"), "specs/scale.py": model(name="Model")}
    commits = [git.commit(files | {"specs/candidate.py": model()}), git.commit()]
    for night in range(20):
        run = record(night, {"a": 100 + night // 10 * 900}, commit={"id": commits[night // 10]})
        run["results"][0]["device"] = "cpu"
        add(folder, run | {"environment": here})
    assert check(folder, "--no-retime")[0] == 1
    code, said = check(folder, "--device=cpu")
    assert (code, states(said)) == (0, ["not_reproduced"])


def test_show_gives_every_run_as_json_and_needs_no_pytorch(folder):
    add(folder, record(0, {"a": 100, "b": 5}))
    command = [sys.executable, "-Ximporttime", "-m", "kernelgate", "history", "show"]
    done = subprocess.run([*command, "op-a", "--json=-"], capture_output=True, text=True)
    ((run,),) = (one["runs"] for one in json.loads(done.stdout)["series"])
    assert (run["time_us"], run["baselines_us"]) == (100, {"eager": 200})
    assert " torch\n" not in done.stderr
