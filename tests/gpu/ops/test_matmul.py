"""The batch-invariant matrix product."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from invariant import assert_rounded, every_dtype, layouts, randn, same_bits
from operators import need_memory, tile_shapes
from torch.profiler import ProfilerActivity, profile

from kernelgate import ops

# With and without a partner block, whole and cut at each edge.
SHAPES = [
    (1, 1, 1),
    (1, 4096, 512),
    (3, 5, 7),
    (3, 1601, 4612),
    (4099, 1, 131),
    (16, 1024, 320),
    (17, 4099, 131),
    (40, 8200, 200),
    (64, 4096, 264),
    (64, 16400, 72),
    (129, 257, 65),
    (199, 1128, 1000),
    (512, 4096, 136),
    (1100, 2000, 96),
    (2048, 2048, 328),
    (4300, 4104, 70),
    (293, 16384, 520),
    *tile_shapes(torch.bfloat16),
    *tile_shapes(torch.float32),
]


def assert_right(got, a, b):
    assert_rounded(got, a.double() @ b.double(), atol=1e-6 * a.shape[-1])


@every_dtype
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_it_is_right_and_every_layout_gives_the_same_bits(m, n, k, dtype):
    a, b, bias = randn(m, k, dtype=dtype), randn(k, n, dtype=dtype), randn(n, dtype=dtype)
    expected = ops.matmul(a, b)
    assert_right(expected, a, b)
    for left, right in itertools.product(list(layouts(a)), list(layouts(b))):
        assert same_bits(ops.matmul(left, right), expected), (left.stride(), right.stride())
    for view in layouts(bias):
        assert same_bits(ops.matmul(a, b, view), expected + bias)


@pytest.mark.parametrize(("m", "n", "k"), [(2707, 4096, 4096), (1365, 8192, 8192)])
def test_a_product_in_two_launches_keeps_its_bits_and_its_place_in_the_stream(m, n, k):
    a, b = randn(m, k, dtype=torch.bfloat16), randn(k, n, dtype=torch.bfloat16) / k**0.5
    bias = randn(n, dtype=torch.bfloat16)

    def chain(x):
        for _ in range(6):
            x = ops.matmul(x, b, bias)
        return x

    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as recorded:
        got = chain(a)
        torch.cuda.synchronize()
    assert same_bits(got, torch.cat([chain(rows) for rows in a.split(200)]))
    if torch.cuda.get_device_properties().multi_processor_count == 132:  # H100 SXM and H200
        assert sum("multiply_tiles" in event.name for event in recorded.events()) == 12


@every_dtype
@pytest.mark.parametrize(("n", "k"), [(4096, 1096), (1000, 4096), (50257, 136)])
def test_a_row_has_the_same_bits_in_any_batch(n, k, dtype):
    a, weight = randn(2600, k, dtype=dtype), randn(n, k, dtype=dtype)
    expected = ops.matmul(a, weight.T)
    for m in [*range(1, 70), *range(70, 2600, 53)]:
        rows = torch.randperm(len(a), device="cuda")[:m]
        assert same_bits(ops.matmul(a[rows], weight.T), expected[rows]), m


@every_dtype
def test_columns_zeros_after_k_and_swapped_operands_keep_the_bits(dtype):
    a, b = randn(300, 520, dtype=dtype), randn(520, 700, dtype=dtype)
    expected = ops.matmul(a, b)
    assert same_bits(ops.matmul(a, b[:, 5:38]), expected[:, 5:38])
    assert same_bits(ops.matmul(b.T, a.T).T, expected)
    longer = torch.nn.functional.pad(a, (0, 333)), torch.cat([b, randn(333, 700, dtype=dtype)])
    assert same_bits(ops.matmul(*longer), expected)


@every_dtype
def test_each_matrix_of_a_batch_is_its_own_product(dtype):
    sizes = random.Random(0)
    for _ in range(25):
        batch, m, n, k = (sizes.choice([1, 2, 7, 24, 64, 130, 264]) for _ in range(4))
        a, b = randn(batch, m, k, dtype=dtype), randn(batch, k, n, dtype=dtype)
        expected = ops.matmul(a, b)
        assert_right(expected, a, b)
        assert same_bits(ops.matmul(a[-1], b[-1]), expected[-1])
        for left, right in zip(layouts(a), layouts(b), strict=True):
            assert same_bits(ops.matmul(left, right), expected), (batch, m, n, k)


@every_dtype
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 9, 16), (16, 8)),
        ((9, 16), (3, 16, 8)),
        ((2, 1, 9, 15), (3, 15, 8)),
        ((70001, 2, 8), (70001, 8, 3)),
        ((0, 8), (8, 5)),
        ((4, 8), (8, 0)),
        ((4, 0), (0, 5)),
        ((3000, 0), (0, 3000)),
        ((2, 4, 0), (0, 5)),
        ((0, 4, 8), (0, 8, 5)),
        ((2, 4, 0), (2, 0, 5)),
    ],
)
def test_batches_broadcast_and_any_size_may_be_zero(left, right, dtype):
    a, b = randn(*left, dtype=dtype), randn(*right, dtype=dtype)
    bias = randn(right[-1], dtype=dtype)
    assert_right(ops.matmul(a, b), a, b)
    assert same_bits(ops.matmul(a, b, bias), ops.matmul(a, b) + bias)


@every_dtype
def test_expanded_and_overlapping_operands(dtype):
    b = randn(64, 2000, dtype=dtype)
    for a in (
        randn(1, 64, dtype=dtype).expand(1500, 64),
        randn(1500, 1, dtype=dtype).expand(1500, 64),
        randn(13000, dtype=dtype).unfold(0, 64, 8),
    ):
        assert same_bits(ops.matmul(a, b), ops.matmul(a.contiguous(), b))


@every_dtype
def test_nan_and_infinity_stay_in_their_row(dtype):
    a, b = randn(20, 77, dtype=dtype), randn(77, 90, dtype=dtype)
    a[3, 76], a[9, 0] = torch.nan, torch.inf
    assert_right(ops.matmul(a, b), a, b)


def test_float32_is_not_tf32():
    row = torch.arange(8192.0, device="cuda")[None]
    for m in (1, 4096):
        assert torch.equal(ops.matmul(torch.ones(m, 1, device="cuda"), row), row.expand(m, -1))


@every_dtype
def test_a_transposed_weight_is_not_copied(dtype):
    weight = randn(4096, 4096, dtype=dtype)
    for m in (1, 2048):
        a = randn(m, 4096, dtype=dtype)
        torch.cuda.reset_peak_memory_stats()
        result = ops.matmul(a, weight.T)
        assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
        del result, a


def test_a_new_thread_can_call_it():
    a = randn(64, 64, dtype=torch.bfloat16)
    expected = ops.matmul(a, a)
    with ThreadPoolExecutor(1) as pool:
        assert same_bits(pool.submit(ops.matmul, a, a).result(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(65544, 65544, 8), (2**20 + 8, 8, 4096), (8, 2**20 + 8, 4096), (2**31 + 8, 1, 2)],
)
def test_more_than_2_to_the_32_elements(m, n, k, dtype):
    need_memory(48)
    a = torch.empty(m, k, device="cuda", dtype=dtype).normal_()
    b = torch.empty(n, k, device="cuda", dtype=dtype).normal_().T
    assert_right(ops.matmul(a, b)[-20:, -20:], a[-20:], b[:, -20:])
