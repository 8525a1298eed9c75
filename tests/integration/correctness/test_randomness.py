"""The statistical tests of random outputs."""

import pytest
import torch

from kernelgate.correctness.randomness import judge_uniforms


def normals(*shape):
    return torch.randn(shape, dtype=torch.float64)


def spoil(index, change):
    def spoilt(noise):
        noise[index] = change(noise)
        return noise

    return spoilt


FAULTS = {
    "one for a row": (lambda e: e[..., :1].expand_as(e), "dependent_draws"),
    "one for a column": (lambda e: e[:, :1].expand_as(e), None),
    "the same on each call": (lambda e: e[:1].expand_as(e), "dependent_draws"),
    "rows repeat at a distance": (
        spoil((slice(None), slice(700, 800)), lambda e: e[:, 3:103]),
        "dependent_draws",
    ),
    "every other pair of rows repeats": (
        lambda e: e[:, torch.arange(1024) & ~2],
        "dependent_draws",
    ),
    "one call repeats": (spoil(2, lambda e: e[0]), "dependent_draws"),
    "two columns agree": (spoil((..., 29), lambda e: e[..., 2]), "dependent_draws"),
    "pairs share a magnitude": (
        spoil((..., 1), lambda e: e[..., 0] * e[..., 1].sign()),
        "dependent_draws",
    ),
    "too wide by 2%": (lambda e: 1.02 * e, "wrong_distribution"),
    "shifted by 0.02": (lambda e: e + 0.02, "wrong_distribution"),
    "clipped at 3.5": (lambda e: e.clamp(-3.5, 3.5), "wrong_distribution"),
    "signs for normals": (torch.sign, "wrong_distribution"),
    "no noise in the last row": (spoil((slice(None), -1), lambda e: 0), "wrong_distribution"),
    "no noise in the last column": (spoil((..., -1), lambda e: 0), "wrong_distribution"),
    "one NaN": (spoil((0, 0, 0), lambda e: float("nan")), "wrong_distribution"),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_noise_fails(fault):
    change, code = FAULTS[fault]
    finding = judge_uniforms(torch.special.ndtr(change(normals(16, 1024, 32))))
    assert finding is not None
    assert code in (None, finding.code)


@pytest.mark.parametrize("shape", [(256, 1, 2), (3, 1, 5000), (3, 5000, 2)], ids=str)
def test_one_draw_for_a_whole_row_fails_at_any_shape(shape):
    assert judge_uniforms(torch.special.ndtr(normals(*shape[:2], 1).expand(shape)))


@pytest.mark.parametrize("shape", [(3, 1, 1), (4, 33, 5), (40, 2, 30)], ids=str)
def test_true_uniforms_fail_no_more_often_than_the_stated_rate(shape):
    """Uses a failure rate high enough to observe. The real rate comes from the same bounds."""
    runs = (torch.rand(shape, dtype=torch.float64) for _ in range(200))
    assert sum(judge_uniforms(run, false_alarm=0.05) is not None for run in runs) <= 10


def test_rows_that_repeat_between_the_paired_ones_fail():
    noise = normals(3, 8192, 4)
    noise[:, 3::8] = noise[:, 1::8]
    assert (
        "0 calls, 2 rows and 0 columns apart" in judge_uniforms(torch.special.ndtr(noise)).message
    )


def test_many_true_uniforms_pass():
    assert judge_uniforms(torch.rand(3, 4096, 129, dtype=torch.float64)) is None
