"""Looks again at a result that differs from the truth, where the reference has other right answers.

Those come from another order among ties, a rounding at a midpoint, or values at which the reference
is ill-conditioned. Each is shown by running the reference again, so a wrong element is never
excused just because there are few of them. None of this runs for a result that passes.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial, reduce

import torch
from torch import Tensor

from kernelgate.correctness.bounds import Bounds, Expected
from kernelgate.correctness.compare import agrees, compare, wrong_elements
from kernelgate.correctness.rounding import FLOAT32_NOISE, Exponents, Midpoints, Noise
from kernelgate.correctness.ties import Choice, Choices
from kernelgate.correctness.truth import Oracle
from kernelgate.problem.definition import TrialData
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.tensors import bits_of, computable, is_wide_float, tensors_in
from kernelgate.problem.tolerance import is_integer

_log = logging.getLogger(__name__)

_MOST_ELEMENTS = 1 << 26  # of all outputs together. Above it, only the wrong ones are looked at
_NOISE_SEEDS, _TIE_ORDERS = 8, 16
_MOST_RECOMPUTED = 0.25  # the relative error that recomputed exponents may explain


class Alternatives:
    """`tensors` and `expected` are the outputs and then the gradients, and change as it works.

    `draw` must return the trial with the values that it had before any call.
    """

    def __init__(
        self,
        oracle: Oracle,
        draw: Callable[[], TrialData],
        reference: CallResult,
        wrt: Sequence[str],
        judged: bool,
    ) -> None:
        self._oracle, self._draw, self._reference = oracle, draw, reference
        self._wrt, self._judged = wrt, judged
        self._forced: dict[int, Callable[[Choice], Tensor]] = {}
        self.tensors: list[Tensor] = []
        self.expected: list[Expected] = []

    def apply(self, tensors: Sequence[Tensor], expected: Sequence[Expected]) -> bool:
        """Removes the differences that the reference explains. Returns whether there were any."""
        self.tensors, self.expected = list(tensors), list(expected)
        try:
            self._explain()
        except Exception:
            # A reference that cannot be run so, or too little memory, excuses nothing.
            _log.debug("the reference could not be run again", exc_info=True)
            self.tensors, self.expected = list(tensors), list(expected)
        before, after = [*tensors, *expected], [*self.tensors, *self.expected]
        return any(old is not new for old, new in zip(before, after, strict=True))

    def _explain(self) -> None:
        for excuse in (_without_undefined, _without_near_overflows):
            self.tensors = [excuse(*pair) for pair in self._pairs()]
        if self._passes():
            return
        choices, midpoints = Choices(), Midpoints(1)
        again = self._run(choices, midpoints, wide=False)
        # The reruns of a reference that remembers its earlier calls would mean nothing.
        own = self._oracle.expect_reference(self._reference)
        if not all(map(agrees, _flat(again), own)):
            return
        if choices.made and not self._judged:
            self._follow_ties(choices.made)
        if midpoints.met and not (self._judged or self._passes()):
            self._allow_midpoints()
        if self._wrt and not self._passes():
            self._allow_recomputed_exponents()
        if not self._passes():
            self._allow_noise(keep_ties=bool(choices.made))

    def _follow_ties(self, made: Sequence[Choice]) -> None:
        """Takes the candidate's indices where it returns them, and tries other orders elsewhere."""
        self._run(exact := Choices())
        for number, (choice, true) in enumerate(zip(made, exact.made, strict=True)):
            for got, own in zip(self.tensors, self._reference.outputs, strict=False):
                if is_integer(own.dtype) and _same_numbers(own, choice.indices):
                    if choice.allows(picked := choice.as_picked(got), true.picked):
                        self._forced[number] = partial(lambda kept, _: kept, picked)
                    break
            else:
                continue
            if number not in self._forced:  # wrong indices, which no other order makes right
                return
        if self._forced:
            self.expected = self._expected_with(self._forced)
        hidden = [n for n, one in enumerate(made) if n not in self._forced and one.is_tied()]
        if hidden and not self._passes():
            self._try_orders(hidden, all(made[number].is_along_rows for number in hidden))

    def _try_orders(self, hidden: Sequence[int], by_row: bool) -> None:
        """Accepts a result that one order gives. With `by_row`, each row may have its own order."""
        for turn in range(_TIE_ORDERS):
            forced = self._forced | dict.fromkeys(hidden, partial(_in_order, turn))
            others = self._expected_with(forced)
            wrong = [wrong_elements(*pair) for pair in zip(self.tensors, others, strict=True)]
            if not any(one.any() for one in wrong):
                self.expected = others
            elif by_row:
                for index, (bad, own) in enumerate(zip(wrong, self.expected, strict=True)):
                    rows = ~bad.any(-1, keepdim=True) if bad.dim() > 1 else ~bad
                    self.tensors[index] = _truth_where(rows, self.tensors[index], own)
            if self._passes():
                return

    def _allow_midpoints(self) -> None:
        places = [
            _places(wrong_elements(got, one) & (not one.allowance.exact))
            for got, one in self._pairs()
        ]
        runs = [[self._run(Midpoints(1 + sign * FLOAT32_NOISE)) for sign in (1, -1)]]
        self._allow_between(places, runs)

    def _allow_recomputed_exponents(self) -> None:
        """A backward pass may compute exp(x - saved logsumexp), whose error grows with x.

        If x is a matrix product, as in attention, it is computed again too, with no bound on that.
        """
        self._run(exponents := Exponents())
        for index, one in list(enumerate(self.expected))[len(self._reference.outputs) :]:
            step = torch.finfo(torch.promote_types(one.dtype, torch.float32)).eps
            own, error = one.allowance, min(4 * step * exponents.largest, _MOST_RECOMPUTED)
            if own.unstable == 1 and error == _MOST_RECOMPUTED and exponents.has_products:
                self.tensors[index] = one.truth.to(one.dtype)
            elif own.unstable == 1:
                rms = own.relative_rms and max(own.relative_rms, error)
                own = replace(own, atol=max(own.atol, error), rtol=max(own.rtol, error))
                self.expected[index] = replace(one, allowance=replace(own, relative_rms=rms))

    def _allow_noise(self, keep_ties: bool) -> None:
        small = sum(one.numel() for one in self.tensors) <= _MOST_ELEMENTS
        places = [_places(_noisy(got, one, small)) for got, one in self._pairs()]
        if not any(map(len, places)):
            return
        draw = self._draw()
        given = [one for one in tensors_in([draw.inputs, draw.state]) if is_wide_float(one)]
        if any(one.isnan().any() for one in given):
            self._allow_unaffected_by_nan()
        if any(
            (_is_nan(got) != _is_nan(one.truth).to(got.device)).any() for got, one in self._pairs()
        ):
            return  # no rounding explains a NaN
        step = max((torch.finfo(one.dtype).eps for one in given), default=FLOAT32_NOISE)
        size = max(2 * step, min(64 * step, FLOAT32_NOISE))

        def runs() -> Iterator[list[CallResult]]:
            for seed in range(_NOISE_SEEDS):
                noises = (Noise(sign * size, seed, keep_ties) for sign in (1, -1))
                yield [
                    self._run(one, inputs=partial(one.of_input, move_zeros=bool(self._wrt)))
                    for one in noises
                ]

        self._allow_between(places, runs(), pooled=True)

    def _allow_unaffected_by_nan(self) -> None:
        """A result may be finite where the reference only multiplies a NaN by zero.

        Where the reference has only compared a NaN, it may count as small or as large.
        """
        ends = (partial(_with_nan_as, end) for end in (Tensor.max, Tensor.min))
        first, second = (self._oracle.pair(self._reference, self._run(inputs=end)) for end in ends)
        for index, (got, own) in enumerate(self._pairs()):
            others = [replace(one[index], reference=None) for one in (first, second)]
            high, low = (~wrong_elements(got, other) for other in others)
            right = (high & low).where(_is_nan(own.truth), high | low)
            self.tensors[index] = _truth_where(right, got, own)

    def _allow_between(
        self, places: Sequence[Tensor], runs: Iterable[list[CallResult]], pooled: bool = False
    ) -> None:
        """At `places`, measures the error from the range of the results of `runs` and the truth.

        If `pooled`, no range in a probe is narrower than is typical of its tensor. A sum that
        cancels by chance moves little here, though a kernel's rounding of its terms moves it.
        """
        given = list(self.tensors)
        truths = [_at(one.truth, at) for one, at in zip(self.expected, places, strict=True)]
        ranges = [(one, one) for one in truths]
        for results in runs:
            for result in results:
                for index, (other, at) in enumerate(zip(_flat(result), places, strict=True)):
                    (low, high), own = ranges[index], self.expected[index]
                    values = [_at(other, at)]
                    if pooled and own.allowance.unstable == 1 and is_wide_float(other):
                        typical = _typical_change(other, own.truth)
                        values += [truths[index] - typical, truths[index] + typical]
                    ranges[index] = (
                        reduce(torch.fmin, values, low),
                        reduce(torch.fmax, values, high),
                    )
            for index, at in enumerate(places):
                if len(at):
                    own = self.expected[index]
                    self.tensors[index] = _moved(given[index], own, at, *ranges[index])
            if self._passes():
                return

    def _run(
        self,
        *modes: AbstractContextManager[object],
        wide: bool = True,
        inputs: Callable[[Tensor], Tensor] | None = None,
    ) -> CallResult:
        forcing = [Choices(self._forced)] if self._forced else []
        return self._oracle.rerun(self._draw(), self._wrt, [*forcing, *modes], wide, inputs)

    def _expected_with(self, forced: dict[int, Callable[[Choice], Tensor]]) -> list[Expected]:
        own, true = (
            self._oracle.rerun(self._draw(), self._wrt, [Choices(forced)], wide)
            for wide in (False, True)
        )
        return self._oracle.pair(own, true)

    def _pairs(self) -> list[tuple[Tensor, Expected]]:
        return list(zip(self.tensors, self.expected, strict=True))

    def _passes(self) -> bool:
        return not any(compare(*pair)[1] for pair in self._pairs())


