"""A result passes where the reference has another right answer, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F

import kernelgate
from kernelgate import Status

X = {"shape": ["m", "n"], "normal": {}}


def check(reference, candidate, inputs=None, **options):
    options = {"sizes": {"m": 24, "n": 64}, "trials": 2, "seed": 1, "device": "cpu"} | options
    return kernelgate.check(reference, candidate, inputs=inputs or {"x": X}, **options)


def last_of_equals(x):
    values, places = x.flip(-1).sort(descending=True, stable=True)
    return values[:, :4], x.shape[1] - 1 - places[:, :4]


TIED = {"dtype": "bfloat16", "ties": True, "jitter": {"m": 0.25}}


def test_any_order_among_ties_passes():
    assert check(lambda x: tuple(x.topk(4)), last_of_equals, **TIED).status is Status.PASSED


def test_an_index_that_is_returned_twice_is_no_order_among_ties():
    def first_of_each_value(x):
        values = x.topk(4).values
        return values, (x[:, None] == values[..., None]).byte().argmax(-1)

    assert check(lambda x: tuple(x.topk(4)), first_of_each_value, **TIED).status is Status.INCORRECT


def test_a_stable_sort_promises_its_order():
    def stable(x):
        return tuple(one[:, :4] for one in x.sort(descending=True, stable=True))

    assert check(stable, last_of_equals, **TIED).status is Status.INCORRECT


def test_a_tie_may_go_either_way_where_the_indices_are_not_returned():
    def reference(x, y):
        return y.gather(1, x.argmax(-1, keepdim=True))

    def candidate(x, y):
        return y.gather(1, last_of_equals(x)[1][:, :1])

    assert check(reference, candidate, {"x": X, "y": X}, **TIED).status is Status.PASSED


@pytest.mark.parametrize(("factor", "status"), [(1 + 2e-7, "passed"), (1 + 2e-3, "incorrect")])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8])
def test_a_rounding_may_go_either_way_only_at_a_midpoint(dtype, factor, status):
    def quantise(x, factor=1.0):
        scaled = (x * 8).round() * 0.5 * factor  # half of these are midpoints of the integers
        scaled = (scaled - x * 2e-3 * (x > 1)).clamp(-100, 100)
        return (scaled.round() if dtype is torch.int8 else scaled).to(dtype)

    record = check(quantise, lambda x: quantise(x, factor), sizes={"m": 64, "n": 256})
    assert record.status == status


def test_a_few_wrong_elements_are_not_excused_in_a_probe():
    def wrong_tail(x):
        result = x * 2
        result[-1, -1] = result[-1, -1].clamp(-20, 20)
        return result

    record = check(lambda x: x * 2, wrong_tail, sizes={"m": 64, "n": 128})
    assert (record.status, record.findings[-1].code) == (Status.INCORRECT, "input_scale")


def test_the_default_atol_hides_no_lower_precision_and_a_written_one_is_obeyed():
    def narrow(x):
        return x.softmax(-1).bfloat16().float()

    options = {"inputs": {"x": {"shape": ["m", "n"], "uniform": {}}}, "jitter": 0}
    options["sizes"] = {"m": 4, "n": 4096}
    assert check(lambda x: x.softmax(-1), narrow, **options).status is Status.INCORRECT
    assert check(lambda x: x.softmax(-1), narrow, **options, atol=1e-4).status is Status.PASSED


def attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorchs_fused_attention_has_no_finding_though_its_backward_pass_recomputes(dtype):
    inputs = {name: {"shape": [1, 2, "m", 32], "normal": {}} for name in "qkv"}
    options = {"sizes": {"m": 48}, "differentiable": list("qkv"), "allow_reference_error": True}
    record = check(attention, F.scaled_dot_product_attention, inputs, dtype=dtype, **options)
    assert (record.status, record.findings) == (Status.PASSED, ())


def test_a_gradient_may_be_that_of_either_branch_at_zero_and_at_nan():
    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.positive = x >= 0
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.positive

    record = check(lambda x: x.relu(), lambda x: Relu.apply(x), differentiable=["x"])
    assert (record.status, record.findings) == (Status.PASSED, ())
