"""Says where a result is wrong and how, as in "wrong only in the last column"."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kernelgate.correctness.bounds import Bounds, Expected
from kernelgate.problem.tensors import is_wide_float

_MOST_LISTED, _LONGEST_PERIOD = 4, 1024
_MOST_FITTED = 1 << 22  # more values than this are sampled
_FEWEST_FITTED = 4  # fewer values fit a factor or an offset by chance
_BY_CHANCE = 1e-3  # a pattern that scattered errors would give this often is not reported


def describe_pattern(got: Tensor, expected: Expected) -> str | None:
    """One sentence, or None for a scalar, for complex values, and if no value is wrong."""
    if got.numel() < 2 or got.is_complex():
        return None
    bounds = Bounds(expected)
    given = [got] if expected.reference is None else [got, expected.reference]
    masks = [
        bounds.shares(ours, true, reference[0] if reference else None) > 1
        for ours, *reference, true in expected.chunks(*given)
    ]
    wrong = torch.cat(masks)
    if not wrong.any():
        return None

    def values_at(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ours, truth, _ = expected.at(places, got.reshape(-1)[places.to(got.device)])
        return ours.double(), truth.double(), bounds.allowed(truth)

    # Small values may be within the tolerance, and still be off by the same factor as the others.
    everywhere = torch.arange(0, len(wrong), len(wrong) // _MOST_FITTED + 1, device=wrong.device)
    how = _how(*values_at(everywhere), everywhere // got.shape[-1], "each value")
    if how and (how.startswith("each value") or wrong.view(got.shape).any(-1).all()):
        return f"wrong everywhere; {how}"
    places = wrong.nonzero()[:, 0]
    places = places[:: len(places) // _MOST_FITTED + 1]
    ours, truth, allowed = values_at(places)
    how = _constant(ours) or _how(ours, truth, allowed, places // got.shape[-1], "each wrong value")
    return "; ".join(filter(None, [_where(wrong.view(got.shape), expected.truth), how]))


def _where(wrong: Tensor, truth: Tensor) -> str:
    count = int(wrong.count_nonzero())
    along = dict(_along_axes(wrong, count))
    # Each description that includes all the wrong values, with the share of the result it covers.
    fitting = {", and ".join(along): math.prod(along.values())} if along else {}
    for name, region in _regions(truth):
        covered = int(region.count_nonzero()) / region.numel()
        if covered**count < _BY_CHANCE and not (wrong & ~region).any():
            fitting[name] = covered
    if fitting:
        return f"wrong only in {min(fitting, key=fitting.__getitem__)}"
    share = count / wrong.numel()
    return (
        "wrong everywhere"
        if share >= 0.9
        else f"wrong in scattered places, {100 * share:.3g}% of all"
    )


def _along_axes(wrong: Tensor, count: int) -> Iterator[tuple[str, float]]:
    """For each axis on which the wrong values keep to some indices, those and their share."""
    for axis, extent in enumerate(wrong.shape):
        hit = wrong.movedim(axis, 0).reshape(extent, -1).any(1).nonzero()[:, 0]
        from_end = wrong.dim() - axis
        unit = "element" if wrong.dim() == 1 else {1: "column", 2: "row"}.get(from_end, "slice")
        said, covered = _indices(hit, extent, unit)
        if covered < extent and (count <= _MOST_LISTED or (covered / extent) ** count < _BY_CHANCE):
            yield said if from_end <= 2 else f"{said} of axis {axis}", covered / extent


def _indices(hit: Tensor, extent: int, unit: str) -> tuple[str, int]:
    """A description that includes the indices `hit`, and how many indices it includes."""
    early, last = hit[: 2 * _LONGEST_PERIOD].tolist(), int(hit[-1])
    first = early[0]
    if len(hit) == 1:
        ends = {0: f"the first {unit}", extent - 1: f"the last {unit}"}
        return ends.get(first, f"{unit} {first}"), 1
    longest = min(extent // 2, _LONGEST_PERIOD) if len(hit) <= last - first else 0
    for period in range(2, longest + 1):
        offsets = {index % period for index in early[: 2 * period]}
        low, high = min(offsets), max(offsets)
        repeats = len(hit) > len(offsets) == high - low + 1 < period
        count = sum(len(range(offset, extent, period)) for offset in offsets) if repeats else 0
        if count == len(hit) and ((hit - low) % period <= high - low).all():
            span = f"{low} to {high}" if high > low else str(low)
            return f"{unit}s whose index modulo {period} is {span}", len(hit)
    if len(hit) <= min(_MOST_LISTED, last - first):
        return f"{unit}s {', '.join(map(str, early))}", len(hit)
    span = f"from {first} on" if last == extent - 1 else f"{first} to {last}"
    return f"{unit}s {span}", last - first + 1


def _regions(truth: Tensor) -> Iterator[tuple[str, Tensor]]:
    if truth.dim() > 1:
        rows, columns = (torch.arange(n, device=truth.device) for n in truth.shape[-2:])
        past = columns - rows[:, None]
        yield "the diagonal", past == 0
        yield "the upper triangle", past > 0
        yield "the lower triangle", past < 0
    if is_wide_float(truth):
        yield "places where the truth is zero", truth == 0
        yield "places where the truth is negative", truth < 0
        if (truth < 0).any():
            yield "places where the truth is positive", truth > 0


def _constant(ours: Tensor) -> str | None:
    if ours.isnan().all():
        return "each wrong value is NaN"
    same = len(ours) > 1 and (ours == ours[0]).all()
    return f"each wrong value is {float(ours[0]):.6g}" if same else None


def _how(ours: Tensor, truth: Tensor, allowed: Tensor, rows: Tensor, each: str) -> str | None:
    """The factor or offset that turns the truth into the result: one for all, or one for each row.

    A fit must be within the tolerance, and leave less than a fifth of the error. Of several, the
    first is taken, unless a later one is five times closer.
    """
    if len(ours) < _FEWEST_FITTED or not ours.any():
        return None
    _, rows, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts)).index_add_(0, rows, values)

    factor, offset = (ours @ truth) / (truth @ truth), (ours - truth).mean()
    fits = [
        (factor * truth, f"{each} is {float(factor):.6g} times the truth"),
        (truth + offset, f"{each} is off by {float(offset):+.6g}"),
    ]
    if len(counts) > 1 and len(ours) >= _FEWEST_FITTED * len(counts):
        factors, offsets = sums(ours * truth) / sums(truth * truth), sums(ours - truth) / counts
        own = "each row is the truth times a factor of its own", "each row is off by its own amount"
        fits.append((factors[rows] * truth, f"{own[0]}, from {_range(factors)}"))
        fits.append((truth + offsets[rows], f"{own[1]}, from {_range(offsets)}"))
    allowed = allowed * (ours / truth).abs().nan_to_num(1, 1).clamp(min=1)
    said, error = None, (ours - truth).norm()
    for fitted, text in fits:
        rest = (ours - fitted).abs()
        if (rest <= allowed).all() and rest.norm() < error / 5:
            said, error = text, rest.norm()
    return said


def _range(values: Tensor) -> str:
    return f"{float(values.min()):.6g} to {float(values.max()):.6g}"
