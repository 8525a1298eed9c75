"""Verdicts that only a GPU can give."""

import subprocess
import sys
from contextlib import closing

import pytest
from operators import SPECS, need_memory
from workbench import SPEC, check, codes, model, write_spec
from zoo import Specimen

from kernelgate.machine import memory_bytes
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem
from kernelgate.worker import transfer
from kernelgate.worker.driver import DriverError

TRITON = """\
import triton
import triton.language as tl

@triton.jit
def scale(x, weight, y, dim, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + {offset} + at, tl.load(x + at, at < size) * tl.load(weight + at % dim), at < size)
"""
LAUNCH = """\
y = torch.empty_like(x)
scale[(triton.cdiv(x.numel(), 128),)](x, self.weight, y, x.shape[1], x.numel(), 128)
return y"""


@pytest.mark.parametrize(
    ("offset", "status"), [(0, "passed"), (1, "incorrect"), (2**44, "crashed")]
)
def test_a_triton_kernel_is_judged_and_an_illegal_address_ends_it_alone(tmp_path, offset, status):
    pytest.importorskip("triton")
    candidate = model(LAUNCH, top=TRITON.format(offset=offset))
    assert check(write_spec(tmp_path, candidate=candidate), device="cuda").status == status


def test_an_output_left_on_the_cpu_is_incorrect(tmp_path):
    spec = write_spec(tmp_path, candidate=model("return (x * self.weight).cpu()"))
    assert codes(check(spec, device="cuda")) == ["wrong_device"]


def test_baselines_are_checked_on_a_large_input_with_gaps_that_was_drawn_on_the_cpu(tmp_path):
    spec = SPEC.replace("float32, normal: {mean: 0, std: 1}", "float32, python: padded")
    spec = spec.replace("batch: 16, dim: 24", "batch: 2048, dim: 2048")
    spec = spec.replace("baselines: [eager]", "trials: 1\nrivals: {wrong: wrong.py:ModelNew}")
    padded = "def padded(batch, dim): return torch.randn(batch, 2 * dim)[:, :dim]"
    candidate = model("assert x.stride(0) == 2 * x.size(1)\nreturn x * self.weight")
    (tmp_path / "wrong.py").write_text(model("return x + self.weight"))
    problem = load_problem(write_spec(tmp_path, spec, model(name="Model", top=padded), candidate))
    with closing(Pipeline(problem, None, make_settings("cuda", 7, None, None))) as pipeline:
        timed = pipeline.measure(problem.cases["small"], "forward")
    assert (timed.status, [one.baseline for one in timed.speedups]) == (
        "passed",
        ["eager", "compile"],
    )
    assert timed.timing("wrong").reason.startswith("it failed its check")


def test_a_convolution_runs_in_true_float32(tmp_path):
    init = "self.weight = nn.Parameter(torch.ones(64, 64, 3, 3))"
    forward = "return nn.functional.conv2d(x, self.weight) / 24"
    spec = SPEC.replace("[batch, dim]", "[batch, 64, dim, dim]")
    path = write_spec(tmp_path, spec, model(forward, init, "Model"), model(forward, init))
    result = check(path, device="cuda")
    assert result.status == "passed"
    assert result.cases[0].trials[0].outputs[0].reference_error.max_abs < 1e-4


def test_the_last_element_of_6_gib_is_checked(tmp_path):
    need_memory(60)
    spec = SPEC.replace("batch: 16, dim: 24", "batch: 393216, dim: 4096")
    # Wrong only at this size. Otherwise the failure would be shrunk to a smaller one.
    candidate = model("y = x * self.weight\ny[-1, -1] += y.shape == (393216, 4096)\nreturn y")
    (finding,) = check(write_spec(tmp_path, spec, candidate=candidate), device="cuda").findings
    assert "output[393215, 4095]" in finding.message


@pytest.mark.parametrize("case", ["fp32_m16", "bf16_m16"])
def test_plain_torch_mm_is_right_but_not_batch_invariant(tmp_path, case):
    candidate = tmp_path / "candidate.py"
    candidate.write_text(
        "import torch\n"
        "class ModelNew(torch.nn.Module):\n"
        "    def forward(self, a, b, bias): return torch.mm(a, b)\n"
    )
    result = check(SPECS / "matmul.yaml", candidate, [case], device="cuda")
    assert codes(result) == ["not_batch_invariant"]


