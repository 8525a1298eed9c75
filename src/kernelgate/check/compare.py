"""Compares one tensor with the truth, a chunk at a time."""

import math

import numpy
import torch
from torch import Tensor

from kernelgate.check.bounds import CHUNK, Bounds, Expected
from kernelgate.record import ErrorSize, Finding, OutputCheck
from kernelgate.spec.tensors import poison_byte


def compare(got: Tensor, expected: Expected) -> tuple[OutputCheck, Finding | None]:
    """`got` has the expected shape and dtype, and may lie on another device."""
    bounds, errors, reference_errors = Bounds(expected), _Errors(), _Errors()
    wrong, first, finite = 0, None, True
    for number, (ours, true, reference) in enumerate(expected.chunks(got)):
        errors.add(ours, true)
        if reference is not None:
            reference_errors.add(reference, true)
        bad = ~bounds.passes(ours, true, reference)
        wrong += int(bad.sum())
        finite = finite and not (wrong and (bad & ~ours.isfinite()).any())
        if wrong and first is None:
            at = int(bad.nonzero()[0])
            values = ours[at].item(), true[at].item(), bounds.allowed(true[at]).item()
            first = (number * CHUNK + at, *values)
    own = None if expected.reference is None else reference_errors.size()
    check = OutputCheck(
        name=expected.name,
        atol=bounds.atol,
        rtol=bounds.rtol,
        error=errors.size(),
        reference_error=own,
    )
    if first is None or (finite and wrong <= expected.allowance.outliers * got.numel()):
        return check, None
    flat, value, true_value, allowed = first
    parts = 2 if got.is_complex() else 1
    index = [int(i) for i in numpy.unravel_index(flat // parts, tuple(got.shape))]
    tally = f"{wrong} of {got.numel() * parts} values are wrong"
    message = (
        f"{expected.name}{index or ''} is {value:.9g} and should be {true_value:.9g} within "
        f"{allowed:.3g}; {tally}"
    )
    if _is_poison(got[tuple(index)]):
        message = (
            f"{expected.name}{index or ''} still holds the poison of fresh memory: it was never "
            f"written, or was made from such memory; {tally}"
        )
        return check, Finding(code="output_not_written", message=message)
    if own and own.max_abs >= check.error.max_abs / 2 and math.isfinite(value):
        message += f" (the reference in {got.dtype} is itself off by {own.max_abs:.3g})"
    code = "wrong_value" if math.isfinite(value) else "not_finite"
    return check, Finding(code=code, message=message)


def _is_poison(element: Tensor) -> bool:
    return bool((element.reshape(1).view(torch.uint8) == poison_byte(element.dtype)).all())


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
