"""The conditions of a reference that its inputs never flip."""

import pytest
from workbench import SPEC, model, write_spec

from kernelgate.correctness.flips import Flips
from kernelgate.problem.definition import Trial
from kernelgate.spec.suite import load_problem


def flipped(folder, forward, spec=SPEC):
    """`x` is normal, and `forward` starts on line 10."""
    flips = Flips(load_problem(write_spec(folder, spec, model(forward, name="Model"))))
    flips.watch(Trial("small", 0, 7), "cpu")
    return flips.findings({})


@pytest.mark.parametrize(
    ("forward", "said"),
    [
        ("return torch.where(x > 20, x, x.exp())", "comparison `gt` is never true"),
        ("return x * (x != 0)", "comparison `ne` is always true"),
        ("return x.masked_fill(x.isnan(), 0)", "comparison `isnan` is never true"),
        ("return x.clamp(-1, 30)", "`clamp` is never above the upper bound"),
        ("return torch.clip(x, min=-30)", "`clip` is never below the lower bound"),
        ("return x.clone().clamp_max_(-30)", "`clamp_max` is always above the upper bound"),
        ("return nn.ReLU(inplace=True)(x.exp())", "`relu` is never negative"),
        ("return nn.functional.relu6(x)", "`relu6` is never above the upper bound"),
        ("return nn.Threshold(9, 0)(x)", "`threshold` is never above the threshold"),
        ("return torch.max(x, x.new_tensor(-30))", "`max` is never the smaller of the two"),
        ("return x.where((x > 1) & (x < 0), 0)", "mask that `where` gets is never true"),
        ("return x.masked_fill(x.new_ones(x.shape).bool().triu(99), 0)", "`masked_fill` gets"),
        ("y = x.clone(); y[~x.bool()] = 1; return y", "mask that `setitem` gets is never true"),
        ("return (x > 0) * (x > 30) * x", "comparison `gt` is never true"),
    ],
)
def test_a_condition_that_never_flips_is_reported_once_with_its_line(tmp_path, forward, said):
    (finding,) = flipped(tmp_path, forward)
    assert (finding.place, finding.severity) == (f"{tmp_path / 'scale.py'}:10", "error")
    assert said in finding.message


@pytest.mark.parametrize(
    "forward",
    [
        "return torch.where(x > 0, x.clamp(-1, 1), x.relu()) + x.max(1, True).values",
        "return x.masked_fill(torch.ones(x.shape, dtype=torch.bool).tril(), 0)",
        "for end in (-30, 30):\n    x = x + (x > end)\nreturn x",
        "assert (\n    x < 30\n).all()\nreturn x",
        "if x.isnan().any():\n    raise ValueError\nreturn x",
        "far = x > 30  # pragma: no branch\nreturn x.masked_fill(far, 0)",
        "return torch.distributions.Normal(0, x.exp()).log_prob(x)",
        "return nn.functional.normalize(x) + x[:0].relu().sum()",
    ],
)
def test_one_that_flips_or_only_guards_is_not_reported(tmp_path, forward):
    assert flipped(tmp_path, forward) == []


def test_a_function_of_pytorch_is_reported_at_the_specs_line(tmp_path):
    spec = """\
version: 1
reference: torch:relu
inputs:
  input: {shape: [9], uniform: {low: 1, high: 2}}
cases:
  small: {}
"""
    (finding,) = flipped(tmp_path, "return x", spec)
    assert finding.place == f"{tmp_path / 'scale.yaml'}:2"
