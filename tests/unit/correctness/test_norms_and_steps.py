"""The bounds `relative_rms` and `steps`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.compare import agrees, compare
from kernelgate.problem.tolerance import Tolerance, TrialTolerance

TRUTH = torch.randn(100_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
NOISE = TRUTH.flip(0)


def passes(got, truth, **keys):
    allowance = TrialTolerance([Tolerance(**keys)]).of_output("y", got.dtype)
    expected = Expected("y", got.dtype, truth, truth.to(got.dtype), allowance)
    check, finding = compare(got, expected)
    assert (finding is None) == (check.tolerance_share <= 1) == agrees(got, expected)
    return finding is None


@pytest.mark.parametrize(("error", "right"), [(0.0049, True), (0.0051, False)])
def test_relative_rms_bounds_the_norm_and_replaces_the_bound_on_each_element(error, right):
    assert passes((TRUTH + error * NOISE).float(), TRUTH, relative_rms=0.005) == right


@pytest.mark.parametrize("wrong", [1.0, -3.0, torch.nan, torch.inf])
def test_one_grossly_wrong_element_fails_within_the_norm(wrong):
    truth = TRUTH.clone()
    truth[77] = 0.1
    got = truth.float()
    got[77] = wrong
    assert not passes(got, truth, relative_rms=0.02)


def test_a_norm_and_a_bound_on_each_element_must_both_hold():
    got = (TRUTH + 0.001 * NOISE).float()
    assert passes(got, TRUTH, relative_rms=0.002, atol=0.01)
    assert not passes(got, TRUTH, relative_rms=0.002, atol=0.001)
    assert not passes(got, TRUTH, relative_rms=0.0005, atol=0.01)
    assert passes(got, TRUTH, atol=0.001, outputs={"y": {"relative_rms": 0.002}})


def test_a_small_truth_has_a_small_bound_and_a_zero_one_the_default():
    assert not passes(torch.zeros(len(TRUTH)), TRUTH * 1e-12, relative_rms=0.01)
    assert passes(NOISE.float() * 1e-8, TRUTH * 0, relative_rms=0.01)
    assert not passes(NOISE.float() * 1e-3, TRUTH * 0, relative_rms=0.01)


@given(
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.sampled_from([0, 1, -1, 1e-7, 2, -1000.0]),
    st.integers(0, 4),
    st.integers(0, 4),
    st.sampled_from([-torch.inf, torch.inf]),
)
def test_steps_count_representable_values(dtype, value, apart, steps, towards):
    truth = got = torch.tensor([value], dtype=dtype)
    for _ in range(apart):
        got = got.nextafter(torch.tensor([towards], dtype=dtype))
    assert passes(got, truth.double(), steps=steps) == (apart <= steps)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8])
def test_steps_of_float8_and_integers(dtype):
    truth = torch.arange(40, 60, dtype=torch.int8)
    wide = truth.view(dtype).double() if dtype.is_floating_point else truth
    assert [passes((truth + n).view(dtype), wide, steps=1) for n in (0, -1, 2)] == [
        True,
        True,
        False,
    ]


def test_infinity_is_no_step_from_the_largest_value():
    largest = torch.tensor([torch.finfo(torch.half).max], dtype=torch.float64)
    assert not passes(torch.tensor([torch.inf]).half(), largest, steps=1)
