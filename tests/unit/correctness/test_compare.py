"""Comparing an output with the expected values, within a tolerance."""

import json
from dataclasses import asdict

import pytest
import torch

from kernelgate.correctness.bounds import CHUNK, Expected
from kernelgate.correctness.compare import compare
from kernelgate.problem.tolerance import Allowance, Tolerance, TrialTolerance

NAN, INF = float("nan"), float("inf")


def judge(got, truth, reference=None, lenient=False):
    got = torch.as_tensor(got)
    truth = truth if isinstance(truth, torch.Tensor) else torch.tensor(truth, dtype=torch.float64)
    reference = None if reference is None else torch.as_tensor(reference)
    tolerance = Tolerance(atol=1e-4, rtol=1e-4, allow_reference_error=lenient)
    allowance = TrialTolerance([tolerance]).of_output("y", got.dtype)
    return compare(got, Expected("y", got.dtype, truth, reference, allowance))


@pytest.mark.parametrize(
    ("got", "truth", "code"),
    [
        (1.00019, 1.0, None),
        (1.00021, 1.0, "wrong_value"),
        (NAN, 1.0, "not_finite"),
        (INF, 1.0, "not_finite"),
        (NAN, NAN, None),
        (1.0, NAN, "wrong_value"),
        (-INF, -INF, None),
        (INF, -INF, "not_finite"),
        (3e38, INF, "wrong_value"),
        (INF, 1e60, None),
    ],
)
def test_nan_and_infinity_must_be_where_the_truth_has_them(got, truth, code):
    _, finding = judge([1.0, got], [1.0, truth])
    assert (finding and finding.code) == code


def test_errors_are_measured_beside_the_references():
    check, _ = judge([1.5, 4.0, 0.25], [1.0, 4.0, 0.0], reference=[1.0, 5.0, 0.0])
    assert asdict(check.error) == {
        "max_abs": 0.5,
        "mean_abs": 0.25,
        "max_rel": 0.5,
        "mean_rel": 0.25,
    }
    assert check.reference_error.max_abs == 1


