"""The Dirichlet-multinomial operator."""

import pytest
import torch
from operators import (
    assert_close,
    assert_gradients_close,
    dirichlet_args,
    dirichlet_spec,
    need_memory,
    true_dirichlet,
    wide,
)

from kernelgate.ops import dirichlet_multinomial

SIZES = [(1, 1), (3, 2), (0, 5), (129, 7), (33, 128), (65, 129), (2, 70001), (5, 4100)]
SIZES += [(2101, 1028), (1059, 2051), (300001, 8), (1000003, 5), (700001, 33), (200003, 257)]

COUNTS = {
    "digits": lambda shape: torch.randint(0, 10, shape, device="cuda").float(),
    "zeros": lambda shape: torch.zeros(shape, device="cuda"),
    "tiny": lambda shape: 1e-5 * torch.rand(shape, device="cuda"),
    "equal": lambda shape: torch.full(shape, 0.7, device="cuda"),
    "millions": lambda shape: 5e6 * torch.rand(shape, device="cuda"),
    "sparse": lambda shape: dirichlet_spec.sparse_counts(shape, "cuda"),
    "skewed": lambda shape: dirichlet_spec.skewed_counts(shape, "cuda"),
    "one_word": lambda shape: 3e6 * torch.eye(*shape, device="cuda"),
}
LOG_ALPHAS = {"small": (-9.22, -7), "middle": (-2, 4.5), "large": (7, 9.22), "any": (-9.22, 9.22)}
LOG_ALPHAS["largest_in_float32"] = (4.5, 5.49)


def assert_right(counts, log_alpha):
    args = [counts.requires_grad_(), log_alpha.requires_grad_()]
    got, truth = dirichlet_multinomial(*args), true_dirichlet(*(exact := wide(args)))
    assert_close(got, truth, atol=5e-5, rtol=5e-5)
    # Not centred on zero, so that an error which all rows share adds up.
    grad = 1 + torch.randn_like(got)
    true_gradients = torch.autograd.grad(truth, exact, grad.double())
    assert_gradients_close(torch.autograd.grad(got, args, grad), true_gradients)
    alone = dirichlet_multinomial(counts.detach(), log_alpha)
    assert_gradients_close(torch.autograd.grad(alone, log_alpha, grad), true_gradients[1:])


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_any_size_is_right(sizes):
    assert_right(*dirichlet_args(*sizes))


@pytest.mark.parametrize("shape", [(64, 1), (257, 3), (63, 1000), (1100, 2048)], ids=str)
@pytest.mark.parametrize("log_alpha", LOG_ALPHAS)
@pytest.mark.parametrize("counts", COUNTS)
def test_the_whole_range_of_values_is_right(counts, log_alpha, shape):
    values = torch.empty(shape[1], device="cuda").uniform_(*LOG_ALPHAS[log_alpha])
    assert_right(COUNTS[counts](shape), values)


@pytest.mark.parametrize("most", [4, 1000])
@pytest.mark.parametrize(
    "log_alpha", [(4.5, -9.0), (4.5, -5.0), (1.0, -9.0), (1.0, -1.19), (5.4, 3.21)], ids=str
)
def test_the_gradient_is_right_where_one_word_makes_up_nearly_everything(log_alpha, most):
    counts = torch.zeros(65536, 2, device="cuda")
    counts[:, 0].random_(1, most)
    log_alpha = torch.tensor(log_alpha, device="cuda", requires_grad=True)
    got = torch.autograd.grad(dirichlet_multinomial(counts, log_alpha).sum(), log_alpha)
    exact = wide([counts, log_alpha])
    assert_gradients_close(got, torch.autograd.grad(true_dirichlet(*exact).sum(), exact[1]))


@pytest.mark.parametrize("other", [15, 16, 3.5, 1e-5, -0.25, 2**23])
@pytest.mark.parametrize("log_alpha", [(-1, 2), (6, 9)], ids=str)
def test_a_rare_count_among_small_whole_ones_is_right(log_alpha, other):
    counts, values = dirichlet_args(12001, 1001)
    counts[5000::1013, 7::190] = other
    assert_right(counts, values.uniform_(*log_alpha))


def test_a_row_outside_the_domain_is_nan_and_leaves_the_others_alone():
    counts, log_alpha = dirichlet_args(2100, 1024)
    before = dirichlet_multinomial(counts, log_alpha)
    counts[1, 5], counts[2, 0] = float("nan"), -log_alpha[0].exp() - 1.5
    after = dirichlet_multinomial(counts, log_alpha)
    assert after[1:3].isnan().all()
    assert torch.equal(after[3:], before[3:])
    assert after[0] == before[0]


def test_more_than_2_31_elements():
    need_memory(20)
    counts, log_alpha = dirichlet_args(2**21 + 5, 1024)
    args, last = [counts.requires_grad_(), log_alpha.requires_grad_()], slice(-9, None)
    got = dirichlet_multinomial(*args)[last]
    truth = true_dirichlet(*(exact := wide([counts[last], log_alpha])))
    assert_close(got, truth, atol=5e-5, rtol=5e-5)
    grad_counts, grad_log_alpha = torch.autograd.grad(got.sum(), args)
    true_gradients = torch.autograd.grad(truth.sum(), exact)
    assert_gradients_close([grad_counts[last], grad_log_alpha], true_gradients)
