"""Guesses the generator that drew a tensor's values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelgate.problem.fields import is_float8
from kernelgate.starter.from_call.recording import SeenTensor
from kernelgate.starter.from_call.sizes import Sizes
from kernelgate.starter.spec_text import range_around

_MOST_SAMPLED = 1 << 20
_UNLIKELY = 1e-3  # a range is rejected if it would give the observed values less often than this
_OFFSET_NAMES = ("cu_", "offs", "indptr")


@dataclass(frozen=True)
class Fit:
    """A built-in generator's keys, or else Python code. With neither, nothing fits."""

    guess: str
    keys: dict[str, Any] = field(default_factory=dict)
    code: str = ""  # lines that may use `shape`, `device` and sizes; the last is the result


def are_offsets(name: str, tensor: Tensor, extents: set[int]) -> bool:
    """`extents` are those of the other tensors, one of which is usually the total."""
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.dim() != 1 or len(tensor) < 2:
        return False
    ascends = bool(tensor[0] == 0 and tensor[-1] > 0 and (tensor.diff() >= 0).all())
    is_named = any(word in name.lower() for word in _OFFSET_NAMES)
    # The positions 0, 1, 2, ... are no offsets, even if some extent equals the last of them.
    return ascends and (
        is_named or (int(tensor[-1]) in extents and bool((tensor.diff() != 1).any()))
    )


def fit_offsets(tensor: Tensor, sizes: Sizes) -> Fit:
    empty = {"shortest": 0} if (tensor.diff() == 0).any() else {}
    keys = {"offsets": {"total": sizes.known(int(tensor[-1]))} | empty}
    return Fit(f"offsets, since it ascended from 0 to {int(tensor[-1])}", keys)


def fit(name: str, seen: SeenTensor, sizes: Sizes, scatters: bool) -> Fit:
    """`scatters` says that the call wrote a part of some input, as it does into a cache."""
    tensor = seen.values
    if not tensor.numel():
        return Fit("it was empty", {"constant": 0})
    rows = tensor.reshape(-1, tensor.size(-1) if tensor.dim() else 1)
    rows = rows[:: math.ceil(tensor.numel() / _MOST_SAMPLED)].cpu()
    rows = rows.double() if tensor.is_floating_point() else rows.long()
    values = rows.flatten()
    if seen.changed and _looks_uninitialised(values):
        return Fit("it seemed to be uninitialised memory", {"constant": 0})
    if mask := _causal_mask(tensor):
        return mask
    if not values.isfinite().all():
        return Fit("it held NaN or infinity, which needs a `python` generator")
    if (values == values[0]).all():
        return _constant(values[0].item(), seen, sizes)
    if tensor.dtype == torch.bool:
        return Fit("true and false at random", {"randint": {"low": 0, "high": 2}})
    if not tensor.is_floating_point():
        return _integers(name, tensor, sizes, scatters)
    return _distribution_by_row(rows, torch.finfo(tensor.dtype).eps) or _floats(values, tensor)


def _looks_uninitialised(values: Tensor) -> bool:
    size = values.abs()
    return bool((~(size < 1e9) | ((size > 0) & (size < 1e-30))).any())


def _causal_mask(tensor: Tensor) -> Fit | None:
    if tensor.dim() < 2 or min(tensor.shape[-2:]) < 2 or is_float8(tensor.dtype):
        return None
    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "{}": lambda seen: seen,
        "~{}": lambda seen: ~seen,
        "{}.float().log()": lambda seen: seen.float().log(),  # 0 and minus infinity
    }
    lower = torch.ones(tensor.shape[-2:], dtype=torch.bool, device=tensor.device).tril()
    for code, form in forms.items():
        if (tensor == form(lower)).all():
            ones = "torch.ones(shape, dtype=torch.bool, device=device).tril()"
            return Fit("it was a causal mask", code=code.format(ones))
    return None


def _constant(value: float, seen: SeenTensor, sizes: Sizes) -> Fit:
    is_output = value == 0 and seen.changed and not seen.partly_changed  # it may have to be zero
    if seen.values.is_floating_point() and not is_output:
        guess = (
            f"it was {value:g} throughout, which a kernel could ignore, so it varies around that"
        )
        return Fit(guess, {"uniform": range_around(value)})
    return Fit(f"it was {value:g} throughout", {"constant": sizes.known(value)})


def _distribution_by_row(rows: Tensor, eps: float) -> Fit | None:
    if rows.size(1) < 2 or rows.numel() < 8:
        return None
    for function, chances in (("softmax", rows), ("log_softmax", rows.exp())):
        if (chances >= 0).all() and (
            (chances.sum(-1) - 1).abs() < min(max(4 * eps, 1e-5), 0.03)
        ).all():
            code = f"torch.randn(shape, device=device).{function}(-1)"
            return Fit(f"each row looked like the result of a {function}", code=code)
    return None


