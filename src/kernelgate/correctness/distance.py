"""Measures a tensor's absolute and relative error, a chunk at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.record import ErrorSize

# Errors are clamped to this, so that their sums stay finite and fit in JSON.
_LARGEST = 1e290


@dataclass(frozen=True)
class Distance:
    """A tensor's error, over the elements where both it and the truth are finite."""

    size: ErrorSize
    norm: float
    truth_peak: float
    truth_norm: float


def distance(chunks: Iterable[tuple[Tensor, ...]]) -> Distance:
    """Combines the errors of `chunks`, which are pairs of values and truth in float64 or int64.

    A chunk that holds only the truth has no error, and gives only the truth's size.
    """
    rows = [_figures(*one) if len(one) > 1 else _sizes(*one) for one in chunks] or [[0.0] * 9]
    max_abs, sum_abs, max_rel, sum_rel, count, nonzero, norm, peak, truth_norm = zip(
        *rows, strict=True
    )
    size = ErrorSize(
        max_abs=max(max_abs),
        mean_abs=sum(sum_abs) / max(sum(count), 1),
        max_rel=max(max_rel),
        mean_rel=sum(sum_rel) / max(sum(nonzero), 1),
    )
    return Distance(size, math.hypot(*norm), max(peak), math.hypot(*truth_norm))


def _sizes(truth: Tensor) -> list[float]:
    size = truth.double().abs().nan_to_num_(0, 0)
    return [*[0.0] * 7, *torch.stack([size.max(), size.norm()]).tolist()]


def _figures(values: Tensor, truth: Tensor) -> list[float]:
    """Returns one chunk's figures. Masking doubles the cost, so it is done only where needed."""
    error, size = (values - truth).double().abs_(), truth.double().abs()
    plain = [*_errors(error, size, error / size, error.numel()), size.max(), size.norm()]
    if all(map(math.isfinite, figures := torch.stack(plain).tolist())):
        return figures
    finite = values.isfinite() & truth.isfinite()
    error, size = error.where(finite, 0).clamp_(max=_LARGEST), size.nan_to_num_(0, 0)
    divisor = size.where(finite, 0)
    relative = (error / divisor).where(divisor != 0, 0).clamp_(max=_LARGEST)
    masked = _errors(error, divisor, relative, int(finite.sum()))
    return [*torch.stack(masked).tolist(), float(size.max()), float(size.norm())]


def _errors(error: Tensor, size: Tensor, relative: Tensor, count: int) -> list[Tensor]:
    relative.nan_to_num_(0, 0)  # where the truth is zero
    counts = error.new_full((), count), torch.linalg.vector_norm(size, 0)
    return [error.max(), error.sum(), relative.max(), relative.sum(), *counts, error.norm()]
