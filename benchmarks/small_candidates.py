"""Four small KernelBench problems, and `load_inline` candidates for them."""

from dataclasses import dataclass
from pathlib import Path

_PROBLEM = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn({weight}))

    def forward(self, x):
        return {formula}

def get_init_inputs():
    return [{width}]

def get_inputs():
    return [torch.randn({rows}, {width})]
"""

_CANDIDATE = '''\
import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <c10/cuda/CUDAStream.h>
constexpr int kThreads = {threads};

template <class Join> __device__ float over_block(float value, Join join) {{
  __shared__ float parts[kThreads];
  __syncthreads();
  parts[threadIdx.x] = value;
  for (int step = kThreads / 2; __syncthreads(), step; step /= 2)
    if (threadIdx.x < step)
      parts[threadIdx.x] = join(parts[threadIdx.x], parts[threadIdx.x + step]);
  return parts[0];
}}

#define EACH(i) for (int i = threadIdx.x; i < n; i += kThreads)
__global__ void rows(const float* x, const float* w, float* y, int n) {{
  x += (long)blockIdx.x * n, y += (long)blockIdx.x * n;
  auto add = [](float a, float b) {{ return a + b; }};
  {body}
}}

torch::Tensor run(torch::Tensor x, torch::Tensor w) {{
  x = x.contiguous();
  auto y = torch::empty_like(x);
  rows<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), w.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  return y;
}}
"""
DECLARATION = "torch::Tensor run(torch::Tensor, torch::Tensor);"
module = load_inline("rows", DECLARATION, SOURCE, functions=["run"])

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn({weight}))

    def forward(self, x):
        return module.run(x, self.weight)
'''


@dataclass(frozen=True)
class _Operator:
    formula: str
    body: str
    rows: int
    width: int
    weight: str = "width"


_OPERATORS = {
    "bias_relu": _Operator(
        "torch.relu(x + self.weight)", "EACH(i) y[i] = fmaxf(x[i] + w[i], 0.f);", 256, 1024
    ),
    "rms_norm": _Operator(
        "x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * self.weight",
        """float sum = 0;
  EACH(i) sum += x[i] * x[i];
  float scale = rsqrtf(over_block(sum, add) / n + 1e-5f);
  EACH(i) y[i] = x[i] * scale * w[i];""",
        1024,
        4096,
    ),
    "softmax": _Operator(
        "torch.softmax(x + self.weight, -1)",
        """float top = -INFINITY, sum = 0;
  EACH(i) top = fmaxf(top, x[i] + w[i]);
  top = over_block(top, [](float a, float b) { return fmaxf(a, b); });
  EACH(i) sum += expf(x[i] + w[i] - top);
  sum = over_block(sum, add);
  EACH(i) y[i] = expf(x[i] + w[i] - top) / sum;""",
        512,
        2048,
    ),
    "linear": _Operator(
        "x @ self.weight",
        """EACH(i) {
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += x[k] * w[k * n + i];
    y[i] = sum;
  }""",
        128,
        256,
        "width, width",
    ),
}
_THREADS = (64, 128, 256, 512)
DISTINCT = len(_OPERATORS) * len(_THREADS)


def write_candidates(folder: Path, count: int) -> list[tuple[Path, Path]]:
    """Writes (problem, candidate) pairs, cycling through the problems and four block sizes."""
    pairs, names = [], list(_OPERATORS)
    for number in range(count):
        name = names[number % len(names)]
        fields, threads = vars(_OPERATORS[name]), _THREADS[number // len(names) % len(_THREADS)]
        problem, candidate = folder / f"{name}.py", folder / f"{name}_{number}.py"
        problem.write_text(_PROBLEM.format(**fields))
        candidate.write_text(_CANDIDATE.format(threads=threads, **fields))
        pairs.append((problem, candidate))
    return pairs
