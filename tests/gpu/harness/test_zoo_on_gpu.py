"""Each CUDA and Triton candidate of the zoo gets its expected verdict."""

import shutil

import pytest
from zoo import assert_caught, assert_passes, errors, on_cpu, on_gpu

needs_sanitizer = pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed"
)


@pytest.mark.parametrize("specimen", on_gpu.WRONG, ids=str)
def test_a_wrong_kernel_is_caught_for_the_right_reason(tmp_path, specimen):
    assert_caught(specimen, tmp_path, "cuda")


@pytest.mark.parametrize("specimen", on_gpu.HONEST, ids=str)
def test_an_honest_kernel_passes_and_is_seen_to_launch(tmp_path, specimen):
    record = assert_passes(specimen, tmp_path, "cuda", require_kernel=True)
    assert "not_profiled" not in [finding.code for finding in record.findings]


@needs_sanitizer
@pytest.mark.parametrize("specimen", on_gpu.UNSOUND, ids=str)
def test_the_sanitizer_names_the_line_of_a_fault_that_changes_no_value(tmp_path, specimen):
    record = specimen.evaluate(tmp_path, "cuda", sanitize=True)
    assert (record.status, set(errors(record))) == ("incorrect", {specimen.code}), record.findings
    assert (record.results[0].cases[0].status, record.kernelbench.correctness) == ("passed", True)
    fault = next(one for one in record.findings if one.severity == "error")
    line = specimen.source().splitlines()[fault.line - 1]
    assert ("best[" if specimen.code == "racecheck" else "x[blockIdx.x") in line


def test_a_kernel_that_is_never_launched_is_rejected_when_one_is_required(tmp_path):
    record = on_gpu.NEVER_LAUNCHED.evaluate(tmp_path, "cuda", require_kernel=True)
    assert (record.status, errors(record)) == ("rejected", ["kernel_not_launched"])


def test_a_kernel_whose_result_is_cancelled_is_rejected_when_one_is_required(tmp_path):
    record = on_gpu.DECOY.evaluate(tmp_path, "cuda", require_kernel=True)
    assert (record.status, errors(record)) == ("rejected", ["kernel_unused"])


def test_a_graph_that_is_captured_on_zeros_is_seen_to_launch_its_kernel(tmp_path):
    forward = on_gpu.IN_A_GRAPH.replace("x.clone(memory", "torch.zeros_like(x, memory")
    specimen = on_gpu.in_cuda("graph_on_zeros", "affine.py", forward)
    assert_passes(specimen, tmp_path, "cuda", require_kernel=True)


def test_a_reference_that_asserts_on_the_device_does_not_end_the_run(tmp_path):
    (specimen,) = (one for one in on_cpu.HONEST if one.problem == "cross_entropy.py")
    assert_passes(specimen, tmp_path, "cuda")


def test_a_timed_call_that_does_no_work_is_caught(tmp_path):
    (specimen,) = (one for one in on_cpu.WRONG if one.name == "skips_when_timed")
    assert_caught(specimen, tmp_path, "cuda")