def _in_order(turn: int, choice: Choice) -> Tensor:
    """Breaks ties for the lowest index, then for the highest, and in later turns at random."""
    count, device = choice.scores.size(-1), choice.scores.device
    if turn < 2:
        rising = torch.arange(count, device=device)
        return choice.reordered(rising.flip(0) if turn else rising)
    generator = torch.Generator(device).manual_seed(turn)
    return choice.reordered(torch.randperm(count, generator=generator, device=device))


def _without_undefined(got: Tensor, expected: Expected) -> Tensor:
    """Excuses the elements that the reference itself loses, if the probe allows that."""
    if not expected.allowance.only_defined or not expected.dtype.is_floating_point:
        return got
    own = expected.truth if expected.reference is None else expected.reference
    lost = _is_nan(expected.truth)
    if lost.dim() > 1:  # a kernel may multiply that NaN by the zeros with which it pads the row
        lost = lost.any(-1, keepdim=True)
    lost = lost | _is_nan(own)
    truth = computable(expected.truth)
    lost |= computable(own).isinf() & ~truth.isinf()
    if truth.isposinf().any():  # -inf is no mask here, so another order of a sum may give NaN
        lost |= truth.isinf() & _is_nan(got).to(truth.device)
    return _truth_where(lost, got, expected) if lost.any() else got


