"""Layouts and comparisons for the tests of the batch-invariant operators."""

import pytest
import torch

from kernelgate.problem.tensors import bits_of

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)

VIEWS = {
    "misaligned": lambda t: t.new_empty(t.numel() + 1)[1:].view(t.shape),
    "every_other": lambda t: t.new_empty(*t.shape, 2)[..., 1],
    "padded": lambda t: t.new_empty(*t.shape[:-1], t.shape[-1] + 4)[..., :-4],
    "reversed_axes": lambda t: t.new_empty(t.shape[::-1]).permute(*range(t.dim())[::-1]),
}

# For a reduction over the middle axis: short and long rows, with few and many after them.
SLABS = [(3001, 2, 1), (999, 77, 1), (40, 197, 1), (5, 70001, 1), (700, 3, 3), (33, 130, 5)]
SLABS += [(2, 40003, 3), (3, 1024, 16), (2, 2048, 24), (2, 5, 9001), (2, 300, 1000), (2, 4100, 77)]
SLABS += [(99, 7, 131), (1, 13, 70002), (77, 16, 70), (3, 600, 70), (2, 1500, 258), (1, 33, 40001)]
SLABS += [(999, 4, 1), (300001, 33, 1), (9001, 2101, 1), (50, 32, 2), (50, 48, 4), (3, 2100, 64)]
SLABS += [(2, 300, 1002), (3, 801, 131), (1, 70, 300001)]


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def in_aligned_rows(tensor):
    """A copy with aligned rows and NaN between them, to catch a read past the end of a row."""
    cols = tensor.shape[-1]
    room = tensor.new_full((*tensor.shape[:-1], cols // 8 * 8 + 8), torch.nan)
    return room[..., :cols].copy_(tensor)


def layouts(tensor):
    """The same values, laid out in each way that takes another path through a kernel."""
    yield from (make(tensor).copy_(tensor) for make in VIEWS.values())
    yield in_aligned_rows(tensor)
    if tensor.dim() > 1:
        yield tensor.mT.contiguous().mT
        yield in_aligned_rows(tensor.mT).mT


def same_bits(a, b):
    return a.dtype == b.dtype and torch.equal(bits_of(a), bits_of(b))


def assert_rounded(got, truth, atol):
    """Allows one rounding to the dtype, plus `atol` for the float32 arithmetic."""
    info = torch.finfo(got.dtype)
    atol += info.smallest_normal * info.eps
    rtol = max(info.eps / 2, 1e-6)
    torch.testing.assert_close(got.double(), truth, atol=atol, rtol=rtol, equal_nan=True)
