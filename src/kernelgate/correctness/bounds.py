"""Computes each element's tolerance from the spec, the truth and the reference's own error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kernelgate.correctness.distance import distance
from kernelgate.problem.tensors import bits_of
from kernelgate.problem.tolerance import Allowance, is_integer

CHUNK = {"cpu": 1 << 18, "cuda": 1 << 25}  # elements

# atol is capped at this fraction of the largest true value. Otherwise an output of zeros would pass
# for a softmax over long rows.
_ATOL_SHARE = 0.02
# The default atol never shrinks below this multiple of the reference's own largest error.
_OWN_ERRORS = 16
# It grows with large results, up to this multiple. A sum of 4,096 terms in order has ten to twenty
# times the error of a library that splits it, and TF32 has over a thousand times.
_OTHER_ORDER = 64
# A reference with a larger relative error than this, in norm, is not just rounding differently.
_MOST_ROUNDING = 0.25
# The floor for the smallest elements is taken from the reference's errors on at least this many.
_FEWEST_POOLED = 64
_OCTAVES = 2200  # enough for every exponent of float64
# Under `relative_rms` alone, an element is grossly wrong if its error is over a share of its own
# size plus the truth's root mean square. The share is 50 times the bound, up to a half. It is never
# under 8 times the bound, which normal errors do not reach.
_GROSS_FACTOR, _GROSS_SHARE, _LEAST_GROSS_FACTOR = 50, 0.5, 8
_NEARLY_ZERO = 1e-3  # of the default atol


@dataclass(frozen=True)
class Expected:
    """What one output or gradient should be, and the tolerance that the spec gives it.

    `reference` is the reference's result in the working precision. It is None if there is no
    separate truth to compare that with.
    """

    name: str
    dtype: torch.dtype
    truth: Tensor
    reference: Tensor | None
    allowance: Allowance

    def chunks(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Yields chunks of these tensors and the truth, in float64 or int64 on its device."""
        flat, step = [_flat(one) for one in (*tensors, self.truth)], CHUNK[self.truth.device.type]
        for start in range(0, len(flat[-1]), step):
            yield tuple(self._wide(one[start : start + step]) for one in flat)

    def at(self, places: Tensor, got: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns `got`, and the truth and reference at `places`, where `got` was sampled."""
        theirs = None if self.reference is None else self._wide(_flat(self.reference)[places])
        return self._wide(got), self._wide(_flat(self.truth)[places]), theirs

    def _wide(self, values: Tensor) -> Tensor:
        wide = torch.float64 if values.is_floating_point() else torch.int64
        return values.to(self.truth.device).to(wide)


class Bounds:
    """The tolerance for one output. `own` is the reference's error, or zero if there is none."""

    def __init__(self, expected: Expected) -> None:
        self._expected, allowance, truth = expected, expected.allowance, expected.truth
        self._integer = is_integer(expected.dtype)
        self.atol, self.rtol, self._lenient = allowance.atol, allowance.rtol, False
        self._grown_atol = 0.0
        self._reference = truth if expected.reference is None else expected.reference
        given = () if expected.reference is None else (expected.reference,)
        self.own = own = distance(expected.chunks(*given))
        self.only_rounds = rounding = own.norm <= _MOST_ROUNDING * own.truth_norm
        self.truth_rms = own.truth_norm / math.sqrt(max(truth.numel(), 1))
        self.rms = math.inf  # the largest root mean square of the error that passes
        if allowance.relative_rms is not None:
            self._bound_rms(allowance.relative_rms, rounding and own.truth_norm > 0)
        if self._integer:  # an integer's tolerance is never scaled or capped
            return
        if allowance.scaled and allowance.elementwise:
            self.atol *= max(1.0, self.truth_rms)
        # No cap for an output that cancels to almost zero: the reference itself would fail.
        capped = allowance.capped and allowance.elementwise
        if capped and own.size.max_abs < _ATOL_SHARE / 2 * own.truth_peak:
            self.atol = min(self.atol, _ATOL_SHARE * own.truth_peak)
        if allowance.atol_follows_size and expected.reference is not None and own.truth_peak:
            least = _OWN_ERRORS * own.size.max_abs
            self.atol = min(self.atol, max(allowance.atol * self.truth_rms, least))
        rounding = rounding or own.truth_peak <= self.atol
        if allowance.default_atol and expected.dtype.to_real().itemsize >= 4:
            self._grown_atol = allowance.atol * self.truth_rms * (self.truth_rms > 1)
        largest = torch.tensor(own.size.max_abs, dtype=torch.float64, device="cpu")
        matters = self._excused(largest) > self.atol
        self._lenient = allowance.reference_error and rounding and bool(matters)

    def _bound_rms(self, bound: float, only_rounds: bool) -> None:
        allowance, own = self._expected.allowance, self.own
        # A truth that cancels to zero, or a few values that may be small by chance, give no scale.
        cancels = not only_rounds and own.truth_peak <= _NEARLY_ZERO * allowance.atol
        floor = allowance.atol if cancels or not allowance.capped else 0
        self.rms = max(bound * self.truth_rms, floor)
        if allowance.reference_error and only_rounds:
            theirs = own.norm / own.truth_norm * self.truth_rms
            self.rms = max(self.rms, allowance.reference_factor * theirs)
        if not allowance.elementwise:
            self.rtol = max(min(_GROSS_FACTOR * bound, _GROSS_SHARE), _LEAST_GROSS_FACTOR * bound)
            self.atol = max(self.rtol * self.truth_rms, floor)

    @cached_property
    def takes_reference(self) -> bool:
        """Whether an element may be near the reference's result instead of the truth."""
        allowance, own = self._expected.allowance, self.own
        if self._integer or allowance.reference_error:  # a tie in an argmax may go either way
            return True
        # The default tolerance does not fail an accurate reference for its few worst elements.
        strays = allowance.unwritten and own.size.max_abs > self.atol
        if not (strays and own.norm <= self.rtol * own.truth_norm):
            return False
        chunks = self._expected.chunks(self._reference)
        return all(torch.equal(theirs.isfinite(), true.isfinite()) for theirs, true in chunks)

    def allowed(self, truth: Tensor) -> Tensor:
        return self._around_truth(truth).where(truth.isfinite(), 0)

    def admits(self, got: Tensor, truth: Tensor) -> bool:
        """Whether no share is over 1. The usual case is tried first, as it waits for a GPU once."""
        plainly = _ratios(got, truth, self._around_truth(truth)).max() <= 1
        return bool(plainly or self.shares(got, truth, None).max() <= 1)

    def shares(self, got: Tensor, truth: Tensor, reference: Tensor | None) -> Tensor:
        """Returns each element's error divided by its tolerance. A share of up to 1 passes."""
        shares = _shares(got, truth, self._around_truth(truth))
        if reference is not None and self.takes_reference:
            shares = shares.minimum(_shares(got, reference, self._around(reference)))
        if (steps := self._expected.allowance.steps) is not None:
            apart = _steps_apart(got, truth, self._expected.dtype.to_real())
            shares = shares.minimum((apart / steps).masked_fill_(apart == 0, 0))
        if not self._integer and shares.numel() and shares.max() > 1:
            # The truth rounded to the output's dtype always passes, even if that is infinite.
            rounded = truth.to(self._expected.dtype.to_real()).double()
            shares.masked_fill_(_same(got, rounded), 0)
        return shares

    def _around(self, target: Tensor) -> Tensor:
        return target.double().abs().mul_(self.rtol).add_(self.atol)

    def _around_truth(self, truth: Tensor) -> Tensor:
        allowed = self._around(truth)
        return allowed.maximum(self._floors[_octave(truth)]) if self._lenient else allowed

    def _excused(self, own_error: Tensor) -> Tensor:
        """Returns the error that passes where the reference has `own_error`."""
        in_other_order = (_OTHER_ORDER * own_error).clamp_(max=self._grown_atol)
        return in_other_order.maximum(self._expected.allowance.reference_factor * own_error)

    @cached_property
    def _floors(self) -> Tensor:
        """The least tolerance for each octave (power of two) of the true value.

        It is a multiple of the reference's largest error on elements of about that size or smaller.
        With one floor for all sizes, the rounding error of a mask of -1e30 would allow any error.
        """
        errors = torch.zeros(_OCTAVES, dtype=torch.float64, device=self._expected.truth.device)
        counts = torch.zeros_like(errors)
        for reference, truth in self._expected.chunks(self._reference):
            size, error = (one.abs().nan_to_num_(0, 0) for one in (truth, reference - truth))
            octaves = _octave(size)
            counts += octaves.bincount(minlength=_OCTAVES)
            usual = (self.rtol * size).clamp_(min=self.atol)
            matters = (self._excused(error) > usual).nonzero()[:, 0]
            errors.scatter_reduce_(0, octaves[matters], error[matters], "amax")
        counts[0] = 0  # the zeros
        lowest = int((counts.cumsum(0) < min(_FEWEST_POOLED, float(counts.sum()) / 2)).sum())
        reach = (torch.arange(_OCTAVES, device=errors.device) + 1).clamp(lowest, _OCTAVES - 1)
        return self._excused(errors.cummax(0).values[reach])


def _ratios(got: Tensor, target: Tensor, allowed: Tensor) -> Tensor:
    return (got - target).double().abs_().div_(allowed)


def _shares(got: Tensor, target: Tensor, allowed: Tensor) -> Tensor:
    """Returns error / allowed. NaN and infinity get 0 where the target has them, and else fail."""
    shares = _ratios(got, target, allowed)
    if shares.numel() and shares.max().isnan():
        shares.nan_to_num_(math.inf, math.inf).masked_fill_(_same(got, target), 0)
    return shares


def _steps_apart(got: Tensor, truth: Tensor, dtype: torch.dtype) -> Tensor:
    """Counts the values of `dtype` from `got` to the rounded truth. Both are given in float64."""
    ours, true = (bits_of(one.to(dtype)).long() for one in (got, truth))
    sizes = [bits & (1 << 8 * dtype.itemsize - 1) - 1 for bits in (ours, true)]
    same_sign = (ours < 0) == (true < 0)
    apart = (sizes[0] - sizes[1]).abs().double().where(same_sign, sizes[0].double() + sizes[1])
    return apart.where(got.isfinite() & truth.to(dtype).double().isfinite(), math.inf)


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def _octave(values: Tensor) -> Tensor:
    return (values.abs().log2().nan_to_num(0) + _OCTAVES / 2).clamp(0, _OCTAVES - 1).long()


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())
