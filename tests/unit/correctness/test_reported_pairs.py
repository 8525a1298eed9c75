"""Checks with plain PyTorch that each pair in `zoo/reported` shows the fault of its thread.

A pair's `trigger()` returns the arguments of the report. Those that require a gradient get one.
A pair may also define `output_gradient(values)`, which lays out the gradient of its output,
and `FAILURE`, the type and a part of the message of what its wrong twin raises.
"""

from importlib import import_module

import pytest
import torch
from paths import ROOT

NAMES = sorted(path.stem for path in (ROOT / "tests/support/zoo/reported").glob("*.py"))


def observe(pair, function, in_float64=False):
    """The outputs and gradients, and what the call left in its inputs and output gradients."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        arguments = [
            x.double() if in_float64 and torch.is_tensor(x) and x.is_floating_point() else x
            for x in pair.trigger()
        ]
    result = function(*arguments)
    outputs = [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]
    tensors = [x for x in arguments if torch.is_tensor(x)]
    seen = outputs + tensors
    if differentiable := [x for x in tensors if x.requires_grad]:
        generator = torch.Generator().manual_seed(1)
        lay_out = getattr(pair, "output_gradient", torch.clone)
        given = [lay_out(torch.randn(x.shape, generator=generator).to(x.dtype)) for x in outputs]
        seen += [*torch.autograd.grad(outputs, differentiable, given), *given]
    return [x.detach() for x in seen]


def matches(got, truth):
    if got.shape != truth.shape:
        return False
    if not got.is_floating_point():
        return torch.equal(got, truth)
    bound = 1e-2 if got.itemsize == 2 else 1e-4
    return torch.allclose(got.double(), truth.double(), bound, bound, equal_nan=True)


@pytest.mark.parametrize("name", NAMES)
def test_only_the_right_twin_matches_the_reference_on_the_reported_input(name):
    pair = import_module(f"zoo.reported.{name}")
    truth = observe(pair, pair.reference, in_float64=True)

    def all_match(function):
        return all(matches(*both) for both in zip(observe(pair, function), truth, strict=True))

    assert all_match(pair.right)
    if failure := getattr(pair, "FAILURE", None):
        with pytest.raises(failure[0], match=failure[1]):
            observe(pair, pair.wrong)
    else:
        assert not all_match(pair.wrong)
