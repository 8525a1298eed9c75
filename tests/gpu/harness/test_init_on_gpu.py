"""The project that `kernelgate init` writes, run on a GPU."""

import json
import os
from pathlib import Path

import pytest
from repository import Git
from starter_project import BROKEN, SLOWED, edit, nox, statuses, undo, verdicts

import kernelgate as package
from kernelgate import bundled


@pytest.fixture(autouse=True)
def _importable_from_any_folder(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(package.__file__).parents[1]), prepend=os.pathsep)


def test_the_starter_passes_on_the_gpu_and_under_the_sanitizer(kernelgate):
    kernelgate("init")
    done = kernelgate("check", "softsign", "--device=cuda", "--sanitize", "--json=-")
    assert done.returncode == 0, done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert (result["device"], result["findings"]) == ("cuda", [])
    assert {tool["status"] for tool in result["sanitizers"]} == {"passed"}
    assert kernelgate("audit", "--device=cuda").returncode == 0


def test_the_gate_passes_and_then_fails_for_a_wrong_kernel_and_a_slow_one(tmp_path, kernelgate):
    git = Git(tmp_path)
    kernelgate("init")
    git.commit()
    code, said = nox(tmp_path, "--", "--device", "cuda")
    assert code == 0, said
    assert statuses(tmp_path) == {"softsign": "passed", "softsign_cpu": "passed"}

    edit(tmp_path, BROKEN)
    assert nox(tmp_path, "-s", "bench", "--", "--device", "cuda")[0] == 1
    assert statuses(tmp_path)["softsign"] == "incorrect"

    undo(tmp_path, BROKEN)
    edit(tmp_path, SLOWED)
    code, said = nox(tmp_path, "-s", "compare", "--", "--device", "cuda")
    assert code == 1, said
    assert verdicts(tmp_path)["softsign-large"] == "slower"


def test_a_converted_problem_passes_on_the_gpu(kernelgate):
    kernelgate("init", "--from", bundled.ROOT / "tests/support/zoo/problems/triangular.py")
    done = kernelgate("check", "triangular", "--device=cuda")
    assert done.returncode == 0, done.stdout + done.stderr
