"""The batch-invariant softmax and log-softmax."""

import subprocess
import sys

import pytest
import torch
from invariant import (
    SLABS,
    VIEWS,
    assert_rounded,
    every_dtype,
    in_aligned_rows,
    layouts,
    randn,
    same_bits,
)
from operators import need_memory

from kernelgate import ops

both = pytest.mark.parametrize("name", ["log_softmax", "softmax"])

# Widths around what fits in part of a warp, a warp, a block, a cluster and the whole GPU.
WIDTHS = [1, 2, 4, 7, 8, 33, 128, 136, 256, 264, 513, 1024, 1032, 2048, 2056, 8192, 8200, 16392]
WIDTHS += [50257, 131072, 151936, 262152, 524288, 524296, 1_000_000, 2**20 + 8]
# Odd rows start at every place in a word. These end just before and after a stripe or a segment.
WIDTHS += [1025, 1279, 2047, 2049, 4099]


def assert_right(name, got, x, dim=-1):
    truth = getattr(torch, name)(x.double(), dim)
    if name == "softmax" and got.dtype == torch.float32:
        torch.testing.assert_close(got.double(), truth, atol=1e-37, rtol=1e-5, equal_nan=True)
    else:
        assert_rounded(
            got,
            truth,
            atol=4e-6 if name == "log_softmax" else 2e-6 * float(truth.nan_to_num().max()),
        )


@both
@every_dtype
def test_it_is_right_and_every_layout_and_batch_gives_the_same_bits(name, dtype):
    kernel = getattr(ops, name)
    for width in WIDTHS:
        x = 3 * randn(37 if width < 2**18 else 11, width, dtype=dtype)
        x[1, 1::3] = x[2, : width // 2] = -torch.inf
        expected = kernel(x)
        assert_right(name, expected, x)
        for view in layouts(x):
            assert same_bits(kernel(view), expected), (width, view.stride())
        for rows in (slice(2, 3), slice(1, 6), slice(3, None)):
            assert same_bits(kernel(x[rows]), expected[rows]), (width, rows)


@both
@every_dtype
def test_masked_columns_after_a_row_keep_its_bits(name, dtype):
    kernel = getattr(ops, name)
    for width in (5, 100, 1500, 40000):
        x = randn(9, width, dtype=dtype)
        for longer in filter(lambda other: other > width, WIDTHS):
            for mask in (-torch.inf, torch.finfo(dtype).min):
                padded = torch.nn.functional.pad(x, (0, longer - width), value=mask)
                assert same_bits(kernel(padded)[:, :width], kernel(x)), (width, longer)


@both
@every_dtype
@pytest.mark.parametrize("width", [2, 3, 4, 1000, 40000, 2**20 + 8])
def test_extreme_rows_give_what_pytorch_gives(name, width, dtype):
    x, info = randn(6, width, dtype=dtype), torch.finfo(dtype)
    x[0], x[1], x[2, :-1] = -torch.inf, info.min, -torch.inf
    x[3, -1], x[4, 0] = torch.nan, torch.inf
    x[5] += 10000
    assert_right(name, getattr(ops, name)(x), x)
    assert_right(name, getattr(ops, name)(x.T, 0), x.T, 0)
    wide = x.T.repeat(1, 9)
    assert_right(name, getattr(ops, name)(wide, 0), wide, 0)


@both
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_float32_result_of_16_bit_rows_has_the_bits_of_their_float32_copy(name, dtype):
    kernel = getattr(ops, name)
    for width in [*WIDTHS, 4, 12, 24, 1001]:
        x = 3 * randn(7, width, dtype=dtype)
        x[1, 1::3] = -torch.inf
        expected = kernel(x.float())
        assert_right(name, expected, x)
        for view in [x, *layouts(x)]:
            assert same_bits(kernel(view, dtype=torch.float32), expected), (width, view.stride())
        assert same_bits(kernel(x[5:6], dtype=torch.float32), expected[5:6])


@both
def test_any_dimension_of_any_shape(name):
    x = randn(3, 4, 5, 6, 7)[:, ::2, 1:, ::3]
    for dim in range(-5, 5):
        assert_right(name, getattr(ops, name)(x, dim), x, dim)
    assert_right(name, getattr(ops, name)(scalar := randn(), 0), scalar, 0)
    for shape in [(0, 5), (5, 0), (0,)]:
        assert getattr(ops, name)(randn(*shape)).shape == shape


@both
@every_dtype
def test_a_row_has_the_same_bits_along_any_axis(name, dtype):
    kernel = getattr(ops, name)
    for shape in SLABS:
        x = 3 * randn(*shape, dtype=dtype)
        x[0, 1::3] = -torch.inf
        expected = kernel(in_aligned_rows(x.mT)).mT
        assert_right(name, expected, x, 1)
        for view in (x, VIEWS["misaligned"](x).copy_(x), x.mT.contiguous().mT):
            got = kernel(view, 1)
            assert got.is_contiguous()
            assert same_bits(got, expected), (shape, view.stride())
        assert same_bits(kernel(x, 1, torch.float32), kernel(x.float().mT).mT), shape


@both
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_the_gradient_along_any_axis(name, dim):
    x, given = randn(5, 77, 3).requires_grad_(), randn(5, 77, 3)
    got, truth = (
        torch.autograd.grad(function(x, dim), x, given)[0]
        for function in (getattr(ops, name), getattr(torch, name))
    )
    torch.testing.assert_close(got, truth)


def test_a_row_that_spans_a_cluster_can_be_captured():
    expected = ops.log_softmax(x := randn(3, 131072))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = ops.log_softmax(x)
    graph.replay()
    assert same_bits(captured, expected)


def test_a_part_of_the_gpu_too_small_for_a_cluster_gives_the_same_bits():
    script = """
import torch
from torch.cuda.green_contexts import GreenContext
from kernelgate import ops
x = torch.randn(3, 524288, device="cuda")
expected, columns = ops.log_softmax(x).cpu(), x.view(-1, 64).bfloat16()
of_columns = ops.log_softmax(columns, 0).cpu()
part = GreenContext.create(num_sms=8, device_id=0)
with torch.cuda.stream(part.Stream()):
    assert torch.equal(ops.log_softmax(x).cpu(), expected)
    assert torch.equal(ops.log_softmax(columns, 0).cpu(), of_columns)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("shape", [(2**22 + 1, 1024), (2**15 + 1, 2**17), (2**31 + 9, 2)])
def test_more_than_2_to_the_32_elements(shape):
    need_memory(20)
    x = torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_()
    assert_right("log_softmax", ops.log_softmax(x)[-3:], x[-3:])


@pytest.mark.parametrize("shape", [(3, 2**31 // 3 + 1), (2**30 + 9, 2), (2**24 + 9, 131)])
def test_more_than_2_to_the_31_elements_in_columns(shape):
    need_memory(12)
    x = torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_()
    assert same_bits(ops.log_softmax(x, 0)[-3:, -1], ops.log_softmax(x[:, -1])[-3:])
