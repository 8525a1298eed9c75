"""The sentence that says where a result is wrong."""

import tracemalloc

import pytest
import torch

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.patterns import describe_pattern
from kernelgate.problem.tolerance import Allowance

SOURCE = torch.Generator().manual_seed(0)
TRUTH, NOISE = torch.randn(2, 3, 200, 70, generator=SOURCE, dtype=torch.float64)
ROWS, COLUMNS = torch.arange(200)[:, None], torch.arange(70)


def pattern(got, truth=TRUTH):
    expected = Expected("y", torch.float32, truth, None, Allowance(1e-4, 1e-4, False))
    return describe_pattern(got.float(), expected)


@pytest.mark.parametrize(
    ("wrong", "where"),
    [
        (COLUMNS == 69, "the last column"),
        (ROWS == 0, "the first row"),
        (ROWS >= 128, "rows from 128 on"),
        ((ROWS >= 192) & (COLUMNS >= 64), "rows from 192 on, and columns from 64 on"),
        ((ROWS >= 16) & (ROWS < 32), "rows 16 to 31"),
        (COLUMNS % 4 == 3, "columns whose index modulo 4 is 3"),
        (ROWS % 32 >= 16, "rows whose index modulo 32 is 16 to 31"),
        ((COLUMNS == 5) | (COLUMNS == 60), "columns 5, 60"),
        (torch.arange(3)[:, None, None] > 0, "slices from 1 on of axis 0"),
        (TRUTH < 0, "places where the truth is negative"),
    ],
)
def test_the_wrong_part_is_named(wrong, where):
    assert pattern(TRUTH + NOISE * wrong) == f"wrong only in {where}"


@pytest.mark.parametrize(
    ("got", "said"),
    [
        (TRUTH + NOISE, "wrong everywhere"),
        (TRUTH * 1.02, "wrong everywhere; each value is 1.02 times the truth"),
        (TRUTH - 0.5, "wrong everywhere; each value is off by -0.5"),
        (
            TRUTH * (2 + ROWS),
            "wrong everywhere; each row is the truth times a factor of its own, from 2 to 201",
        ),
        (TRUTH.where(ROWS < 128, 0), "wrong only in rows from 128 on; each wrong value is 0"),
        (
            TRUTH.where(COLUMNS < 69, torch.nan),
            "wrong only in the last column; each wrong value is NaN",
        ),
    ],
)
def test_the_kind_of_error_is_named(got, said):
    assert pattern(got) == said


def test_a_triangle_is_not_mistaken_for_a_range_of_rows():
    truth, upper = TRUTH[0, :70], ROWS[:70] < COLUMNS
    assert pattern(truth + NOISE[0, :70] * upper, truth) == "wrong only in the upper triangle"


def test_a_factor_is_everywhere_even_if_small_values_stay_within_the_tolerance():
    truth = TRUTH.mul(3).softmax(-1)
    assert pattern(truth * 1.02, truth).startswith("wrong everywhere; each value is 1.02 times")
    assert pattern(truth * (1.1 + ROWS / 99), truth).startswith("wrong everywhere; each row is")
    flat = TRUTH.div(9).softmax(-1)  # one factor would fit these rows within the tolerance too
    assert "each row is" in pattern(flat * (1.03 + ROWS / 40_000), flat)


@pytest.mark.parametrize("share", [0.0005, 0.01, 0.3])
def test_scattered_errors_get_no_pattern(share):
    wrong = torch.rand(TRUTH.shape, generator=torch.Generator().manual_seed(1)) < share
    assert pattern(TRUTH + NOISE * wrong).startswith("wrong in scattered places")


def test_a_long_axis_is_not_turned_into_a_list():
    truth = torch.ones(2**21)
    got = truth.where(torch.arange(2**21) % 4 > 0, 0)
    tracemalloc.start()
    try:
        said, (_, peak_bytes) = pattern(got, truth), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert said.startswith("wrong only in elements whose index modulo 4 is 0")
    assert peak_bytes < 2**21
