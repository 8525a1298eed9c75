"""`kernelgate doctor` on a GPU."""

import json
import subprocess
import sys

import pytest
import torch

HOLDS_THE_GPU = (
    "import torch; x = torch.ones(1, device='cuda'); print(x.item(), flush=True); input()"
)


def examine(kernelgate):
    done = kernelgate("doctor", "--device=cuda", "--json=-")
    checks = {one["code"]: one for one in json.loads(done.stdout)["checks"]}
    return done, checks


def test_a_healthy_gpu_is_ready(kernelgate):
    done, checks = examine(kernelgate)
    failed = {code for code, one in checks.items() if one["status"] != "passed"}
    assert failed <= {"idle_card"}, done.stderr
    if torch._C._cuda_hasPrimaryContext(0):
        pytest.skip("an earlier test left this process on the GPU: run this file alone")
    assert (done.returncode, failed) == (0, set()), done.stderr


def test_a_gpu_that_another_process_uses_is_reported(kernelgate):
    command = [sys.executable, "-c", HOLDS_THE_GPU]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"1.0\n"
        done, checks = examine(kernelgate)
        other.communicate(b"\n")
    assert (done.returncode, checks["idle_card"]["status"]) == (3, "lacking"), done.stderr
