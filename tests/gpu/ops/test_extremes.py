"""Extreme but valid arguments: where PyTorch is finite, our error is about as small as its own."""

import pytest
import torch
from invariant import every_dtype, randn
from operators import (
    dirichlet_args,
    importance_args,
    reparam_args,
    reparam_spec,
    true_dirichlet,
    true_importance,
    true_log_q,
    wide,
)

from kernelgate import ops

FLOAT32 = torch.finfo(torch.float32)


def assert_as_close(got, theirs, truth, rtol, floor=0.0):
    """Within `rtol` of the largest true value, or of `floor`, plus four times PyTorch's error."""
    known = theirs.isfinite() & truth.isfinite()
    assert known.any()
    ours, allowed = ((x.double() - truth)[known].abs().max() for x in (got, theirs))
    assert ours <= 4 * allowed + rtol * max(floor, truth[known].abs().max())


def test_importance_sampling_of_a_sharp_target_is_its_likeliest_sample():
    ones = torch.ones(256, device="cuda")
    for seed in range(100):
        torch.manual_seed(seed)
        args = [randn(64, 256), ones[:3] / 3, randn(3, 256), 1e-4 * ones.expand(3, -1), 0 * ones]
        got, truth = ops.importance_sampling(*args, ones), true_importance(*wide([*args, ones]))
        torch.testing.assert_close(wide(got), list(truth), atol=1e-6, rtol=1e-6)


# Each takes the samples, the weights, and the target's and proposal's means and deviations.
IMPORTANCE = {
    "sharp": lambda x, w, m, s, c, q: (x, w, m, s * 1e-4, c, q),
    "sharpest": lambda x, w, m, s, c, q: (x, w, m, s * 1e-15, c, q),
    "sharp_and_hit": lambda x, w, m, s, c, q: (m[0] + 1e-5 * (x - c), w, m, s * 1e-5, c, q),
    "one_sharp_column": lambda x, w, m, s, c, q: (x, w, m, s.index_fill(1, last(s), 1e-3), c, q),
    "broad": lambda x, w, m, s, c, q: (x, w, m, s * 1e20, c, q),
    "distant_target": lambda x, w, m, s, c, q: (x, w, m + 1e5, s, c, q),
    "distant_proposal": lambda x, w, m, s, c, q: (x, w, m, s, c + 1e6, q * 1e6),
    "sharp_proposal": lambda x, w, m, s, c, q: (x, w, m, s, c, q * 1e-5),
    "tiny_units": lambda x, w, m, s, c, q: (x * 1e-30, w, *(1e-30 * t for t in (m, s, c, q))),
    "huge_units": lambda x, w, m, s, c, q: (x * 1e30, w, *(1e30 * t for t in (m, s, c, q))),
    "unlike_units": lambda x, w, m, s, c, q: (x * 1e-20, w, m, s * 1e20, c * 1e-20, q * 1e-20),
    "huge_values": lambda x, w, m, s, c, q: (x + 1e37, w, m * 0 + 1e37, s, c * 0 + 1e37, q),
    "subnormal_weights": lambda x, w, m, s, c, q: (x, w * 1e-40, m, s, c, q),
    "huge_weights": lambda x, w, m, s, c, q: (x, w * 1e38, m, s, c, q),
    "equal_samples": lambda x, w, m, s, c, q: (x[:1].expand_as(x), w, m, s * 1e-4, c, q),
    "outlier": lambda x, w, m, s, c, q: (x.index_fill(0, last(x.T), 1e10), w, m, s, c, 2 * q),
}


def last(matrix):
    return torch.tensor([matrix.shape[1] - 1], device="cuda")


@pytest.mark.parametrize("change", IMPORTANCE)
def test_importance_sampling_is_accurate_on_extreme_arguments(change):
    for sizes in [
        (5003, 1, 1),
        (777, 16, 3),
        (777, 128, 8),
        (777, 5, 9),
        (777, 100, 20),
        (40001, 256, 3),
        (301, 601, 11),
        (99, 5001, 5),
    ]:
        args = IMPORTANCE[change](*importance_args(*sizes))
        results = ops.importance_sampling(*args), true_importance(*args)
        for outputs in zip(*results, true_importance(*wide(args)), strict=True):
            assert_as_close(*outputs, rtol=2e-4)


@pytest.mark.parametrize("counts", [1e-30, 1, 1e6, 1e15])
@pytest.mark.parametrize(
    "low_high", [(-87, -60), (-87, 5), (-25, -15), (10, 20), (-40, 20)], ids=str
)
def test_dirichlet_multinomial_is_accurate_on_extreme_arguments(low_high, counts):
    for sizes in [(33, 5), (1100, 2048)]:
        digits, log_alpha = dirichlet_args(*sizes)
        args = [(digits * counts).requires_grad_(), log_alpha.uniform_(*low_high).requires_grad_()]
        results = []
        for function, given in [
            (ops.dirichlet_multinomial, args),
            (true_dirichlet, args),
            (true_dirichlet, wide(args)),
        ]:
            output = function(*given)
            results.append([output, *torch.autograd.grad(output.sum(), given)])
        for got, theirs, truth in zip(*results, strict=True):
            assert got[truth.abs() < FLOAT32.max / 2].isfinite().all()
            if theirs.isfinite().any():
                assert_as_close(got, theirs, truth, rtol=1e-4, floor=1)


