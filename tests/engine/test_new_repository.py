"""A new user's first days: `init`, a pull request and three nights, all in the real container."""

import os
import subprocess
import sys

import mock_github
from actions import Hub
from repository import Git
from starter_project import BROKEN, FORMULA, SLOWED

from kernelgate.history.series import read_history


def test_a_pull_request_and_three_nights_end_in_a_red_report_and_an_open_issue(
    tmp_path, engine_environment, wheel_url
):
    git = Git(tmp_path / "project")
    subprocess.run([sys.executable, "-m", "kernelgate", "init"], cwd=git.root, check=True)
    # There is no GPU here, and a night in which a spec was skipped is red.
    git.write({"specs/softsign.yaml": None})
    git.commit()
    formula = (git.root / FORMULA).read_text()
    edits = {
        "nightly --device": "nightly --fuzz=2 --device",
        "--device cuda": "--device cpu",
        "KERNELGATE_SOURCE: ": f"KERNELGATE_SOURCE: {wheel_url} # ",
    }
    # The runners have Python, but not this environment's kernelgate.
    path = os.environ["PATH"].replace(os.path.dirname(sys.executable), "/nowhere")  # noqa: PTH120
    environment = os.environ | engine_environment | {"PATH": path, "PYTHONPATH": ""}
    with mock_github.serving() as api:
        hub = Hub(tmp_path, git, api, environment, edits)
        hub.variables["KERNELGATE_PAGES"] = "true"

        slow = hub.pull_request("kernelgate.yml", 1, {FORMULA: formula.replace(*SLOWED)})
        assert slow.results == {"gate": "failure", "comment": "success"}, slow.log
        (comment,) = api.comments
        assert "| slower |" in comment["body"], slow.log

        jobs = dict.fromkeys(["pull", "gpu1", "publish", "pages"], "success")
        for _ in range(2):
            night = hub.night("kernelgate-nightly.yml")
            assert (night.results, api.issues) == (jobs, []), night.log
        hub.push({FORMULA: formula.replace(*BROKEN)})
        night = hub.night("kernelgate-nightly.yml")

    assert night.results == jobs | {"gpu1": "failure"}, night.log
    (issue,) = api.issues
    assert (issue["state"], "in `softsign_cpu`" in issue["body"]) == ("open", True)
    assert "`kernelgate check specs/softsign_cpu.yaml kernels/softsign_cpu/" in issue["body"]
    assert "wrong_value" in (hub.pages / "index.html").read_text()
    git("clone", "--quiet", "--branch=kernelgate-history", hub.remote, tmp_path / "runs")
    statuses = [run.specs["softsign_cpu"] for run in read_history(tmp_path / "runs").runs]
    assert statuses == ["passed", "passed", "incorrect"]
