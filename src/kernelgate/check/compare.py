"""Compares one tensor with the truth, a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor

from kernelgate.record import ErrorSize, Finding, OutputCheck
from kernelgate.spec.tolerance import Allowance

CHUNK = 1 << 22

# atol is held to this share of the largest true value, or zeros would pass for a wide softmax.
_ATOL_SHARE = 0.02


@dataclass(frozen=True)
class Expected:
    """`reference` is the same tensor in the working precision, where there is one to be had."""

    name: str
    dtype: torch.dtype
    truth: Tensor
    reference: Tensor | None
    allowance: Allowance


def compare(got: Tensor, expected: Expected) -> tuple[OutputCheck, Finding | None]:
    """`got` has the expected shape and dtype, and may lie on another device."""
    name = expected.name
    bounds, errors = _Bounds(expected), _Errors()
    wrong, first = 0, None
    for number, (ours, true, reference) in enumerate(_chunks(got, expected)):
        errors.add(ours, true)
        bad = ~bounds.passes(ours, true, reference)
        if count := int(bad.sum()):
            at = int(bad.nonzero()[0])
            first = first or (number * CHUNK + at, ours[at].item(), true[at].item())
            wrong += count
    check = OutputCheck(
        name=name,
        atol=bounds.atol,
        rtol=bounds.rtol,
        error=errors.size(),
        reference_error=bounds.reference_error,
    )
    if first is None:
        return check, None
    flat, value, true_value = first
    parts = 2 if got.is_complex() else 1
    index = [int(i) for i in numpy.unravel_index(flat // parts, tuple(got.shape))]
    message = (
        f"{name}{index or ''} is {value:.9g} and should be {true_value:.9g} within "
        f"{bounds.allowed(abs(true_value)):.3g}; {wrong} of {got.numel() * parts} values are wrong"
    )
    if check.reference_error and check.reference_error.max_abs >= abs(value - true_value):
        message += (
            f" (the reference in {got.dtype} is itself off by {check.reference_error.max_abs:.3g})"
        )
    code = "wrong_value" if math.isfinite(value) else "not_finite"
    return check, Finding(code=code, message=message)


class _Errors:
    def __init__(self) -> None:
        self._count = self._nonzero = 0
        self._max_abs = self._sum_abs = self._max_rel = self._sum_rel = 0.0

    def add(self, got: Tensor, truth: Tensor) -> None:
        finite = got.isfinite() & truth.isfinite()
        nonzero = finite & (truth != 0)
        absolute = (got - truth).double().abs().where(finite, 0).clamp(max=1e290)
        relative = (absolute / truth.abs()).where(nonzero, 0).clamp(max=1e290)
        self._count += int(finite.sum())
        self._nonzero += int(nonzero.sum())
        self._max_abs = max(self._max_abs, float(absolute.max()))
        self._max_rel = max(self._max_rel, float(relative.max()))
        self._sum_abs += float(absolute.sum())
        self._sum_rel += float(relative.sum())

    def size(self) -> ErrorSize:
        return ErrorSize(
            max_abs=self._max_abs,
            mean_abs=self._sum_abs / max(self._count, 1),
            max_rel=self._max_rel,
            mean_rel=self._sum_rel / max(self._nonzero, 1),
        )


class _Bounds:
    """The allowance, fitted to the scale of this truth and the error of this reference."""

    def __init__(self, expected: Expected) -> None:
        self._expected, allowance = expected, expected.allowance
        peak, norm, errors = 0.0, 0.0, _Errors()
        for _, true, reference in _chunks(expected.truth, expected):
            finite = true.double().nan_to_num(0, 0, 0)
            peak = max(peak, float(finite.abs().max()))
            norm = math.hypot(norm, float(finite.norm()))
            if reference is not None:
                errors.add(reference, true)
        self.reference_error = None if expected.reference is None else errors.size()
        own_error = errors.size().max_abs

        self._exact = not (expected.dtype.is_floating_point or expected.dtype.is_complex)
        self.atol, self.rtol = (0.0, 0.0) if self._exact else (allowance.atol, allowance.rtol)
        if allowance.scaled:
            self.atol *= max(1.0, norm / math.sqrt(max(expected.truth.numel(), 1)))
        # An output that cancels to nothing has no scale: the reference itself misses it.
        if own_error < _ATOL_SHARE / 2 * peak:
            self.atol = min(self.atol, _ATOL_SHARE * peak)
        self._floor = 2 * own_error if allowance.reference_error and not self._exact else 0.0

    def allowed(self, magnitude: float) -> float:
        return max(self.atol + self.rtol * magnitude, self._floor) if magnitude < math.inf else 0

    def passes(self, got: Tensor, truth: Tensor, reference: Tensor | None) -> Tensor:
        if self._exact:
            good = got == truth
        else:
            allowed = (self.atol + self.rtol * truth.abs()).clamp(min=self._floor)
            good = ((got - truth).abs() <= allowed) & truth.isfinite()
            # Covers NaN and infinity, and a truth that overflows the output's dtype.
            good |= _same(got, truth.to(self._expected.dtype.to_real()).double())
        if reference is not None and (self._exact or self._expected.allowance.reference_error):
            good |= _same(got, reference)
        return good


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _chunks(got: Tensor, expected: Expected) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    def flat(tensor: Tensor) -> Tensor:
        return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)

    def piece(tensor: Tensor, start: int) -> Tensor:
        wide = torch.float64 if tensor.is_floating_point() else torch.int64
        return tensor[start : start + CHUNK].to(expected.truth.device).to(wide)

    ours, truth = flat(got), flat(expected.truth)
    reference = None if expected.reference is None else flat(expected.reference)
    for start in range(0, len(truth), CHUNK):
        theirs = None if reference is None else piece(reference, start)
        yield piece(ours, start), piece(truth, start), theirs