REPARAM = {
    "narrow": lambda mu, log_var, logits: (mu * 1e-17, log_var - 80, logits),
    "narrower_than_rounding": lambda mu, log_var, logits: (mu, log_var - 60, logits),
    "broad": lambda mu, log_var, logits: (mu, log_var + 80, logits),
    "every_width": lambda mu, log_var, logits: (mu * 0, log_var.uniform_(-60, 60), logits),
    "far_apart": lambda mu, log_var, logits: (mu * 1e18, log_var, logits),
    "large_offset": lambda mu, log_var, logits: (mu + 1e6, log_var, logits),
    "lowest_logits": lambda mu, log_var, logits: (mu, log_var, logits.fill_(FLOAT32.min)),
    "highest_logits": lambda mu, log_var, logits: (mu, log_var, logits.fill_(FLOAT32.max)),
    "distant_logits": lambda mu, log_var, logits: (mu, log_var, logits * 1e37),
}


@pytest.mark.parametrize("change", REPARAM)
def test_mixture_reparam_is_accurate_on_extreme_arguments(change):
    for sizes in [(301, 1, 3), (301, 5, 20), (3, 2, 100_003), (2, 100_003, 1)]:
        args = [arg.requires_grad_() for arg in REPARAM[change](*reparam_args(*sizes))]
        z, log_q = ops.mixture_reparam(*args)
        chosen = torch.autograd.grad(z.sum(), args[0], retain_graph=True)[0][..., 0].argmax(1)
        results = [[log_q, *torch.autograd.grad(log_q.sum(), args)]]
        for given in (args, wide(args)):
            centre, std = reparam_spec.component(*given[:2], chosen)
            path = centre + std * ((z - centre) / std).detach()
            density = true_log_q(z.detach() + (path - path.detach()), *given)
            results.append([density, *torch.autograd.grad(density.sum(), given)])
        for got, theirs, truth in zip(*results, strict=True):
            assert got.isfinite().all()
            if theirs.isfinite().any():
                assert_as_close(got, theirs, truth, rtol=1e-4, floor=1)


ROWS = {
    "whole_range": lambda x, info: x.clamp(-2, 2) / 2 * info.max,
    "near_the_top": lambda x, info: (x.abs() + 8).reciprocal() * info.max / x.shape[1],
    "subnormal": lambda x, info: x * info.smallest_normal / 4,
    "offset": lambda x, info: x + 1000,
    "spread": lambda x, info: x * 30,
    "equal": lambda x, info: x * 0 + 0.1,
    "periodic": lambda x, info: (torch.arange(x.shape[1], device="cuda") % 7 / 3).expand_as(x),
    "one_outlier": lambda x, info: x.index_fill(1, last(x), 6e4),
}
ROW_CASES = [(name, change) for name in ("log_softmax", "softmax", "mean") for change in ROWS]
# Whether such a row's sum leaves float32's range depends on its order, in PyTorch too.
ROW_CASES.remove(("mean", "whole_range"))


@every_dtype
@pytest.mark.parametrize(("name", "change"), ROW_CASES)
def test_row_operators_are_accurate_on_extreme_values(name, change, dtype):
    info = torch.finfo(dtype)
    for shape in [(9, 3), (9, 5001), (2, 2**24 + 3)]:
        x = ROWS[change](randn(*shape), info).to(dtype)
        theirs, truth = (getattr(torch, name)(given, -1) for given in (x, x.double()))
        if theirs.isfinite().any():
            rtol = max(info.eps, 1e-6)
            floor = info.smallest_normal
            assert_as_close(getattr(ops, name)(x, -1), theirs, truth, rtol, floor)


def test_a_mean_whose_sum_leaves_float32_is_infinite_as_in_pytorch():
    x = torch.full((3, 5000), FLOAT32.max, device="cuda")
    assert ops.mean(x, 1).tolist() == x.mean(1).tolist() == [torch.inf] * 3


@every_dtype
@pytest.mark.parametrize("sizes", [(3, 5, 70), (300, 520, 1000), (1, 1, 40000)], ids=str)
def test_matmul_at_the_ends_of_the_range(sizes, dtype):
    (m, n, k), info = sizes, torch.finfo(dtype)
    small, large = info.smallest_normal, info.max
    for left, right in [
        (small / 8, large / 8),
        (small**0.5 / 8, small**0.5 / 8),
        (large**0.5 / 8, large**0.5 / k**0.5),
    ]:
        a, b = (randn(m, k) * left).to(dtype), (randn(k, n) * right).to(dtype)
        truth, rtol = a.double() @ b.double(), max(info.eps, 2e-6)
        assert_as_close(
            ops.matmul(a, b), a @ b, truth, rtol, floor=k**0.5 * max(left * right, small)
        )
