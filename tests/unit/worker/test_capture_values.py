"""The values that the inputs hold while a call is captured in a CUDA graph."""

import pytest
import torch

from kernelgate.problem.definition import Trial
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.spec.callables import load_callables
from kernelgate.worker.child.modes import values_for_capture


@pytest.mark.parametrize(("longest", "kept"), [(lambda n: int(n.max()), True), (len, False)])
def test_integers_stay_if_a_number_was_computed_from_them(longest, kept):
    def inputs():
        lengths = torch.randint(10**6, (4,))
        return torch.randn(4), lengths, longest(lengths)

    def reference(x, lengths, longest):
        return x

    problem, *_ = load_callables(reference, reference, {"inputs": inputs}, "cpu", None)
    runner = ModelRunner(problem.reference)
    runner.prepare(problem.draw(Trial("default", 0, 1), "cpu"))
    x, lengths = values_for_capture(problem, runner.draw, has_setup=False)
    assert not x.equal(runner.inputs["x"])
    assert lengths.equal(runner.inputs["lengths"]) == kept
