"""The code that other GPUs get, compiled to sm_75's PTX so that this GPU can run it."""

import pytest
import torch
from invariant import assert_rounded, every_dtype, layouts, randn, same_bits

from kernelgate import bundled, load_kernels, ops
from kernelgate.build import stable


def plain(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            stable, "architecture_flag", lambda _: "-gencode=arch=compute_75,code=compute_75"
        )
        return load_kernels(bundled.ROOT / "kernels" / name / "model.py").forward


@every_dtype
def test_matmul_is_right_in_any_layout_and_batch(dtype):
    product = plain("matmul")
    for n, k in [(2051, 131), (4096, 64), (40, 0), (1, 4100), (36, 40003)]:
        a, b, bias = randn(2000, k, dtype=dtype), randn(k, n, dtype=dtype), randn(n, dtype=dtype)
        expected = product(a, b, None, 1)
        assert_rounded(expected, a.double() @ b.double(), atol=1e-6 * k)
        for m in (1, 16, 64, 500):
            for view in layouts(b):
                assert same_bits(product(a[-m:], view, bias, 1), expected[-m:] + bias)


@every_dtype
def test_log_softmax_and_mean_give_the_bits_that_they_give_on_hopper(dtype):
    log_softmax, mean = plain("log_softmax"), plain("mean")
    for width in (77, 4096, 50257, 131072):
        x = randn(9, width, dtype=dtype)
        assert same_bits(log_softmax(x, True, False), ops.log_softmax(x))
        assert same_bits(mean(x, 1, 2, width, torch.float32), ops.mean(x.float(), 1))