@pytest.mark.parametrize("refusing", [None, "worker", "parent"])
def test_a_large_output_arrives_whether_or_not_memory_can_be_shared(
    tmp_path, monkeypatch, refusing
):
    def refuse(*arguments):
        raise DriverError

    if refusing == "parent":
        monkeypatch.setattr(transfer, "call_driver", refuse)
    if refusing == "worker":
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    spec = SPEC.replace("batch: 16, dim: 24", "batch: 2048, dim: 2048") + "trials: 1\n"
    candidate = model(
        "y = x * self.weight\ny[-1, -2:][0] += y.shape == (2048, 2048)\nreturn y.T.contiguous().T"
    )
    (finding,) = check(write_spec(tmp_path, spec, candidate=candidate), device="cuda").findings
    assert "output[2047, 2046]" in finding.message
    assert "1 of 4194304" in finding.message


def test_running_out_of_memory_on_a_crowded_gpu_is_not_the_candidates_fault(tmp_path):
    spec = write_spec(tmp_path, candidate=model("return x.new_empty(1 << 40)"))
    other = "import torch; x = torch.empty(torch.cuda.mem_get_info()[1] // 12, device='cuda')"
    command = [sys.executable, "-c", f"{other}; input('ready')"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        neighbour.stdout.read(5)
        result = check(spec, device="cuda")
        neighbour.kill()
    assert (result.status, codes(result)) == ("not_run", ["machine_fault"])


WITH_A_TEMPORARY = """\
@torch.library.custom_op("test::scale", mutates_args=())
def scale(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape).copy_(x) * weight

scale.register_fake(lambda x, weight: x.new_empty(x.shape))

@torch.compile(mode="reduce-overhead", fullgraph=True)
def affine(x, weight, bias):
    return (scale(x, weight) + bias).relu()
"""


@pytest.mark.parametrize(("result", "is_right"), [("y.clone()", True), ("y", False)])
def test_a_candidate_may_use_the_cuda_graphs_of_torch_compile(tmp_path, result, is_right):
    forward = f"y = affine(x.contiguous(), self.weight, self.bias)\nreturn {result}"
    record = Specimen("graph", "affine.py", forward, top=WITH_A_TEMPORARY).evaluate(
        tmp_path, "cuda"
    )
    assert (record.status == "passed") == is_right, record.findings
    assert ("later_calls" in codes(record)) != is_right, record.findings


def test_the_five_trials_get_back_the_gpu_memory_that_the_checks_used(tmp_path):
    need_memory(int(0.8 * memory_bytes("cuda")) >> 30)
    top = f"HELD = torch.empty({memory_bytes('cuda') * 3 // 5}, dtype=torch.uint8, device='cuda')"
    greedy = Specimen("greedy", "affine.py", "return (x * self.weight + self.bias).relu()", top=top)
    record = greedy.evaluate(tmp_path, "cuda")
    assert (record.status, record.kernelbench.correctness) == ("passed", True)


@pytest.mark.parametrize(("later", "found"), [("y", []), ("y * 0", ["wrong_when_timed"])])
def test_a_large_sparse_output_is_checked_in_timed_calls(tmp_path, later, found):
    sparse = "y = nn.functional.threshold(x, 4.5, 0) * self.weight\n"
    tires = f"self.calls = vars(self).get('calls', 0) + 1\nreturn y if self.calls < 9 else {later}"
    spec = SPEC.replace("batch: 16, dim: 24", "batch: 2048, dim: 2048")
    reference = model(f"{sparse}return y", name="Model")
    problem = load_problem(write_spec(tmp_path, spec, reference, model(sparse + tires)))
    with closing(Pipeline(problem, None, make_settings("cuda", 7, None, None))) as pipeline:
        assert pipeline.check_trials(problem.cases["small"]).status == "passed"
        timed = pipeline.measure(problem.cases["small"], "forward", fresh=True)
    assert [one.code for one in timed.findings if one.severity == "error"] == found
