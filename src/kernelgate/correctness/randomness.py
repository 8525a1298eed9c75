"""Tests whether an array of shape (calls, rows, columns) holds independent uniform numbers.

Each statistic has an exact distribution, or a proven bound, at any size. Each test corrects for the
number of statistics that it computes. So correct uniforms fail with a probability of at most
`FALSE_ALARM`, which is divided equally among the tests.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.record import Finding

FALSE_ALARM = 1e-9

_MOST_PAIRED = 1024
_AXES = ("calls", "rows", "columns")


@dataclass(frozen=True)
class Evidence:
    """The result of one test. `chance` is an upper bound on its p-value."""

    code: str
    what: str
    chance: float


def judge_uniforms(uniforms: Tensor, false_alarm: float = FALSE_ALARM) -> Finding | None:
    if uniforms.numel() == 0:
        return None
    if not bool(((uniforms >= 0) & (uniforms <= 1)).all()):
        return Finding(code="wrong_distribution", message="a draw lies outside the distribution")
    evidence = [found for test in _TESTS for found in test(uniforms)]
    worst = min(evidence, key=lambda found: found.chance)
    chance = worst.chance * len(evidence)
    if chance >= false_alarm:
        return None
    message = (
        f"{worst.what}; a right kernel does that with a chance below {max(chance, 1e-300):.0e}"
    )
    return Finding(code=worst.code, message=message)


def _scores(uniforms: Tensor) -> Tensor:
    scores: Tensor = torch.special.ndtri(uniforms.clamp(1e-16, 1 - 1e-16))
    return scores


def _groups(values: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yields the values grouped as a whole, by column and by row: a matrix row for each group."""
    yield "all draws", values.reshape(1, -1)
    yield "column {}", values.permute(2, 0, 1).flatten(1)
    yield "row {}", values.permute(1, 0, 2).flatten(1)


def _largest(values: Tensor) -> tuple[float, int]:
    at = int(values.argmax())
    return float(values.flatten()[at]), at


def _normal_chance(score: float, count: int) -> float:
    return count * math.erfc(score / math.sqrt(2))


def _shape(uniforms: Tensor) -> Iterator[Evidence]:
    """Tests the Kolmogorov distance, with the Dvoretzky-Kiefer-Wolfowitz bound."""
    for name, groups in _groups(uniforms):
        count, size = groups.shape
        middles = (torch.arange(size, device=groups.device).double() + 0.5) / size
        gap, at = _largest((groups.sort().values - middles).abs().amax(1) + 0.5 / size)
        what = f"the distribution function of {name.format(at)} is off by {gap:.3g}"
        yield Evidence("wrong_distribution", what, count * 2 * math.exp(-2 * size * gap**2))


def _moments(uniforms: Tensor) -> Iterator[Evidence]:
    """Tests mean and variance. The normal scores' sum is normal, their squares' sum chi-squared."""
    from scipy import special  # slow to import, and only random outputs need it

    for name, groups in _groups(_scores(uniforms)):
        count, size = groups.shape
        shift, at = _largest(groups.mean(1).abs())
        what = f"the mean of {name.format(at)} is off by {shift:.3g} standard deviations"
        yield Evidence("wrong_distribution", what, _normal_chance(shift * math.sqrt(size), count))
        squares = groups.square().sum(1)
        for sign, tail in ((1, special.chdtrc), (-1, special.chdtr)):
            total, at = _largest(sign * squares)
            what = (
                f"the variance of {name.format(at)} is {abs(total) / size:.4g} times the right one"
            )
            yield Evidence("wrong_distribution", what, count * float(tail(size, abs(total))))


def _tails(uniforms: Tensor) -> Iterator[Evidence]:
    """Tests the number of draws in the far tails, which is binomial."""
    from scipy import special  # slow to import, and only random outputs need it

    size = uniforms.numel()
    for share in (1e-2, 1e-3, 1e-4, 1e-6):
        count = int(((uniforms - 0.5).abs() > 0.5 - share / 2).sum())
        at_most = special.betainc(size - count, count + 1, 1 - share) if count < size else 1
        at_least = special.betainc(count, size - count + 1, share) if count else 1
        what = f"{count} of {size} draws lie in the outermost {share:g} of the distribution"
        yield Evidence("wrong_distribution", what, 2 * float(min(at_most, at_least)))


def _signed_and_unsigned(uniforms: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yields the normal scores of the draws, and then those of their magnitudes.

    Draws with equal magnitudes and random signs are dependent, but not correlated.
    """
    yield "", _scores(uniforms)
    yield "the magnitudes of ", _scores((2 * uniforms - 1).abs())


def _pairs(uniforms: Tensor) -> Iterator[Evidence]:
    """Tests for correlation between pairs of calls, of rows and of columns.

    For independent normal vectors a and b, a·b / |a| is standard normal whatever a is.
    """
    for kind, scores in _signed_and_unsigned(uniforms):
        for axis, name in enumerate(_AXES):
            stride = math.ceil(scores.shape[axis] / _MOST_PAIRED)
            vectors = scores.movedim(axis, 0)[::stride].flatten(1)
            products = vectors @ vectors.T
            pairs = (products / products.diagonal().sqrt()).nan_to_num(0).triu(1)
            score, at = _largest(pairs.abs())
            first, second = (stride * index for index in divmod(at, len(pairs)))
            what = f"{kind}{name} {first} and {second} are correlated"
            yield Evidence("dependent_draws", what, _normal_chance(score, pairs.numel()))


def _offsets(uniforms: Tensor) -> Iterator[Evidence]:
    """Tests the autocorrelation: the sum of z[i] z[i + k] over the array, for every k > 0.

    It is a quadratic form with no trace, a norm of at most 1 and a squared Frobenius norm of at
    most n / 2, so it exceeds sqrt(2 n t) + 2 t with a probability below 2 exp(-t) (Laurent and
    Massart, 2000).
    """
    size, (_, rows, columns) = uniforms.numel(), uniforms.shape
    length = 2 << size.bit_length()
    for kind, scores in _signed_and_unsigned(uniforms):
        sums = torch.fft.irfft(torch.fft.rfft(scores.flatten(), length).abs().square(), length)
        total, at = _largest(sums[1 : size + 1].abs())
        t = (math.sqrt(2 * size + 8 * total) - math.sqrt(2 * size)) ** 2 / 16
        calls, rest = divmod(at + 1, rows * columns)
        apart = f"{calls} calls, {rest // columns} rows and {rest % columns} columns apart"
        what = f"{kind}draws {apart} are correlated"
        yield Evidence("dependent_draws", what, size * 2 * math.exp(-t))


_TESTS: tuple[Callable[[Tensor], Iterator[Evidence]], ...] = (
    _shape,
    _moments,
    _tails,
    _pairs,
    _offsets,
)
