"""Which elements pass: a spec's allowance, fitted to this truth and to this reference's error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kernelgate.correctness.distance import distance
from kernelgate.problem.tolerance import Allowance, is_integer

CHUNK = {"cpu": 1 << 18, "cuda": 1 << 25}  # elements

# atol is held to this share of the largest true value, or zeros would pass for a wide softmax.
_ATOL_SHARE = 0.02
# A reference this far from the truth, in norm, computes something else: it is not rounding.
_MOST_ROUNDING = 0.25
# The smallest elements borrow the reference's errors from at least this many.
_FEWEST_POOLED = 64
_OCTAVES = 2200  # enough for every exponent of float64


@dataclass(frozen=True)
class Expected:
    """`reference` is the same tensor in the working precision, where there is one to be had."""

    name: str
    dtype: torch.dtype
    truth: Tensor
    reference: Tensor | None
    allowance: Allowance

    def chunks(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """These tensors and then the truth, in float64 or int64 on the truth's device."""
        flat, step = [_flat(one) for one in (*tensors, self.truth)], CHUNK[self.truth.device.type]
        for start in range(0, len(flat[-1]), step):
            yield tuple(self._wide(one[start : start + step]) for one in flat)

    def at(self, places: Tensor, got: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The same for some places, from which `got` was taken."""
        theirs = None if self.reference is None else self._wide(_flat(self.reference)[places])
        return self._wide(got), self._wide(_flat(self.truth)[places]), theirs

    def _wide(self, values: Tensor) -> Tensor:
        wide = torch.float64 if values.is_floating_point() else torch.int64
        return values.to(self.truth.device).to(wide)


class Bounds:
    """`own` is the reference's distance from the truth, which is none if there is no reference."""

    def __init__(self, expected: Expected) -> None:
        self._expected, allowance, truth = expected, expected.allowance, expected.truth
        self._integer = is_integer(expected.dtype)
        self.atol, self.rtol, self._lenient = allowance.atol, allowance.rtol, False
        self._reference = truth if expected.reference is None else expected.reference
        self.own = own = distance(expected.chunks(self._reference))
        if self._integer:  # its tolerance counts units, whatever the size of the values
            return
        if allowance.scaled:
            self.atol *= max(1.0, own.truth_norm / math.sqrt(max(truth.numel(), 1)))
        # An output that cancels to nothing has no scale: the reference itself misses it.
        if allowance.capped and own.size.max_abs < _ATOL_SHARE / 2 * own.truth_peak:
            self.atol = min(self.atol, _ATOL_SHARE * own.truth_peak)
        rounding = own.norm <= _MOST_ROUNDING * own.truth_norm or own.truth_peak <= self.atol
        matters = allowance.reference_factor * own.size.max_abs > self.atol
        self._lenient = allowance.reference_error and rounding and matters

    def allowed(self, truth: Tensor) -> Tensor:
        return self._around_truth(truth).where(truth.isfinite(), 0)

    def shares(self, got: Tensor, truth: Tensor, reference: Tensor | None) -> Tensor:
        """Each element's error over what is allowed for it. Up to 1 passes."""
        shares = _shares(got, truth, self._around_truth(truth))
        # An integer may follow the reference, since a tie in an argmax may fall either way.
        if reference is not None and (self._integer or self._expected.allowance.reference_error):
            shares = shares.minimum(_shares(got, reference, self._around(reference)))
        if not self._integer and shares.numel() and shares.max() > 1:
            # The output's dtype has nothing nearer than the rounded truth, which may be infinite.
            rounded = truth.to(self._expected.dtype.to_real()).double()
            shares.masked_fill_(_same(got, rounded), 0)
        return shares

    def _around(self, target: Tensor) -> Tensor:
        return target.double().abs().mul_(self.rtol).add_(self.atol)

    def _around_truth(self, truth: Tensor) -> Tensor:
        allowed = self._around(truth)
        return allowed.maximum(self._floors[_octave(truth)]) if self._lenient else allowed

    @cached_property
    def _floors(self) -> Tensor:
        """A multiple of the reference's largest error on elements of about that size or smaller.

        One floor for all would let the rounding of a mask of -1e30 excuse anything.
        """
        factor = self._expected.allowance.reference_factor
        errors = torch.zeros(_OCTAVES, dtype=torch.float64, device=self._expected.truth.device)
        counts = torch.zeros_like(errors)
        for reference, truth in self._expected.chunks(self._reference):
            size, error = (one.abs().nan_to_num_(0, 0) for one in (truth, reference - truth))
            octaves = _octave(size)
            counts += octaves.bincount(minlength=_OCTAVES)
            matters = (factor * error > (self.rtol * size).clamp_(min=self.atol)).nonzero()[:, 0]
            errors.scatter_reduce_(0, octaves[matters], error[matters], "amax")
        counts[0] = 0  # the zeros
        lowest = int((counts.cumsum(0) < min(_FEWEST_POOLED, float(counts.sum()) / 2)).sum())
        reach = (torch.arange(_OCTAVES, device=errors.device) + 1).clamp(lowest, _OCTAVES - 1)
        return factor * errors.cummax(0).values[reach]


def _shares(got: Tensor, target: Tensor, allowed: Tensor) -> Tensor:
    """NaN and infinity have a share of 0 where the target has them too, and otherwise fail."""
    shares = (got - target).double().abs_().div_(allowed)
    if shares.numel() and shares.max().isnan():
        shares.nan_to_num_(math.inf, math.inf).masked_fill_(_same(got, target), 0)
    return shares


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def _octave(values: Tensor) -> Tensor:
    return (values.abs().log2().nan_to_num(0) + _OCTAVES / 2).clamp(0, _OCTAVES - 1).long()


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())