def _floats(values: Tensor, tensor: Tensor) -> Fit:
    count, low, high = len(values), values.min().item(), values.max().item()
    mean, std = values.mean().item(), values.std().item()
    guess = f"fitted to values from {low:.3g} to {high:.3g}"
    is_exact = max(-low, high) * torch.finfo(tensor.dtype).eps < 0.25  # large floats are all whole
    if count >= 8 and is_exact and (values == values.round()).all():
        return Fit(guess, {"randint": {"low": int(low), "high": int(high) + 1}})
    # A uniform range is 3.5 standard deviations wide, and 64 normal values span about 4.7.
    is_flat = count >= 64 and high - low < 3.9 * std
    if is_flat or low >= 0 or high <= 0:  # a normal would not keep the sign
        slack = (high - low) * min(max(6 / count, 0.01), 1)
        # Rounding to a narrow dtype may have moved an end outwards, so it may also move inwards.
        inside = (high - low) * 0.01
        least = _roundest(max(low - slack, 0) if low >= 0 else low - slack, low + inside, low)
        most = _roundest(high - inside, min(high + slack, 0) if high <= 0 else high + slack, high)
        return Fit(guess, {"uniform": {"low": least, "high": most}})
    error = 4 * std / math.sqrt(count)
    spread = _roundest(max(std - error, std / 3), std + error, std)
    return Fit(
        guess, {"normal": {"mean": _roundest(mean - error, mean + error, mean), "std": spread}}
    )


def _roundest(low: float, high: float, near: float) -> float:
    """Returns the number in the range that has the fewest digits, and is nearest to `near`."""
    if low <= 0 <= high:
        return 0
    first = -math.floor(math.log10(max(-low, high))) - 1
    for digits in range(first, first + 17):
        middle, step = round(near, digits), 10.0**-digits
        for one in (middle, round(middle - step, digits), round(middle + step, digits)):
            if low <= one <= high:
                return int(one) if one % 1 == 0 and abs(one) < 1e9 else one
    return near


def _integers(name: str, tensor: Tensor, sizes: Sizes, scatters: bool) -> Fit:
    values, counts = tensor.cpu().long().unique(return_counts=True)
    low, high, count = int(values[0]), int(values[-1]) + 1, tensor.numel()
    guess = f"fitted to values from {low} to {high - 1}"
    if max(-low, high) > 2**53:
        return Fit(f"it held values from {low} to {high - 1}, which needs a `python` generator")
    if tensor.dtype.itemsize == 1:  # quantised data, whose range is no size
        return Fit(guess, {"randint": {"low": low, "high": high}})
    if (tensor == torch.arange(tensor.size(-1), device=tensor.device)).all():
        code = "torch.arange(shape[-1], device=device).expand(shape).contiguous()"
        return Fit("it counted up from 0", code=code)
    if "len" in name.lower() and low > 0:
        return Fit(f"lengths, {guess}", {"randint": {"low": 1, "high": high}})
    is_marked = low < 0 <= int(values[1]) and (low < -1 or high > 2)  # as by an `ignore_index`
    unique = int(counts[int(is_marked) :].max()) == 1
    bound = _bound(high, count, tensor, sizes)
    draw = f"torch.randint({sizes.known(bound)}, shape, device=device)"
    if is_marked:
        if unique and scatters and count <= bound:
            draw = (
                f"torch.randperm({sizes.known(bound)}, device=device)[: shape.numel()].view(shape)"
            )
        # The first element stays, so that a mean over the others never divides by zero.
        code = f"indices = {draw}\nindices.view(-1)[1::4] = {low}\nindices"
        return Fit(f"indices below {bound}, of which some were {low}", code=code)
    if low < 0 or (1 - low / high) ** count < _UNLIKELY:
        return Fit(guess, {"randint": {"low": low, "high": high}})
    if count >= 8 and tensor.dim() == 1 and (tensor.diff() >= 0).all() and not unique:
        return Fit(f"sorted, and {guess}", code=f"{draw}.sort().values")
    # Two equal indices would make a call write to one place twice.
    distinct = unique and (scatters or count * (count - 1) / (2 * bound) > 3)
    keys = {"low": 0, "high": sizes.known(bound)} | ({"distinct": True} if distinct else {})
    return Fit(guess + ", none twice" * distinct, {"randint": keys})


def _bound(high: int, count: int, tensor: Tensor, sizes: Sizes) -> int:
    """Returns the least extent that is a likely bound of indices below `high`, or else `high`."""
    likely = [one for one in sizes.extents if one >= high and (high / one) ** count > _UNLIKELY]
    others = [one for one in likely if one not in tensor.shape]
    return high if high in likely else (others or likely or [high])[0]
