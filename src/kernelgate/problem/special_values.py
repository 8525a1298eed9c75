"""Puts values that random draws do not give, such as rows of zeros or runs of -inf, into an input.

A row is a slice along the last axis. A zero always stays zero, so a matrix stays triangular.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.problem.strides import has_strides

_MOST_MARKED_ROWS = 16
# An offset is this many times the largest value, so that the values still differ after rounding.
_OFFSETS = {torch.bfloat16: 8, torch.float16: 32, torch.float32: 2**10, torch.float64: 2**24}
_LARGE, _LARGE_IN_FLOAT16, _OUTLIER = 2.0**20, 2.0**13, 2.0**12
# Tiny rows are divided by these powers of two. The squares of the last two underflow in float32.
_TINY, _TINY_IN_FLOAT16 = (20, 0, 10, 70, 100), (12, 0, 7, 17, 20)


@dataclass(frozen=True)
class Pattern:
    """A kind of special values. `seed` chooses their places.

    `numbers` are the whole numbers that a pattern of indices writes, or the rows that
    `unused_rows` fills. A `mild` pattern is for a reference that has no finite answer on the full
    one.
    """

    name: str
    seed: int = 0
    numbers: tuple[int, ...] = ()
    mild: bool = False

    def applied_to(self, values: Tensor) -> Tensor:
        if not has_strides(values):
            return values
        rows = values.clone(memory_format=torch.contiguous_format)
        rows = rows.view(-1, values.size(-1) if values.dim() else 1)
        changed = _PATTERNS[self.name](rows, self).view(values.shape)
        keeps_zeros = self.name not in (*OF_INDICES, "unset")
        return changed.masked_fill_(values == 0, 0) if keeps_zeros else changed


def _peak(rows: Tensor) -> float:
    """Returns the largest finite magnitude, with a minus sign if no value is positive."""
    low, high = torch.stack(rows.aminmax()).tolist()
    if not math.isfinite(high - low):
        return _peak(rows.nan_to_num(0, 0, 0).div_(2)) * 2
    return float(max(-low, high) if high > 0 else low)


def _power_of_two(value: float) -> float:
    return math.copysign(2.0 ** (math.frexp(value)[1] - 1), value)


def _largest(rows: Tensor) -> float:
    return _LARGE_IN_FLOAT16 if rows.dtype is torch.float16 else _LARGE


def _places(rows: Tensor, source: random.Random) -> list[tuple[int, int]]:
    """Chooses one element in each of a few rows. The last of them is the tensor's last element."""
    count, width = rows.shape
    chosen = source.sample(range(count - 1), min((count - 1) // 3, _MOST_MARKED_ROWS))
    return [*((row, source.randrange(width)) for row in chosen), (count - 1, width - 1)]


def _zero_rows(rows: Tensor, pattern: Pattern) -> Tensor:
    count, width = rows.shape
    if count == 1:
        rows[:, width // 4 : width - width // 4] = 0
    else:  # single rows, and a run of them
        rows[::4] = rows[count - count // 4 :] = 0
    return rows


def _all_zeros(rows: Tensor, pattern: Pattern) -> Tensor:
    return rows.zero_()


def _mostly_zeros(rows: Tensor, pattern: Pattern) -> Tensor:
    """Keeps a few positive values in each row, as a ReLU may."""
    kept = random.Random(pattern.seed).choices(range(rows.size(1)), k=4)
    values = rows[:, kept].abs()
    rows.zero_()[:, kept] = values
    return rows


def _one_negative(rows: Tensor, pattern: Pattern) -> Tensor:
    count = rows.numel()
    rows.view(-1)[random.Random(pattern.seed).randrange(count // 2, count)] = -_peak(rows)
    return rows


def _outliers(rows: Tensor, pattern: Pattern) -> Tensor:
    """Each is larger than those before it. If the input has both signs, so have they."""
    source, peak, both_signs = random.Random(pattern.seed), _peak(rows), bool(rows.min() < 0)
    size = math.copysign(min(abs(peak) * (16 if pattern.mild else _OUTLIER), _largest(rows)), peak)
    places = _places(rows, source)
    if len(rows) == 1:
        places.insert(0, (0, source.randrange(rows.size(1))))
    for later, place in enumerate(reversed(places)):
        rows[place] = size / (1 + later) * (-1 if both_signs and peak > 0 and later % 4 == 3 else 1)
    return rows


def _large_offset(rows: Tensor, pattern: Pattern) -> Tensor:
    factor = 8 if pattern.mild else _OFFSETS[rows.dtype]
    return rows.add_(_power_of_two(_peak(rows)) * factor)


def _negative_offset(rows: Tensor, pattern: Pattern) -> Tensor:
    """Moves values of both signs far below zero. Others keep their sign."""
    sign = -1 if rows.min() < 0 < rows.max() else 1
    return _large_offset(rows, pattern).mul_(sign)


def _large_values(rows: Tensor, pattern: Pattern) -> Tensor:
    """If the input has both signs, some rows get only negative values and some only positive."""
    peak = _peak(rows)
    if peak > 0 > rows.min():
        rows[1::4], rows[3::8] = -peak - rows[1::4].abs(), peak + rows[3::8].abs()
    factor = _power_of_two(_largest(rows) ** (0.5 if pattern.mild else 1) / (abs(peak) or 1))
    return rows.copy_(rows.to(torch.promote_types(rows.dtype, torch.float32)) * factor)


def _tiny_values(rows: Tensor, pattern: Pattern) -> Tensor:
    powers = _TINY_IN_FLOAT16 if rows.dtype is torch.float16 else _TINY
    for first, power in enumerate(powers[: 3 if pattern.mild else None]):
        rows[first :: len(powers)] *= 2.0**-power
    return rows


def _some_ties(rows: Tensor, pattern: Pattern) -> Tensor:
    """Repeats the largest and the smallest value of a row, as a narrow dtype does by chance."""
    source = random.Random(pattern.seed)
    for row, column in _places(rows, source):
        low, high = rows[row].aminmax()
        rows[row, source.randrange(rows.size(1))], rows[row, column] = low, high
    return rows


def _many_ties(rows: Tensor, pattern: Pattern) -> Tensor:
    """Leaves a few different values, and only one in some rows."""
    low, high = rows.aminmax()
    step = _power_of_two(abs(_peak(rows))) / 4
    rows = rows.div(step).abs_().ceil_().mul_(step).copysign_(rows).clamp_(low, high)
    if not pattern.mild:
        rows[3::4] = rows[3::4, :1].clone()
    return rows


def _minus_inf(rows: Tensor, pattern: Pattern) -> Tensor:
    """Masks the start, the end or the middle of rows, and unless it is mild, a whole row."""
    count, width = rows.shape
    quarter = -(-width // 4)
    runs = [(0, width - quarter), (quarter, width), (quarter, width - quarter), (0, width - 1)]
    for first, (start, end) in enumerate(runs):
        rows[first::5, start:end] = -math.inf
    if count > len(runs) and not pattern.mild:
        rows[len(runs)] = -math.inf
    return rows


def _plus_inf(rows: Tensor, pattern: Pattern) -> Tensor:
    for place in _places(rows, random.Random(pattern.seed))[:4]:
        rows[place] = math.inf
    return rows


def _nan(rows: Tensor, pattern: Pattern) -> Tensor:
    for place in _places(rows, random.Random(pattern.seed))[:4]:
        rows[place] = math.nan
    return rows


def _unset(rows: Tensor, pattern: Pattern) -> Tensor:
    return rows.fill_(math.nan)


def _unused_rows(rows: Tensor, pattern: Pattern) -> Tensor:
    rows[[row for row in pattern.numbers if row < len(rows)]] = math.nan  # sizes may have shrunk
    return rows


def _repeated_indices(rows: Tensor, pattern: Pattern) -> Tensor:
    """Uses only two of the values and the `numbers`, which are the ends of their range."""
    flat, source = rows.view(-1), torch.Generator().manual_seed(pattern.seed)
    few = torch.cat([flat[:2], flat.new_tensor(pattern.numbers)])
    chosen = torch.randint(len(few), flat.shape, generator=source, device="cpu")
    chosen[-1] = chosen[0]
    return few[chosen]


def _sentinels(rows: Tensor, pattern: Pattern) -> Tensor:
    """Marks single elements and the last quarter, as padding does."""
    flat = rows.view(-1)
    flat[1::5] = flat[len(flat) - len(flat) // 4 :] = pattern.numbers[0]
    return rows


def _large_integers(rows: Tensor, pattern: Pattern) -> Tensor:
    """Adds a number that float32 cannot hold exactly, and in int64 one that int32 cannot hold."""
    power = 17 if pattern.mild else 33 if rows.dtype is torch.int64 else 25
    rows.view(-1)[::2] += (1 << power) + 1
    return rows


def _empty_sequences(rows: Tensor, pattern: Pattern) -> Tensor:
    """Empties the first sequence and every third, and the last if there are over three."""
    starts = rows.view(-1)
    starts[1:-1:3] = starts[:-2:3].clone()
    if len(starts) > 4:
        starts[-2] = starts[-1]
    return rows


OF_INDICES = {
    "repeated_indices": _repeated_indices,
    "sentinels": _sentinels,
    "large_integers": _large_integers,
    "empty_sequences": _empty_sequences,
}
_PATTERNS: dict[str, Callable[[Tensor, Pattern], Tensor]] = {
    "zero_rows": _zero_rows,
    "all_zeros": _all_zeros,
    "mostly_zeros": _mostly_zeros,
    "one_negative": _one_negative,
    "outliers": _outliers,
    "large_offset": _large_offset,
    "negative_offset": _negative_offset,
    "large_values": _large_values,
    "tiny_values": _tiny_values,
    "some_ties": _some_ties,
    "many_ties": _many_ties,
    "minus_inf": _minus_inf,
    "plus_inf": _plus_inf,
    "nan": _nan,
    "unset": _unset,
    "unused_rows": _unused_rows,
    **OF_INDICES,
}
