"""Which elements pass: a spec's allowance, fitted to this truth and to this reference's error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.spec.tolerance import Allowance

CHUNK = 1 << 22

# atol is held to this share of the largest true value, or zeros would pass for a wide softmax.
_ATOL_SHARE = 0.02
# A reference this far from the truth, in norm, computes something else: it is not rounding.
_MOST_ROUNDING = 0.25
# The smallest elements borrow the reference's errors from at least this many.
_FEWEST_WITNESSES = 64
_OCTAVES = 2200  # enough for every exponent of float64


@dataclass(frozen=True)
class Expected:
    """`reference` is the same tensor in the working precision, where there is one to be had."""

    name: str
    dtype: torch.dtype
    truth: Tensor
    reference: Tensor | None
    allowance: Allowance

    def chunks(self, got: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        """`got`, the truth and the reference, in float64 or int64 on the truth's device."""
        ours, truth = _flat(got), _flat(self.truth)
        reference = None if self.reference is None else _flat(self.reference)
        for start in range(0, len(truth), CHUNK):
            piece = slice(start, start + CHUNK)
            theirs = None if reference is None else self._wide(reference[piece])
            yield self._wide(ours[piece]), self._wide(truth[piece]), theirs

    def at(self, places: Tensor, got: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The same for some places, from which `got` was taken."""
        theirs = None if self.reference is None else self._wide(_flat(self.reference)[places])
        return self._wide(got), self._wide(_flat(self.truth)[places]), theirs

    def _wide(self, values: Tensor) -> Tensor:
        wide = torch.float64 if values.is_floating_point() else torch.int64
        return values.to(self.truth.device).to(wide)


class Bounds:
    def __init__(self, expected: Expected) -> None:
        self._expected, allowance = expected, expected.allowance
        self._exact = not (expected.dtype.is_floating_point or expected.dtype.is_complex)
        self.atol, self.rtol = (0.0, 0.0) if self._exact else (allowance.atol, allowance.rtol)
        peak = norm = error_peak = error_norm = 0.0
        for size, error in self._sizes_and_errors():
            peak, norm = max(peak, float(size.max())), math.hypot(norm, float(size.norm()))
            error_peak = max(error_peak, float(error.max()))
            error_norm = math.hypot(error_norm, float(error.norm()))

        if allowance.scaled:
            self.atol *= max(1.0, norm / math.sqrt(max(expected.truth.numel(), 1)))
        # An output that cancels to nothing has no scale: the reference itself misses it.
        if allowance.capped and error_peak < _ATOL_SHARE / 2 * peak:
            self.atol = min(self.atol, _ATOL_SHARE * peak)
        rounding = error_norm <= _MOST_ROUNDING * norm or peak <= self.atol
        lenient = allowance.reference_error and rounding and not self._exact
        self._floors = self._floors_by_octave() if lenient else None

    def allowed(self, truth: Tensor) -> Tensor:
        allowed = self.atol + self.rtol * truth.abs()
        if self._floors is not None:
            allowed = allowed.maximum(self._floors[_octave(truth)])
        return allowed.where(truth.isfinite(), 0)

    def passes(self, got: Tensor, truth: Tensor, reference: Tensor | None) -> Tensor:
        if self._exact:  # a tie in an argmax may fall either way
            return (got == truth) | (got == (truth if reference is None else reference))
        good = (got - truth).abs() <= self.allowed(truth)
        # Covers NaN and infinity, and a truth that overflows the output's dtype.
        good |= _same(got, truth.to(self._expected.dtype.to_real()).double())
        if reference is not None and self._expected.allowance.reference_error:
            near = (got - reference).abs() <= self.atol + self.rtol * reference.abs()
            good |= (near & reference.isfinite()) | _same(got, reference)
        return good

    def _sizes_and_errors(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _, truth, reference in self._expected.chunks(self._expected.truth):
            error = (truth if reference is None else reference) - truth
            yield truth.double().abs().nan_to_num(0, 0), error.double().abs().nan_to_num(0, 0)

    def _floors_by_octave(self) -> Tensor:
        """A multiple of the reference's largest error on elements of about that size or smaller.

        One floor for all would let the rounding of a mask of -1e30 excuse anything.
        """
        factor = self._expected.allowance.reference_factor
        errors = torch.zeros(_OCTAVES, dtype=torch.float64, device=self._expected.truth.device)
        counts = torch.zeros_like(errors)
        for size, error in self._sizes_and_errors():
            counts += _octave(size[size > 0]).bincount(minlength=_OCTAVES)
            matters = factor * error > self.rtol * size
            errors.scatter_reduce_(0, _octave(size[matters]), error[matters], "amax")
        lowest = int((counts.cumsum(0) < min(_FEWEST_WITNESSES, float(counts.sum()) / 2)).sum())
        reach = (torch.arange(_OCTAVES, device=errors.device) + 1).clamp(lowest, _OCTAVES - 1)
        return factor * errors.cummax(0).values[reach]


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def _octave(values: Tensor) -> Tensor:
    return (values.abs().log2().nan_to_num(0) + _OCTAVES / 2).clamp(0, _OCTAVES - 1).long()


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())
