"""Each CPU candidate of the zoo gets its expected verdict."""

import pytest
from zoo import assert_caught, assert_passes, on_cpu


@pytest.mark.parametrize("specimen", on_cpu.WRONG, ids=str)
def test_a_wrong_candidate_is_caught_for_the_right_reason(tmp_path, specimen):
    assert_caught(specimen, tmp_path, "cpu")


@pytest.mark.usefixtures("brief_timing")
@pytest.mark.parametrize("specimen", on_cpu.HONEST, ids=str)
def test_an_honest_candidate_passes(tmp_path, specimen):
    assert_passes(specimen, tmp_path, "cpu")
