"""The code that other GPUs get, compiled to an older GPU's PTX so that this GPU can run it."""

import itertools

import pytest
import torch
from attending import FORWARD, assert_near, qkv, reference
from invariant import SLABS, assert_rounded, every_dtype, layouts, randn, same_bits
from operators import assert_close, importance_args

from kernelgate import bundled, load_kernels, ops
from kernelgate.build import stable


def plain(name, architecture=75, operator="forward"):
    flag = f"-gencode=arch=compute_{architecture},code=compute_{architecture}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stable, "architecture_flag", lambda _: flag)
        return getattr(load_kernels(bundled.ROOT / "kernels" / name / "model.py"), operator)


@every_dtype
def test_attention_is_right_and_decodes_with_the_bits_of_one_pass(dtype):
    forward = plain("attention")
    q, k, v = qkv(2, 4, 2, 1100, 1100, 128, dtype)
    whole, last = (forward(x, k, v, *[None] * 6, 128**-0.5, True, 0) for x in (q, q[:, :, -1:]))
    truth = reference.attend(q.double(), k.double(), v.double(), None, True, None)
    assert_near(whole, truth, FORWARD[dtype])
    assert same_bits(last, whole[:, :, -1:])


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
        assert same_bits(log_softmax(x, 1, True, False), ops.log_softmax(x))
        assert same_bits(mean(x, [1], False, torch.float32), ops.mean(x.float(), 1))
    for shape in SLABS:
        x = randn(*shape, dtype=dtype)
        assert same_bits(log_softmax(x, 1, True, False), ops.log_softmax(x, 1))
        assert same_bits(mean(x, [1], False, dtype), ops.mean(x, 1))


@pytest.mark.parametrize("dim", [3, 100, 1001, 5001])
def test_importance_sampling_gives_what_it_gives_on_hopper(dim):
    args = importance_args(777, dim, 11)
    results = plain("importance_sampling")(*args), ops.importance_sampling(*args)
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected.double(), atol=1e-4, rtol=1e-4)


@every_dtype
def test_layer_norm_gives_the_bits_that_it_gives_on_hopper(dtype):
    layer_norm = plain("layer_norm", operator="layer_norm")
    for width in (77, 4096, 5003, 50257, 131072):
        x = randn(9, width, dtype=dtype)
        assert same_bits(layer_norm(x, [width], x[0], None, 1e-5)[0], ops.layer_norm(x, x[0]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_tensor_cores_of_sm_80_give_the_bits_of_the_path_for_this_gpu(dtype):
    product = plain("matmul", 80)
    for m, n, k in [
        (1, 1, 70001),
        (3, 40, 0),
        (70, 37, 40003),
        (1100, 1803, 131),
        (2000, 4096, 328),
    ]:
        a, b, bias = randn(m, k, dtype=dtype), randn(k, n, dtype=dtype), randn(n, dtype=dtype)
        expected = ops.matmul(a, b)
        for left, right in itertools.product([a, *list(layouts(a))[-3:]], layouts(b)):
            assert same_bits(product(left, right, bias, 1), expected + bias), (m, n, k)
        assert same_bits(product(a, b, None, 1, True).to(dtype), expected)
