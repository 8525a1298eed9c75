"""The keys for real operators, as keywords of `assert_correct`."""

import unittest
from functools import partial

import pytest
import serving_ops as ops
import torch

import kernelgate
from kernelgate.testing import assert_correct

check = partial(assert_correct, device="cpu", seed=1, views=False)
SIZES = {"m": 40, "n": 64}
X = {"shape": ["m", "n"], "normal": {}}
SEQUENCES = {"x": X, "starts": {"shape": ["seqs + 1"], "offsets": {"total": "m"}}}
SUMS = {"inputs": SEQUENCES, "sizes": {"seqs": 5, "m": "8 * seqs", "n": 4}}


def matrix(m, n, dtype=torch.float32):
    return {"x": torch.randn(m, n, dtype=dtype)}


def gradient(m, n):
    return {"x": torch.randn(m, n, requires_grad=True)}


def scores(m, n):
    return {"x": torch.randn(m, n).bfloat16(), "k": min(n, 8)}


def noisy(x):
    return x * 2 * (1 + 0.003 * (x * 1e4).sin().nan_to_num())


@pytest.mark.parametrize(
    ("right", "wrong", "reference", "options"),
    [
        (ops.topk_ok, ops.topk_bad, ops.topk, {"inputs": scores, "judge": ops.same_values}),
        (ops.Square.apply, ops.double, ops.square, {"inputs": gradient, "may_overwrite": "x"}),
        (ops.blocks_ok, ops.blocks_bad, ops.double, {"multiple_of": {"n": 16}}),
        (ops.row_stride_ok, ops.dense_rows_bad, ops.double, {"views": {"x": "padded_rows"}}),
        (ops.columns, ops.double, ops.columns, {"same_strides": True}),
        (noisy, lambda x: x * 2.02, ops.double, {"relative_rms": 0.005}),
        (ops.quant_ok, ops.quant_bad, ops.quant, {"steps": 1}),
        (
            ops.checking_ok,
            ops.double,
            ops.double,
            {"raises": ValueError, "sizes": {"m": 1, "n": 3}},
        ),
        (ops.sums_ok, ops.sums_bad, ops.sums, SUMS),
        (
            ops.Planner,
            ops.PlannerBad,
            ops.sums,
            SUMS | {"setup": ops.plan, "trials": 1, "jitter": 0},
        ),
    ],
)
def test_a_keyword_passes_the_right_kernel_and_fails_the_wrong_one(
    right, wrong, reference, options
):
    options = {"inputs": matrix, "sizes": SIZES} | options
    check(right, reference, **options)
    with pytest.raises(AssertionError, match="failed as incorrect"):
        check(wrong, reference, **options)


def test_a_matrix_sweeps_sizes_dtypes_and_other_values():
    seen = set()

    def inputs(n, dtype, mode):
        x = torch.randn(2, n, dtype=dtype)
        return {"x": x, "bias": torch.randn(n), "scale": 1.0, "out_dtype": dtype, "mode": mode}

    def kernel(x, bias, scale, out_dtype, mode):
        seen.add((x.size(1), x.dtype, bias.dtype, mode, scale))
        return ops.affine(x, bias, scale, out_dtype, mode)

    values = {"n": [3, 9], "dtype": [torch.half, "bf16"], "mode, scale": [("relu", 0.5), ("", 2.0)]}
    check(kernel, ops.affine, inputs, matrix=values, jitter=0, trials=1)
    assert seen == {
        (n, dtype, torch.float32, *rest)
        for n in (3, 9)
        for dtype in (torch.half, torch.bfloat16)
        for rest in values["mode, scale"]
    }


def test_a_failure_in_a_matrix_names_its_case_and_can_be_replayed():
    options = {"inputs": matrix, "sizes": {"m": 2}, "matrix": {"n": [16, 48]}, "jitter": 0}
    with pytest.raises(AssertionError, match=r"cases=\['default-n_48'\], trial='0'"):
        check(ops.blocks_bad, ops.double, **options)
    check(ops.blocks_bad, ops.double, **options, cases=["default-n_16"])


