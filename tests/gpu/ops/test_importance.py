"""The importance sampling operator."""

import pytest
from invariant import layouts, same_bits
from operators import assert_close, importance_args, need_memory, true_importance, wide

from kernelgate.ops import importance_sampling


def assert_right(args, atol=1e-4, ess_rtol=1e-4):
    mean, ess = importance_sampling(*args)
    true_mean, true_ess = true_importance(*wide(args))
    assert_close(mean, true_mean, atol=atol, rtol=1e-4)
    assert_close(ess, true_ess, atol=0, rtol=ess_rtol)


@pytest.mark.parametrize("components", [1, 4, 5, 8, 9, 24])
@pytest.mark.parametrize("dim", [0, 1, 2, 3, 4, 7, 16, 17, 64, 65, 128, 129, 256, 257, 513, 4097])
def test_any_size_is_right(dim, components):
    for samples in (1, 131):
        assert_right(importance_args(samples, dim, components))


@pytest.mark.parametrize(
    "sizes",
    [
        (1000003, 3, 2),
        (500009, 16, 3),
        (50021, 128, 8),
        (70001, 130, 3),
        (99, 5001, 40),
        (500009, 3, 17),
        (50021, 64, 33),
        (3000017, 1, 9),
        (1500007, 3, 2),
        (20011, 1001, 7),
        (2003, 4096, 2),
        (301, 20001, 3),
    ],
    ids=str,
)
def test_many_sweeps_of_the_grid_are_right(sizes):
    assert_right(importance_args(*sizes))


@pytest.mark.parametrize("dim", [16, 200])
@pytest.mark.parametrize("components", [2, 11])
def test_weights_that_keep_growing_are_rescaled(dim, components):
    args = importance_args(200003, dim, components)
    args[2] += args[5] * 4 / dim**0.5
    order = ((args[0] - args[4]) / args[5]).sum(1).argsort()
    assert_right([args[0][order], *args[1:]])


@pytest.mark.parametrize("dim", [16, 128, 1000])
@pytest.mark.parametrize("components", [3, 11])
def test_a_distant_target_does_not_underflow(dim, components):
    args = importance_args(4099, dim, components)
    args[2] += 3 * args[5]
    assert_right(args, atol=1e-3, ess_rtol=5e-4)


@pytest.mark.parametrize("dim", [16, 200])
@pytest.mark.parametrize("components", [3, 11])
def test_a_large_common_offset_costs_no_accuracy(dim, components):
    args = importance_args(4099, dim, components)
    for index in (0, 2, 4):
        args[index] += 1e4
    assert_right(args)


@pytest.mark.parametrize("dim", [601, 5001])
def test_a_target_far_broader_than_the_proposal_costs_no_accuracy(dim):
    """Its log-weights have a part in common, of about 100 for each column."""
    args = importance_args(999, dim, 5)
    args[0] = args[4] + (args[0] - args[4]) / dim**0.25
    args[3] *= 1e30
    assert_right(args)


@pytest.mark.parametrize("dim", [16, 200, 601, 5001])
@pytest.mark.parametrize("components", [3, 11])
def test_a_component_of_weight_zero_is_ignored_and_nan_spreads(dim, components):
    args = importance_args(300, dim, components)
    args[1][0] = 0
    assert_right(args)
    args[0][299, 3] = float("nan")
    assert all(output.isnan().all() for output in importance_sampling(*args))


@pytest.mark.parametrize("dim", [2, 3, 7, 64, 300, 1001, 4096, 5001])
def test_every_layout_gives_the_same_bits_with_many_components(dim):
    samples, *densities = importance_args(777, dim, 11)
    expected = importance_sampling(samples, *densities)
    for view in layouts(samples):
        assert all(map(same_bits, importance_sampling(view, *densities), expected))


@pytest.mark.parametrize("dim", [16, 132])
def test_more_than_2_31_elements(dim):
    need_memory(10)
    block, *densities = importance_args(4096, dim, 3)
    repeats = 2**31 // block.numel() + 1
    true_mean, true_ess = true_importance(*wide([block, *densities]))
    samples = block.repeat(repeats, 1)
    mean, ess = importance_sampling(samples, *densities)
    assert_close(mean, true_mean, atol=1e-4, rtol=1e-4)
    assert_close(ess, true_ess * repeats, atol=0, rtol=1e-4)
    samples[-1, -1] = float("nan")
    assert importance_sampling(samples, *densities)[1].isnan()
