"""The grouped product has the bits of one `matmul` for each group."""

import itertools

import pytest
import torch
from invariant import every_dtype, layouts, randn, same_bits
from operators import need_memory

from kernelgate import ops

SIZES = [[1], [0, 7, 0, 0], [64, 64, 1, 129], [700, 3, 1301], [0, 1, 2] * 43]


def ends_of(sizes):
    return torch.tensor([*itertools.accumulate(sizes)], dtype=torch.int32, device="cuda")


def one_by_one(a, b, sizes):
    *groups, rest = a.split([*sizes, len(a) - sum(sizes)])
    return torch.cat([*map(ops.matmul, groups, b), a.new_zeros(len(rest), b.shape[-1])])


@every_dtype
@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: f"{len(sizes)}x{max(sizes)}")
@pytest.mark.parametrize(("n", "k"), [(264, 136), (1, 1), (35, 67), (1536, 256)])
def test_groups_of_rows_and_along_k_have_the_bits_of_matmul(sizes, n, k, dtype):
    rows, ends = sum(sizes) + 5, ends_of(sizes)
    a, b = randn(rows, k, dtype=dtype), randn(len(sizes), k, n, dtype=dtype)
    a[-5:] = torch.nan  # these rows are in no group
    expected = one_by_one(a, b, sizes)
    for left, right in itertools.product(layouts(a), [b, b.mT.contiguous().mT]):
        assert same_bits(ops.grouped_matmul(left, right, ends), expected)

    grad = randn(rows, n, dtype=dtype)
    pairs = zip(a[:-5].split(sizes), grad[:-5].split(sizes), strict=True)
    expected = torch.stack([ops.matmul(x.T, y) for x, y in pairs])
    for left, right in zip(layouts(a.T), layouts(grad), strict=True):
        assert same_bits(ops.grouped_matmul(left, right, ends), expected)


@every_dtype
def test_a_long_k_is_cut_as_matmul_cuts_it(dtype):
    sizes = [40_001, 3, 70_000]
    a, b = randn(9, sum(sizes), dtype=dtype), randn(3, sum(sizes), 24, dtype=dtype)
    assert same_bits(ops.grouped_matmul(a, b, ends_of([4, 0, 3])), one_by_one(a, b, [4, 0, 3]))
    expected = torch.stack([*map(ops.matmul, a.split(sizes, 1), b[0].split(sizes))])
    assert same_bits(ops.grouped_matmul(a, b[0], ends_of(sizes)), expected)


@every_dtype
def test_ends_that_are_out_of_range_are_clamped(dtype):
    a, b = randn(70, 40, dtype=dtype), randn(3, 40, 24, dtype=dtype)
    got = ops.grouped_matmul(a, b, ends_of([-9, 39, 2**30]))
    assert same_bits(got, one_by_one(a, b, [0, 30, 40]))


@pytest.mark.parametrize(
    "shapes",
    [[(96, 64), (3, 64, 32)], [(32, 96), (96, 64)], [(3, 32, 64), (64, 96)]],
    ids=["rows", "depth", "columns"],
)
def test_the_mode_gives_pytorchs_results_and_gradients(shapes):
    a, b = (randn(*shape, dtype=torch.bfloat16).requires_grad_() for shape in shapes)
    ends = ends_of([16, 56, 24])

    def results(function):
        out = function(a, b, ends)
        return out, *torch.autograd.grad(out, (a, b), out.detach())

    expected = results(torch._grouped_mm)
    with ops.set_batch_invariant_mode():
        torch.testing.assert_close(results(torch._grouped_mm), expected)
    if a.dim() == 2:
        torch.testing.assert_close(results(ops.grouped_matmul), expected)


def test_ends_that_descend_stay_inside_a_k_of_over_a_billion():
    need_memory(56)
    depth = 1_500_000_000
    ones = torch.ones(1, 1, dtype=torch.bfloat16, device="cuda")
    got = ops.grouped_matmul(ones.expand(1, depth), ones.expand(depth, 1), ends_of([depth, -depth]))
    assert got[1].item() == 0