def _without_near_overflows(got: Tensor, expected: Expected) -> Tensor:
    """In a probe of values, excuses an infinity that a value within tolerance would round to."""
    if not (expected.allowance.unstable and is_wide_float(got) and got.isinf().any()):
        return got
    ours, truth = got.to(expected.truth.device), expected.truth.double()
    farthest = (truth + ours.sign() * Bounds(expected).allowed(truth)).to(got.dtype)
    # A whole number may be a bound at which the reference saturates, as the kernel then must.
    near = ours.isinf() & (farthest == ours) & (truth.frac().abs() > 0)
    return _truth_where(near, got, expected) if near.any() else got


def _noisy(got: Tensor, expected: Expected, small: bool) -> Tensor:
    """Marks the elements whose error may be put down to the reference's conditioning."""
    allowance, wrong = expected.allowance, wrong_elements(got, expected)
    if allowance.unstable == 1:
        return wrong | (small and allowance.relative_rms is not None)
    if allowance.atol_follows_size:
        loose = replace(expected, allowance=replace(allowance, atol_follows_size=False))
        return wrong & ~wrong_elements(got, loose).any()
    return wrong & (wrong.sum() <= allowance.unstable * got.numel())


def _moved(got: Tensor, expected: Expected, at: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Moves values towards the truth by as much as the range explains, where they then pass."""
    ours, truth = _at(got.to(at.device), at), _at(expected.truth, at)
    nearest = ours.clamp(low, high)
    passes = Bounds(expected).shares(ours, nearest, None) <= 1
    moved = truth if expected.allowance.relative_rms is None else truth + (ours - nearest)
    result = got.to(at.device, memory_format=torch.contiguous_format, copy=True)
    bits_of(result).view(-1)[at[passes]] = bits_of(moved[passes].to(got.dtype.to_real()))
    return result


def _typical_change(values: Tensor, truth: Tensor) -> float:
    """Returns the median difference among the elements that differ."""
    changes = (values - truth).abs_().nan_to_num_(0, 0)
    return float(changes[changes > 0].median().nan_to_num(0))


def _truth_where(where: Tensor, got: Tensor, expected: Expected) -> Tensor:
    result = got.to(where.device, copy=True)
    bits = bits_of(result)
    bits.copy_(bits_of(expected.truth.to(got.dtype)).where(where, bits))
    return result


def _places(marked: Tensor) -> Tensor:
    return marked.ravel().nonzero()[:, 0]


def _at(values: Tensor, places: Tensor) -> Tensor:
    chosen = bits_of(values).ravel()[places].view(values.dtype.to_real())
    return chosen.double() if chosen.is_floating_point() else chosen.long()


def _flat(result: CallResult) -> list[Tensor]:
    return [*result.outputs, *result.gradients.values()]


def _same_numbers(first: Tensor, second: Tensor) -> bool:
    return first.numel() == second.numel() and first.ravel().long().equal(second.ravel())


def _is_nan(values: Tensor) -> Tensor:
    return (torch.view_as_real(values) if values.is_complex() else computable(values)).isnan()


def _with_nan_as(end: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Takes one of the tensor's own values, since others may be outside the reference's domain."""
    if not (is_wide_float(values) and (lost := values.isnan()).any()):
        return values
    return values.masked_fill(lost, 0 if lost.all() else end(values[~lost]))