def test_an_unmet_requirement_is_a_skip_and_no_pass():
    with pytest.raises(AssertionError, match="requires sm90") as raised:
        check(ops.double, ops.double, torch.randn(3), requires="sm90")
    assert isinstance(raised.value, unittest.SkipTest)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"matrix": {"n": 3}}, "matrix.n: must be a list"),
        ({"matrix": {"mode": ["a"]}, "sizes": SIZES}, "matrix: unknown input"),
        ({"matrix": {"dtype": ["fp61"]}, "sizes": SIZES}, "unknown dtype"),
        ({"sizes": {"m": [1, 2], "n": 2}}, "use `matrix`"),
        ({"sizes": {"m": "2 * k", "n": 2}}, "unknown size `k`"),
        ({"sizes": SIZES, "judge": "same"}, "judge: must be a function"),
        ({"sizes": SIZES, "judge": lambda y: None}, "judge: unknown argument `y`"),
        ({"sizes": SIZES, "setup": lambda candidate: None}, "must return the function to call"),
        ({"sizes": SIZES, "may_overwrite": "y"}, "unknown input `y`"),
    ],
)
def test_a_bad_keyword_is_an_input_error(options, words):
    with pytest.raises(kernelgate.InputError, match=words):
        check(ops.double, ops.double, matrix, **options)


@pytest.mark.parametrize(
    ("judge", "words"),
    [
        (lambda got, truth: (got[0] - truth[0]).abs().max(), "must return True, False or nothing"),
        (lambda got, truth, close: close(got, truth), "takes one pair of tensors"),
    ],
)
def test_a_judge_that_gives_no_verdict_is_an_input_error(judge, words):
    with pytest.raises(kernelgate.InputError, match=words):
        check(lambda x: (x * 3, x), lambda x: (x * 2, x), torch.randn(9), judge=judge)


def test_a_setup_must_take_the_candidate_or_be_it():
    def setup():
        return ops.double

    with pytest.raises(kernelgate.InputError, match="no parameter `candidate`"):
        check(lambda x: x * 3, ops.double, torch.randn(9), setup=setup)
    check(setup, ops.double, torch.randn(9), setup=setup)


def test_a_module_may_have_float8_weights():
    class Scale(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor, weight = factor, torch.randn(9).to(torch.float8_e4m3fn)
            self.weight = torch.nn.Parameter(weight, requires_grad=False)

        def forward(self, x):
            return x * self.weight.to(x.dtype) * self.factor

    check(Scale(1), Scale(1), torch.randn(4, 9))
    with pytest.raises(AssertionError, match="wrong_value"):
        check(Scale(2), Scale(1), torch.randn(4, 9))


@pytest.mark.parametrize("x", [torch.randn(3), {"shape": [3], "normal": {}}])
def test_a_matrix_refuses_a_dtype_that_is_also_an_argument(x):
    def cast(x, dtype):
        return x.to(dtype)

    with pytest.raises(kernelgate.InputError, match="both the case's and an argument"):
        check(cast, cast, {"x": x, "dtype": torch.float32}, matrix={"dtype": [torch.half]})


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": (torch.randn(3, 9), 1)},
        {"inputs": scores, "sizes": SIZES},
        {"inputs": {"x": X, "k": 1}, "sizes": SIZES},
    ],
)
def test_a_matrix_sweeps_an_input_that_is_a_whole_number(options):
    seen = set()

    def times(x, k):
        seen.add(k)
        return x * k

    check(times, times, **options, matrix={"k": [2, 4]}, trials=1)
    assert seen == {2, 4}


def test_what_a_set_up_returns_may_take_the_inputs_as_keywords():
    def plan(candidate):
        return lambda **inputs: candidate(inputs["x"])

    check(ops.double, ops.double, matrix, sizes=SIZES, setup=plan)
    with pytest.raises(AssertionError, match="wrong_value"):
        check(ops.square, ops.double, matrix, sizes=SIZES, setup=plan)


def test_returning_a_copy_of_an_in_place_input_is_named_as_that():
    with pytest.raises(AssertionError, match=r"output_not_written.*a new tensor where"):
        check(
            lambda x: (x.sum(), x * 2), lambda x: (x.sum(), x.mul_(2)), torch.randn(9), in_place="x"
        )
