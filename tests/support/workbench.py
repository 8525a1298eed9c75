"""A small spec and candidates for it, written into a test's folder."""

from contextlib import closing
from textwrap import dedent, indent

from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

SPEC = """\
version: 1
reference: scale.py
candidate: candidate.py
init: {dim: dim}
state:
  weight: {normal: {mean: 0, std: 1}}
inputs:
  x: {shape: [batch, dim], dtype: float32, normal: {mean: 0, std: 1}}
jitter: {batch: 0.25, dim: 0.25}
tolerance: {atol: 1e-4, rtol: 1e-4}
baselines: [eager]
cases:
  small: {sizes: {batch: 16, dim: 24}}
"""

WEIGHT = "self.weight = nn.Parameter(torch.ones(dim))"


def model(forward="return x * self.weight", init=WEIGHT, name="ModelNew", top=""):
    """With no `top` and a one-line `init`, `forward` starts on line 10."""
    return f"""\
import os, time, torch
from torch import nn
{dedent(top)}
class {name}(nn.Module):
    def __init__(self, dim):
        super().__init__()
{indent(dedent(init), " " * 8)}

    def forward(self, x):
{indent(dedent(forward), " " * 8)}
"""


def write_spec(folder, spec=SPEC, reference=None, candidate=None, name="scale"):
    folder.mkdir(exist_ok=True)
    (folder / "scale.py").write_text(reference or model(name="Model"))
    (folder / "candidate.py").write_text(candidate or model())
    path = folder / f"{name}.yaml"
    path.write_bytes(spec if isinstance(spec, bytes) else spec.encode())
    return path


def check(spec, candidate=None, cases=None, timeout=None, build_timeout=None, device="cpu"):
    """Checks the candidate in a real worker, and returns the result."""
    problem, settings = load_problem(spec), make_settings(device, 7, timeout, build_timeout)
    with closing(Pipeline(problem, candidate, settings)) as pipeline:
        for name in cases or problem.cases:
            pipeline.check(problem.cases[name])
    return pipeline.result()


def codes(result):
    return [finding.code for finding in result.findings]
