"""The benchmark of the operators needs a GPU. Here PyTorch's own operators stand in for them."""

import math
from functools import partial

import pytest
import torch

from benchmarks import operators, shapes
from benchmarks.operators import Measurement, measure, summary
from benchmarks.workloads import GROUPS, Shape, draw_shapes
from kernelgate import ops
from kernelgate.timing import callables
from kernelgate.timing.stopping import StoppingRule


def test_shapes_follow_the_seed():
    assert draw_shapes("mean", 1) == draw_shapes("mean", 1) != draw_shapes("mean", 2)


@pytest.mark.parametrize("seed", range(20))
def test_reductions_stay_near_the_stated_sizes_and_use_every_axis(seed):
    drawn = [one for name in ("softmax", "log_softmax", "mean") for one in draw_shapes(name, seed)]
    for one in drawn:
        size = math.prod(one.sizes) * one.dtype.itemsize
        assert shapes.SMALLEST_BYTES <= size <= 2 * shapes.LARGEST_BYTES
    ends = {(one.sizes[0] == 1, one.sizes[2] == 1) for one in drawn}
    assert ends >= {(True, False), (False, True), (False, False)}


@pytest.mark.parametrize("name", [name for name in GROUPS if name != "matmul_to_float32"])
def test_each_group_makes_calls_that_pytorch_accepts(name, monkeypatch):
    for operator in ("matmul", "softmax", "log_softmax", "mean", "sum"):
        monkeypatch.setattr(ops, operator, getattr(torch, operator))
    monkeypatch.setattr(ops, "layer_norm", lambda x, *rest: torch.layer_norm(x, x.shape[1:], *rest))
    monkeypatch.setattr(ops, "rms_norm", lambda x, weight: torch.rms_norm(x, x.shape[1:], weight))
    monkeypatch.setattr(ops, "dirichlet_multinomial", lambda counts, log_alpha: counts @ log_alpha)
    monkeypatch.setattr(ops, "mixture_reparam", lambda mu, _, logits: (None, logits @ mu))
    monkeypatch.setattr(ops, "importance_sampling", lambda x, w, mus, *_: (w @ mus + x, None))
    first = draw_shapes(name, 1)[0]
    small = Shape(name, first.dtype, tuple(range(3, 3 + len(first.sizes))))
    assert operators._is_plausible(small.workload("cpu"), small.dtype)


def test_a_right_result_is_timed_and_a_wrong_one_is_not(monkeypatch):
    monkeypatch.setattr(callables, "StoppingRule", partial(StoppingRule, max_s=0))
    shape = Shape("mean", torch.float32, (5, 7, 3))
    monkeypatch.setattr(ops, "mean", torch.mean)
    found = measure(shape, "cpu")
    assert found.moved_bytes == 4 * (5 * 7 * 3 + 5 * 3)
    assert found.ratio is not None
    for wrong in (torch.sum, lambda x, dim: x.mean(dim) * torch.nan):
        monkeypatch.setattr(ops, "mean", wrong)
        with pytest.raises(ArithmeticError, match="mean gave a wrong result for 5x7x3 float32"):
            measure(shape, "cpu")


def test_the_summary_has_ties_geometric_means_and_shares_of_large_inputs():
    found = [
        Measurement(Shape("dot", torch.float32, (1,)), 2.0, 3.0, 10**6, 0),
        Measurement(Shape("dot", torch.float32, (2,)), 400.0, 100.0, 2 * 10**8, 0),
        Measurement(Shape("dot", torch.float32, (3,)), 1000.0, None, 2 * 10**8, 4 * 10**9),
    ]
    assert list(summary(found, copy_gb_per_s=1000, peak_tflops=10)) == [
        "  0.50 of PyTorch, over 2 of 3 shapes. The worst:",
        "    0.25  2 float32: 400.0 µs against 100.0",
        "    1.00  1 float32: 2.0 µs against 3.0",
        "  0.50 of the copy rate, over 1 of 3 shapes. The worst:",
        "    0.50  2 float32: 400.0 µs against 100.0",
        "  0.40 of the float32 peak, over 1 of 3 shapes. The worst:",
        "    0.40  3 float32: 1000.0 µs",
    ]
