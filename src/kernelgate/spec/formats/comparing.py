"""Compares one output by the rule of SOL-ExecBench or of flashinfer-bench, weaknesses included."""

import math

from torch import Tensor

from kernelgate.spec.formats.schema import Closeness

_FLASHINFER_TOLERANCE = 1e-2


def form_fault(got: Tensor, expected: Tensor) -> str | None:
    if got.shape != expected.shape:
        return f"has shape {list(got.shape)}, not {list(expected.shape)}"
    return f"has dtype {got.dtype}, not {expected.dtype}" if got.dtype != expected.dtype else None


def sol_fault(got: Tensor, expected: Tensor, closeness: Closeness) -> str | None:
    got, expected = got.float(), expected.float()
    if closeness.allow_negative_inf:
        kept = (got != -math.inf) | (expected != -math.inf)
        got, expected = got[kept], expected[kept]
    if not (got.isfinite().all() and expected.isfinite().all()):
        return "or its reference is not finite"
    if expected.any() and not got.any():
        return "is all zeros"
    error, cap = (got - expected).abs_(), closeness.max_error_cap
    if cap is not None and (error > cap).any():
        return f"has an error of {error.max():.3g}, above the cap of {cap:g}"
    wrong = error > closeness.max_atol + closeness.max_rtol * expected.abs()
    return _too_many(wrong, closeness.required_matched_ratio)


def flashinfer_fault(got: Tensor, expected: Tensor, op_type: str | None) -> str | None:
    got, expected = got.float(), expected.float()
    if not got.isfinite().all():
        return "is not finite"
    error = (got - expected).abs_()
    relative = error / (expected.abs() + 1e-8)
    wrong = (error > _FLASHINFER_TOLERANCE) & (relative > _FLASHINFER_TOLERANCE)
    return _too_many(wrong, 0.95 if op_type == "moe" else 1)


def _too_many(wrong: Tensor, required_share: float) -> str | None:
    count, total = int(wrong.sum()), wrong.numel()
    if count and 1 - count / total < required_share:
        return f"has {count} of {total} elements out of tolerance"
    return None
