"""Rates of detection and of false alarms, on many simulated series."""

import pytest

from benchmarks.detection import shares


# The samples are small, so the bounds are looser than the benchmark's figures.
@pytest.mark.parametrize(
    ("trial", "series", "least"),
    [("3% step", 100, 0.88), ("5% drift over 50 nights", 100, 0.93)],
)
def test_synthetic_changes_are_found_and_placed(trial: str, series: int, least: float) -> None:
    assert min(shares(trial, series).values()) >= least


@pytest.mark.parametrize(
    "trial",
    ["unchanged", "unchanged, 2% noise", "unchanged, correlated", "unchanged, 1000 nights"],
)
def test_synthetic_unchanged_series_rarely_raise_an_alarm(trial: str) -> None:
    assert max(shares(trial, 40).values()) <= 0.05
