"""The agent tools on a GPU."""

import json
import subprocess
import sys

import torch
from zoo import PROBLEMS, Specimen

CALLER = """\
import json, sys, torch
from kernelgate import tools
replies = tools.get_gpu_specs(), tools.submit_kernel(*sys.argv[1:])
print(json.dumps([*replies, torch.cuda.is_initialized()]))
"""


def test_the_tools_use_the_gpu_without_starting_cuda_in_their_caller():
    right = Specimen("right", "affine.py", "return (x * self.weight + self.bias).relu()")
    command = [sys.executable, "-c", CALLER, right.source(), PROBLEMS / right.problem]
    specs, reply, started = json.loads(subprocess.check_output(command))
    assert (reply["status"], reply["device"], started) == ("passed", "cuda", False), reply
    assert reply["speedup"] > 0
    assert specs["gpu"]["name"] == torch.cuda.get_device_name()
