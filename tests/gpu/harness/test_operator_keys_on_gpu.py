"""CUDA graphs, requirements, float8, judges and overwritten inputs, on a GPU."""

import subprocess
import sys
from functools import partial

import pytest
import serving_ops as ops
import torch
from serving_specs import TOPK, write

from kernelgate.session import tasks
from kernelgate.session.options import Options
from kernelgate.testing import assert_correct

FLOAT8 = "inputs: {x: {shape: [m, n], dtype: fp8, normal: {}}, scale: {shape: [m, 1], uniform: {}}}"
SQUARE = "may_overwrite: x\nproperties: {differentiable: [x], cuda_graph: true}"
check = partial(assert_correct, seed=1, views=False, cuda_graph=True)


def run(task, path):
    return task(tasks.Task(str(path), None, Options(device="cuda", seed=1, profile=False)))


@pytest.mark.parametrize(
    ("task", "reference", "candidate", "more", "codes"),
    [
        (tasks.benchmark, "square", "Square.apply", SQUARE, []),
        (tasks.evaluate, "dequant", "dequant", FLOAT8 + "\ndomain: {views: true}", []),
        (tasks.evaluate, "topk", "topk_ok", TOPK + "judge: same_values", []),
        (tasks.check, "topk", "topk_wild_bad", TOPK + "judge: same_values", ["wrong_value"]),
        (tasks.check, "quant", "quant_ok", "dtype: bf16\ntolerance: {steps: 1}", []),
        (tasks.check, "double", "double", "properties: {compiles: true}\nrequires: sm50", []),
    ],
)
def test_a_candidate_gets_its_verdict(tmp_path, task, reference, candidate, more, codes):
    record = run(task, write(tmp_path, reference, candidate, more))
    assert [one.code for one in record.findings if one.severity == "error"] == codes, (
        record.findings
    )
    assert record.status == ("incorrect" if codes else "passed")


def test_a_case_for_another_gpu_keeps_the_check_from_passing(tmp_path):
    more = "cases: {a: {sizes: {m: 2, n: 2}, requires: sm50a}, b: {sizes: {m: 2, n: 2}}}"
    record = run(tasks.check, write(tmp_path, "double", "double", more))
    assert [case.status for case in record.results[0].cases] == ["not_run", "passed"]
    assert record.status == "not_run"


def test_a_kernel_that_waits_for_the_gpu_fails_in_a_graph_and_the_process_goes_on():
    x = torch.randn(64, device="cuda")
    with pytest.raises(AssertionError, match=r"(?s)serving_ops.py.*fails_in_graph"):
        check(ops.branching_bad, ops.double, x)
    check(ops.double, ops.double, x)
    assert torch.rand(3, device="cuda").max() < 1


def test_a_kernel_that_freezes_values_in_the_graph_fails():
    made = {}

    def freezing(x):
        if not torch.cuda.is_current_stream_capturing():
            made["half"] = x.clone()
        return x + made["half"]

    with pytest.raises(AssertionError, match=r"(?s)wrong_value.*fails_in_graph"):
        check(freezing, ops.double, torch.randn(64, device="cuda"))


FREEZING = """
MADE = {{}}
def kernel(x):
    if {} or not torch.cuda.is_current_stream_capturing():
        MADE["half"] = x.clone()
    return x + MADE["half"]
"""


def test_a_saved_script_replays_a_graph_until_the_kernel_is_fixed(tmp_path):
    path = write(tmp_path, "double", "kernel", "properties: {cuda_graph: true}")
    source, codes = (tmp_path / "ops.py").read_text(), []
    (tmp_path / "ops.py").write_text(source + FREEZING.format(False))
    tasks.check(tasks.Task(str(path), None, Options(device="cuda", seed=1, save=tmp_path)))
    for fixed in (False, True):
        (tmp_path / "ops.py").write_text(source + FREEZING.format(fixed))
        codes.append(subprocess.run([sys.executable, "-B", tmp_path / "replay_a.py"]).returncode)
    assert codes == [1, 0]
