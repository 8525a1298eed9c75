"""Products with a long K: their error is bounded, and splitting K does not change their bits."""

import pytest
import torch
from invariant import every_dtype, layouts, randn, same_bits
from torch.nn.functional import pad

from kernelgate import ops

VALUES = {
    "uniform": lambda *shape: torch.rand(shape, device="cuda"),
    "normal": lambda *shape: torch.randn(shape, device="cuda"),
    "equal": lambda *shape: torch.full(shape, 0.1, device="cuda"),
}
# Values of K at and next to the end of a segment, of each kind of part, and of a group of parts.
DEPTHS = [511, 512, 513, 1040, 4096, 16384, 16385, 32768, 32776, 70001, 524292, 2**20 + 8]


def test_a_dot_of_ones_counts_past_2_to_the_24():
    for dtype, count in [(torch.float32, 2**25), (torch.bfloat16, 2**30)]:
        ones = torch.ones(count, device="cuda", dtype=dtype)
        with ops.set_batch_invariant_mode():
            assert torch.dot(ones, ones) == count


@every_dtype
@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 1, 2**14), (1, 1, 2**24), (8, 1, 2**22), (16, 24, 2**20), (600, 520, 2**17)],
)
def test_the_error_does_not_grow_with_k(m, n, k, values, dtype):
    a, b = ((VALUES[values](*shape) / 16).to(dtype) for shape in [(m, k), (k, n)])
    truth = a.double() @ b.double()
    # Signed terms cancel, so their error is compared with the size of a typical result.
    scale = k**0.5 / 256 if values == "normal" else truth
    error = ((ops.matmul(a, b) - truth).abs() / (scale + truth.abs()) * 2).max()
    # Equal terms all round the same way within a segment.
    in_float32 = {"uniform": 4e-7, "normal": 4e-6, "equal": 8e-6}[values]
    assert error <= (in_float32 if dtype == torch.float32 else torch.finfo(dtype).eps)


@every_dtype
@pytest.mark.parametrize("k", DEPTHS)
def test_dot_mv_and_mm_have_the_same_bits_and_zeros_after_k_change_none(k, dtype):
    a, b = randn(70, k, dtype=dtype), randn(k, 37, dtype=dtype) / 64
    expected, column = ops.matmul(a, b), b[:, 5].contiguous()
    with ops.set_batch_invariant_mode():
        assert same_bits(torch.mv(a, column), expected[:, 5])
        assert same_bits(a[3] @ b, expected[3])
        assert same_bits(torch.dot(a[3], b[:, 5]), expected[3, 5])
        for zeros in (0, 1, 512, 40000, 2**21):
            longer = pad(a[3], (0, zeros)), pad(column, (0, zeros))
            assert same_bits(torch.dot(*longer), expected[3, 5]), zeros
        assert same_bits(pad(a, (0, 40000)) @ pad(b, (0, 0, 0, 40000), value=1), expected)


@every_dtype
@pytest.mark.parametrize(
    ("batch", "m", "n"), [(3, 1, 1), (3, 9, 5), (2, 200, 136), (1, 1100, 2000)]
)
def test_every_layout_batch_and_bias_keeps_the_bits_of_a_long_product(batch, m, n, dtype):
    k = 33352
    a, b = randn(batch, m, k, dtype=dtype), randn(batch, k, n, dtype=dtype) / 128
    expected, bias = ops.matmul(a, b), randn(n, dtype=dtype)
    tolerance = max(torch.finfo(dtype).eps, 1e-5)
    truth = a.double() @ b.double()
    torch.testing.assert_close(expected.double(), truth, atol=tolerance, rtol=tolerance)
    for left, right in zip(layouts(a), layouts(b), strict=True):
        assert same_bits(ops.matmul(left, right, bias), expected + bias)
    for rows in (1, 16, 64, 500):
        assert same_bits(ops.matmul(a[-1, -rows:], b[-1]), expected[-1, -rows:])
    assert same_bits(ops.matmul(a[0, :2], b[0, :, :2]), expected[0, :2, :2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(6001, 7003), (3, 4100, 4104)], ids=str)
def test_the_sums_of_the_parts_take_at_most_256_mib(shape, dtype):
    *batch, m, n = shape
    a, weight = randn(*batch, m, 32832, dtype=dtype), randn(*batch, n, 32832, dtype=dtype)
    bias = randn(n, dtype=dtype)
    torch.cuda.reset_peak_memory_stats()
    got = ops.matmul(a, weight.mT, bias)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 2**28 + 2**21
    rows = torch.arange(m - 1, 0, -97, device="cuda")
    assert same_bits(got[..., rows, :], ops.matmul(a[..., rows, :], weight.mT, bias))


def test_a_result_that_rounds_to_minus_zero_stays_so_when_k_has_parts():
    a = torch.zeros(2, 32776, dtype=torch.float16, device="cuda")
    a[:, 0] = 2**-14
    expected = ops.matmul(a[:, :8], -a[:, :8].T)
    assert expected.signbit().all()
    assert same_bits(ops.matmul(a, -a.T), expected)
