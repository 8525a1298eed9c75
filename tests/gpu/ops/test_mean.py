"""The batch-invariant mean and sum."""

import itertools

import pytest
import torch
from invariant import SLABS, VIEWS, assert_rounded, every_dtype, layouts, randn, same_bits
from operators import need_memory

from kernelgate import ops


def tree_sum(x):
    """The sum over the last dimension, in the documented order."""
    x = x.float()
    while x.shape[-1] > 1:
        x = torch.nn.functional.pad(x, (0, x.shape[-1] % 2))
        x = x[..., 0::2] + x[..., 1::2]
    return x[..., 0]


def tree_mean(x):
    return tree_sum(x) / torch.tensor(float(x.shape[-1]), device=x.device)


@every_dtype
def test_a_sum_has_the_bits_of_the_same_tree(dtype):
    for shape in [*SLABS, (3, 0, 2)]:
        x = randn(*shape, dtype=dtype)
        expected = tree_sum(x.mT) if shape[1] else x.new_zeros(3, 2)
        assert same_bits(ops.sum(x, 1), expected.to(dtype)), shape


def test_gradients_of_a_sum_and_a_mean_are_pytorchs():
    x = randn(3, 4, 5, dtype=torch.bfloat16).requires_grad_()
    for name, dim in itertools.product(["sum", "mean"], [None, -2, (0, 2)]):
        ours, theirs = (getattr(one, name)(x, dim, dtype=torch.float32) for one in (ops, torch))
        given = torch.randn_like(theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, given) for y in (ours, theirs)))


@every_dtype
@pytest.mark.parametrize("length", [1, 2, 7, 8, 49, 256, 1000, 4096, 8200, 8201, 70001, 2**21 + 8])
def test_every_layout_and_batch_gives_the_bits_of_the_balanced_tree(length, dtype):
    for rows in (1, 3, 8, 40, 1031, 4104, 70000):
        if rows * length > 2**27:
            continue
        x = randn(rows, length, dtype=dtype)
        expected = tree_mean(x)
        for view in [x, *layouts(x)]:
            assert same_bits(ops.mean(view, 1, dtype=torch.float32), expected), (
                rows,
                view.stride(),
            )
        assert same_bits(ops.mean(x, -1), expected.to(dtype))


@every_dtype
def test_a_middle_axis_gives_the_bits_of_the_balanced_tree(dtype):
    for shape in SLABS:
        x = randn(*shape, dtype=dtype)
        for view in (x, VIEWS["misaligned"](x).copy_(x)):
            assert same_bits(ops.mean(view, 1, dtype=torch.float32), tree_mean(x.mT)), shape
        assert not ops.mean(torch.full_like(x, -0.0), 1).signbit().any()


@every_dtype
def test_any_dimensions_in_any_layout(dtype):
    x = randn(5, 1, 24, 9, 16, dtype=dtype) + 1
    for dims in (c for count in range(6) for c in itertools.combinations(range(5), count)):
        expected = ops.mean(x, dims, keepdim=True)
        assert_rounded(expected, x.double().mean(dims, keepdim=True), atol=1e-6)
        for view in layouts(x):
            assert same_bits(ops.mean(view, dims[::-1]), expected.view(x.mean(dims).shape))
        for kept in set(range(5)) - set(dims) if dims else ():
            assert same_bits(
                ops.mean(x.narrow(kept, -1, 1), dims, True), expected.narrow(kept, -1, 1)
            )


def test_scalars_empty_tensors_and_expanded_ones():
    for x, dim in [
        (randn(), None),
        (randn(), -1),
        (randn(0, 5), 0),
        (randn(0, 5), 1),
        (randn(3, 0, 5), (0, 2)),
        (randn(0), None),
        (randn(1, 8).expand(300, 8), 0),
        (randn(1, 8).expand(300, 8), 1),
    ]:
        assert_rounded(ops.mean(x, dim), x.double().mean(dim), atol=1e-6)


def test_dtype_casts_the_input_first():
    counts = torch.randint(100, (7, 300), device="cuda")
    assert same_bits(ops.mean(counts, 1, dtype=torch.float32), ops.mean(counts.float(), 1))
    x = randn(7, 300)
    assert same_bits(ops.mean(x, 1, dtype=torch.bfloat16), ops.mean(x.bfloat16(), 1))


def test_a_float16_sum_may_pass_the_largest_float16():
    x = torch.full((4, 3, 5000), 60000.0, device="cuda", dtype=torch.float16)
    assert (ops.mean(x, (0, 2)) == 60000).all()


def test_more_than_2_to_the_32_elements():
    need_memory(24)
    x = torch.zeros(2**16 + 8, 2**16, device="cuda", dtype=torch.bfloat16)
    x[-1] = 2.0**16
    assert ops.mean(x, 1)[-2:].tolist() == [0, 2**16]
    share = 2**16 / len(x)
    for dim in (0, None):
        assert (ops.mean(x, dim, dtype=torch.float32) - share).abs().max() < 1e-6
    assert ops.mean(x.view(-1, 2), 1)[-1] == 2**16
    odd = x.flatten()[-65537 * 65537 :].view(65537, 65537)
    for dim in (0, 1):
        assert same_bits(ops.mean(odd, dim)[-1], ops.mean(odd.select(1 - dim, -1).clone()))
