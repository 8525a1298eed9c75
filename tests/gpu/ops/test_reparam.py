"""The mixture reparameterisation operator."""

import pytest
import torch
from invariant import VIEWS
from operators import (
    assert_close,
    assert_gradients_close,
    need_memory,
    reparam_args,
    reparam_spec,
    true_log_q,
    wide,
)

from kernelgate.correctness.randomness import judge_uniforms
from kernelgate.ops import mixture_reparam

SIZES = [(1, 1, 1), (0, 3, 4), (131, 2, 3), (33, 4, 128), (65, 5, 129), (9, 300, 8), (3, 3, 9001)]
SIZES += [(5003, 8, 16), (9001, 2, 260), (40001, 1, 100), (40001, 3, 65)]
SIZES += [(70001, 4, 1), (70001, 11, 2), (70001, 1, 6), (20001, 128, 3), (20001, 15, 35)]


def chosen_components(z, mu):
    """Finds each row's component: z depends on the mean of that component and of no other."""
    return torch.autograd.grad(z.sum(), mu, retain_graph=True)[0][..., 0].argmax(1)


def assert_right(args, rows=slice(None)):
    args = [arg.requires_grad_() for arg in args]
    z, log_q = (output[rows] for output in mixture_reparam(*args))
    exact = mu, log_var, logits = wide([args[0][rows], args[1][rows], args[2]])
    centre, std = reparam_spec.component(mu, log_var, chosen_components(z, args[0])[rows])
    noise = ((z - centre) / std).detach()
    assert (noise.abs() < 7).all()
    true_z = centre + std * noise
    truth = true_log_q(true_z, mu, log_var, logits)
    assert_close(log_q, truth, atol=1e-4, rtol=1e-5)

    grads = [torch.randn_like(z), torch.randn_like(log_q)]
    grad_mu, grad_log_var, grad_logits = torch.autograd.grad([z, log_q], args, grads)
    true_gradients = torch.autograd.grad([true_z, truth], exact, wide(grads))
    assert_gradients_close([grad_mu[rows], grad_log_var[rows], grad_logits], true_gradients)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_any_size_is_right(sizes):
    assert_right(reparam_args(*sizes))


def test_extreme_variances_and_logits_are_right():
    mu, log_var, logits = reparam_args(501, 4, 12)
    logits[:3] = torch.tensor([1000, 999, -float("inf")])
    assert_right([mu * 0, log_var.uniform_(-20, 20), logits])


def test_no_columns_give_a_density_of_one():
    z, log_q = mixture_reparam(*reparam_args(5, 3, 0))
    assert z.shape == (5, 0)
    assert log_q.abs().max() < 1e-6


def test_two_dimensional_inputs_are_one_gaussian_whatever_the_logits():
    mu, log_var, logits = *reparam_args(9, 1, 6)[:2], torch.randn(4, device="cuda")
    torch.manual_seed(1)
    stacked = mixture_reparam(mu, log_var)
    torch.manual_seed(1)
    flat = mixture_reparam(mu[:, 0], log_var[:, 0], logits)
    assert all(map(torch.equal, flat, stacked))


@pytest.mark.parametrize("sizes", [(50001, 7, 3), (5001, 33, 21)], ids=str)
def test_the_draws_do_not_depend_on_the_layout(sizes):
    mu, log_var, logits = reparam_args(*sizes)
    results = []
    for view in (mu, VIEWS["misaligned"](mu).copy_(mu), VIEWS["padded"](mu).copy_(mu)):
        torch.manual_seed(1)
        results.append(mixture_reparam(view, log_var, logits))
    for z, log_q in results[1:]:
        assert torch.equal(z, results[0][0])
        torch.testing.assert_close(log_q, results[0][1], atol=1e-5, rtol=1e-5)


def test_logits_get_no_gradient_through_z():
    mu, log_var, logits = reparam_args()
    z, _ = mixture_reparam(mu, log_var, logits.requires_grad_())
    assert not torch.autograd.grad(z.sum(), logits)[0].any()


@pytest.mark.parametrize(("components", "dim"), [(3, 1), (70, 2), (7, 130)])
def test_a_million_rows_follow_the_weights_and_the_normal(components, dim):
    logits = 2 * torch.randn(components, device="cuda")
    logits[1] = -float("inf")
    rows = 2**20 // max(1, dim // 8)
    centres = 100.0 * torch.arange(components, device="cuda")
    mu = centres[:, None].expand(rows, components, dim)
    z = mixture_reparam(mu, mu.new_zeros(()).expand(mu.shape), logits)[0].double()
    chosen = (z[:, 0] / 100).round().long()
    assert not (chosen == 1).any()
    weights = logits.double().softmax(0)
    place = weights.cumsum(0)[chosen] - weights[chosen] * torch.rand(rows, device="cuda")
    noise = torch.special.ndtr(z - centres[chosen, None])
    assert judge_uniforms(torch.cat([noise, place.clamp(0, 1)[:, None]], 1)[None]) is None


def test_more_than_2_31_elements():
    need_memory(68)
    assert_right(reparam_args(2**21 + 3, 8, 128), rows=slice(-9, None))


def test_more_than_2_31_outputs():
    need_memory(12)
    zeros = torch.zeros((), device="cuda").expand(2**24 + 3, 128)
    z, log_q = mixture_reparam(zeros, zeros)
    last = wide([z[-9:], zeros[-9:, None], zeros[-9:, None], zeros[0, :1]])
    assert_close(log_q[-9:], true_log_q(*last), atol=1e-4, rtol=1e-5)
    assert not torch.equal(z[-3:], z[:3])