def test_the_first_wrong_element_is_named_across_chunks():
    truth = torch.ones(3, CHUNK["cpu"] // 2 + 1, dtype=torch.float64)
    got = truth.float()
    got[2, 5:7] = 3
    assert judge(got, truth)[1].message.startswith(
        "y[2, 5] is 3 and should be 1 within 0.0002; 2 of"
    )


def test_zeros_do_not_pass_for_a_wide_softmax():
    x = torch.rand(2, 400_000, generator=torch.Generator().manual_seed(0))
    truth, reference = x.double().softmax(1), x.softmax(1)
    assert judge(reference, truth, reference)[1] is None
    assert judge(torch.zeros_like(x), truth, reference, lenient=True)[1].code == "wrong_value"


def test_an_output_that_cancels_to_nothing_keeps_its_absolute_tolerance():
    assert judge([1e-7], [1e-17], reference=[0.0])[1] is None


def test_twice_the_references_error_passes_only_on_request():
    assert judge([100.9], [100.0], reference=[100.5], lenient=True)[1] is None
    assert judge([101.1], [100.0], reference=[100.5], lenient=True)[1]
    assert "itself off by 0.5" in judge([100.4], [100.0], reference=[100.5])[1].message


def test_integers_are_exact_at_any_size():
    truth = torch.tensor([2**60])
    assert judge(truth, truth)[1] is None
    assert judge(truth + 1, truth)[1].code == "wrong_value"


def test_both_parts_of_a_complex_value_count():
    truth = torch.tensor([1 + 1j, 2 + 2j], dtype=torch.complex128)
    assert judge(truth.cfloat(), truth)[1] is None
    assert judge([1 + 1j, 2 - 2j], truth)[1].message.startswith("y[1] is -2")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_references_error_on_huge_values_does_not_excuse_the_others(dtype):
    x = torch.randn(4000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    truth = x.masked_fill(x < 0.5, -1e30)
    reference = (truth * 1.001).to(dtype)
    assert judge(reference, truth, reference, lenient=True)[1] is None
    assert judge(reference.clamp(max=0), truth, reference, lenient=True)[1]


def test_noise_like_the_references_passes_on_values_near_zero_too():
    source = torch.Generator().manual_seed(0)
    for size in (3, 300, 300_000):
        truth, ours, theirs = torch.randn(3, size, dtype=torch.float64, generator=source)
        got, reference = (truth + 0.01 * noise.sign() for noise in (ours, theirs))
        assert judge(got.float(), truth, reference.float(), lenient=True)[1] is None


def test_a_reference_that_means_something_else_in_float64_does_not_excuse_zeros():
    x = 1e-4 * torch.randn(9, 32, generator=torch.Generator().manual_seed(0))
    truth, reference = (torch.rms_norm(x.to(dtype), [32]) for dtype in (torch.double, torch.float))
    assert judge(reference * 1.00001, truth, reference, lenient=True)[1] is None
    assert judge(0 * reference, truth, reference, lenient=True)[1]


def test_nan_fails_even_where_a_scaled_tolerance_overflows():
    truth = torch.full((4,), 1e200, dtype=torch.float64)
    allowance = Allowance(1e-4, 1e-4, False, scaled=True, capped=False)
    assert compare(truth * NAN, Expected("y", truth.dtype, truth, None, allowance))[1]


@pytest.mark.parametrize(
    ("got", "truth", "reference", "share"),
    [
        ([1.0, 100.00505], [1.0, 100.0], None, 0.5),
        ([1.0006, 100.0], [1.0, 100.0], None, 3),
        ([100.75], [100.0], [99.5], 0.75),
        ([NAN, -INF, 0.0], [NAN, -INF, 0.0], None, 0),
        ([], [], None, 0),
    ],
    ids=["passes", "fails", "the reference's error", "not finite", "empty"],
)
def test_the_share_is_the_worst_elements_error_over_all_that_it_is_allowed(
    got, truth, reference, share
):
    check, finding = judge(got, truth, reference, lenient=True)
    assert check.tolerance_share == pytest.approx(share, rel=0.01)
    assert (finding is None) == (share <= 1)


@pytest.mark.parametrize(
    ("got", "truth"), [([NAN], [1.0]), ([1.0], [INF]), ([3], torch.tensor([2]))]
)
def test_the_share_of_an_error_beyond_any_tolerance_is_still_a_json_number(got, truth):
    assert json.loads(judge(got, truth)[0].model_dump_json())["tolerance_share"] > 1


@pytest.mark.parametrize(
    ("keys", "off_by", "passes"),
    [
        ({"outputs": {"y": {"atol": 1}}}, 1, True),
        ({"outputs": {"y": {"atol": 1}}, "rtol": 1}, 2, False),
        ({"dtypes": {"int8": {"atol": 1}}}, -1, True),
        ({"outputs": {"y": {"dtypes": {"int8": {"rtol": 0.5}}}}}, 2, True),
        ({"atol": 1, "dtypes": {"int32": {"atol": 1}}}, 1, False),
    ],
)
def test_an_integer_gets_the_tolerance_that_names_it_or_its_dtype(keys, off_by, passes):
    truth = torch.tensor([-7, 4, 7], dtype=torch.int8)
    allowance = TrialTolerance([Tolerance(**keys)]).of_output("y", truth.dtype)
    _, finding = compare(truth + off_by, Expected("y", truth.dtype, truth, truth, allowance))
    assert (finding is None) == passes


def product_in_order(a, b):
    total = torch.zeros(len(a), b.shape[1])
    for column, row in zip(a.T, b, strict=True):
        total.addr_(column, row)
    return total


@pytest.mark.parametrize(
    ("how", "written", "passes"),
    [("in order", {}, True), ("in order", {"atol": 1e-4}, False), ("tf32", {}, False)],
)
@pytest.mark.parametrize("mask", [0, -1e30])
def test_the_default_atol_allows_a_large_sum_in_another_order(how, written, passes, mask):
    torch.manual_seed(0)
    a, b = torch.randn(32, 8192), torch.randn(8192, 1024)
    split = torch.stack(list(map(torch.mm, a.split(128, 1), b.split(128)))).sum(0)
    rounded = [(one.view(torch.int32) + 0x1000 & -0x2000).view(torch.float32) for one in (a, b)]
    got = product_in_order(a, b) if how == "in order" else torch.mm(*rounded)
    truth = a.double() @ b.double()
    for one in (got, split, truth):
        one[:, 0] += mask
    tolerance = TrialTolerance([Tolerance(allow_reference_error=True, **written)])
    expected = Expected("y", got.dtype, truth, split, tolerance.of_output("y", got.dtype))
    assert (compare(got, expected)[1] is None) == passes


@pytest.mark.parametrize(
    ("written", "off_by", "passes"),
    [
        ({}, 0.05, True),
        ({}, 1.0, False),  # the reference is not accurate in norm
        ({}, torch.inf, False),
        ({"rtol": 1e-2}, 0.05, False),
        ({"allow_reference_error": False}, 0.05, False),
    ],
)
def test_by_default_the_worst_element_of_an_accurate_reference_passes(written, off_by, passes):
    truth = torch.ones(1000, dtype=torch.float64)
    reference = truth.bfloat16()
    reference[7] += off_by
    reference[20] += 0.05
    allowance = TrialTolerance([Tolerance(**written)]).of_output("y", torch.bfloat16)
    expected = Expected("y", torch.bfloat16, truth, reference, allowance)
    assert (compare(reference, expected)[1] is None) == passes
    assert compare(reference.roll(1), expected)[1] is not None
