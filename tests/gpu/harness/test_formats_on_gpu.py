"""Triton and CUDA kernels in the formats of SOL-ExecBench, flashinfer-bench and GPU MODE."""

import pytest
from format_files import flashinfer_problem, sol_problem, solution, task

import kernelgate

TRITON = """\
import triton
import triton.language as tl

@triton.jit
def _kernel(x, w, shift, y, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside, at = column < columns - SHORT, tl.program_id(0) * columns + column
    tl.store(y + at, tl.load(x + at, inside) * tl.load(w + column, inside) + shift, inside)

def run(x, w, shift, y):
    _kernel[(len(x),)](x, w, shift, y, x.size(1), 256)
"""
CUDA = """\
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

__global__ void scale(const float* x, const float* w, float shift, float* y, int columns) {
  int at = blockIdx.x * columns + threadIdx.x;
  if (threadIdx.x < columns - SHORT) y[at] = x[at] * w[threadIdx.x] + shift;
}

void run(torch::Tensor x, torch::Tensor w, double shift, torch::Tensor y) {
  scale<<<x.size(0), 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), w.data_ptr<float>(), shift, y.data_ptr<float>(), x.size(1));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
SUBMISSION = """\
import triton
import triton.language as tl

@triton.jit
def _kernel(x, y, size, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) * 3, at < size - SHORT)

def custom_kernel(data):
    x, y = data
    _kernel[(1,)](x, y, len(x), 512)
    return y
"""


def verdicts(problem, candidate):
    record = kernelgate.evaluate(problem, candidate, device="cuda", require_kernel=True)
    return record.status, record.format_verdict.passed


@pytest.mark.parametrize(("short", "status"), [("0", "passed"), ("1", "incorrect")])
@pytest.mark.parametrize("make", [sol_problem, flashinfer_problem])
@pytest.mark.parametrize(
    ("file", "text", "language"),
    [("k.py", TRITON, "triton"), ("k.cu", CUDA, "cuda_cpp")],
    ids=["triton", "cuda"],
)
def test_a_solution_must_write_its_last_column(tmp_path, file, text, language, make, short, status):
    candidate = solution(tmp_path, [(file, text.replace("SHORT", short))], languages=[language])
    own = short == "0" or make is sol_problem  # which lets one element in 100 be wrong
    assert verdicts(make(tmp_path), candidate) == (status, own)


@pytest.mark.parametrize(("short", "status"), [("0", "passed"), ("1", "incorrect")])
def test_a_submission_must_write_its_last_element(tmp_path, short, status):
    folder = task(tmp_path, "cuda", submission=SUBMISSION.replace("SHORT", short))
    assert verdicts(folder, folder / "submission.py") == (status, short == "0")
