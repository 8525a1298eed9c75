"""The batch-invariant layer norm and RMS norm."""

import pytest
import torch
from invariant import VIEWS, assert_rounded, every_dtype, layouts, randn, same_bits
from operators import need_memory
from torch.nn import functional

from kernelgate import ops

# Part of a warp, a block, a cluster, and rows that are read twice: in whole words, and not.
WIDTHS = [1, 3, 8, 13, 77, 128, 768, 1001, 1026, 2001, 2056, 4096, 5003, 40000, 50257, 200003]
WIDTHS += [2**20 + 8, 2**20 + 9]
SHORT_LAST_SEGMENT = [15361, 15369, 63489, 63497, 63505]
every_norm = pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])


def parameters(name, width, dtype=torch.float32):
    return [randn(width, dtype=dtype) for _ in range(2 if name == "layer_norm" else 1)]


def ours(name, x, *given):
    return getattr(ops, name)(x, *given, eps=1e-5)


def pytorchs(name, x, *given):
    return getattr(functional, name)(x, x.shape[-1:], *given, eps=1e-5)


def truth(name, *tensors):
    return pytorchs(name, *(t if t is None else t.double() for t in tensors))


@every_norm
@every_dtype
def test_a_row_is_right_and_has_the_same_bits_in_any_batch_and_layout(name, dtype):
    for width in WIDTHS:
        rows = max(11, 2**21 // width + 3)
        x, given = 2 * randn(rows, width, dtype=dtype), parameters(name, width, dtype)
        y = ours(name, x, *given)
        # A few values may lie so close that the rounding of their mean shows.
        assert_rounded(y, truth(name, x, *given), atol=3e-6 if width > 13 else 3e-4)
        for part in (slice(1), slice(1, 2), slice(3, 10), slice(-1, None)):
            assert same_bits(ours(name, x[part].clone(), *given), y[part]), width
        for view in layouts(x[:5]):
            assert same_bits(ours(name, view, *given), y[:5]), (width, view.stride())
        for make in VIEWS.values():
            assert same_bits(ours(name, x[:2], *(make(t).copy_(t) for t in given)), y[:2]), width


@every_norm
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_short_width_and_every_start_in_a_word(name, dtype):
    for width in [*range(14, 560), *range(2030, 2070), *SHORT_LAST_SEGMENT]:
        x, given = randn(67, width, dtype=dtype), parameters(name, width, dtype)
        y = ours(name, x, *given)
        assert_rounded(y, truth(name, x, *given), atol=3e-6)
        assert same_bits(ours(name, x[3:].clone(), *given), y[3:]), width


@every_dtype
@pytest.mark.parametrize("width", [77, 1001, 4096])
def test_the_weight_and_the_bias_may_be_left_out(width, dtype):
    x, vector = randn(2, 3, width, dtype=dtype), randn(width, dtype=dtype)
    for given in [(), (vector,), (None, vector)]:
        assert_rounded(ours("layer_norm", x, *given), truth("layer_norm", x, *given), atol=2e-6)
    tiny, epsilon = x * 1e-3, torch.finfo(torch.float32).eps
    expected = functional.rms_norm(tiny.double(), [width], eps=epsilon)
    assert_rounded(ops.rms_norm(tiny), expected, atol=2e-6)


@every_norm
def test_heads_of_a_fused_projection_are_read_in_place(name):
    heads = randn(2, 50, 3, 6, 128, dtype=torch.bfloat16)[:, :, 1].transpose(1, 2)
    expected = ours(name, heads.contiguous())
    torch.cuda.reset_peak_memory_stats()
    got = ours(name, heads)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < got.nbytes // 2
    assert same_bits(got, expected)


@pytest.mark.parametrize("width", [13, 1000, 5003, 40000, 2**20 + 8])
def test_a_large_offset_costs_only_the_rounding_of_the_mean(width):
    x = randn(9, width) + 1000
    assert_rounded(ours("layer_norm", x), truth("layer_norm", x), atol=1e-4)
    equal = (1000 * randn(9, 1)).repeat(1, width)
    assert not ops.layer_norm(equal).any()


@every_norm
@pytest.mark.parametrize("width", [5, 64, 5003])
def test_nan_stays_in_its_row(name, width):
    x = randn(9, width, dtype=torch.bfloat16)
    expected = ours(name, x)
    x[4, -1] = expected[4] = torch.nan
    torch.testing.assert_close(ours(name, x), expected, atol=0, rtol=0, equal_nan=True)


@every_norm
def test_empty_tensors(name):
    for shape in [(0, 8), (0, 7), (3, 0), (2, 0, 5003)]:
        assert ours(name, randn(*shape), *parameters(name, shape[-1])).shape == shape


@every_norm
@pytest.mark.parametrize("width", [77, 4096])
def test_gradients_are_right_alone_and_in_the_mode(name, width):
    leaves = [t.requires_grad_() for t in (randn(5, 7, width), *parameters(name, width))]
    given = randn(7, 5, width).transpose(0, 1)
    expected = torch.autograd.grad(truth(name, *leaves), leaves, given.double())
    with ops.set_batch_invariant_mode():
        results = [ours(name, *leaves), pytorchs(name, *leaves)]
    assert same_bits(*results)
    for y in results:
        got = torch.autograd.grad(y, leaves, given)
        torch.testing.assert_close(got, expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("width", [4096, 1001])
def test_more_than_2_to_the_32_elements(width):
    need_memory(24)
    x = torch.zeros(2**32 // width + 8, width, device="cuda", dtype=torch.bfloat16)
    x[-3:] = randn(3, width)
    assert same_bits(ops.layer_norm(x)[-3:], ops.layer_norm(x[-3:]))
