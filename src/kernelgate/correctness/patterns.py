"""Says where a result is wrong and how, as in "only the last column is wrong"."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kernelgate.correctness.bounds import Bounds, Expected

_MOST_LISTED = 4
_MOST_FITTED = 1 << 22  # wrong values beyond this number are sampled
_FEWEST_FITTED = 4  # fewer values fit a factor or an offset by chance


def describe_pattern(got: Tensor, expected: Expected) -> str | None:
    """One sentence, or None for a scalar, for complex values, and if no value is wrong."""
    if got.numel() < 2 or got.is_complex():
        return None
    bounds, given = Bounds(expected), [got, *filter(lambda t: t is not None, [expected.reference])]
    masks = [
        bounds.shares(ours, true, reference[0] if reference else None) > 1
        for ours, *reference, true in expected.chunks(*given)  # type: ignore[arg-type]
    ]
    wrong = torch.cat(masks).view(got.shape)
    if not wrong.any():
        return None
    places = wrong.flatten().nonzero()[:, 0]
    places = places[:: len(places) // _MOST_FITTED + 1]
    ours, truth, _ = expected.at(places, got.reshape(-1)[places.to(got.device)])
    ours, truth = ours.double(), truth.double()
    allowed = bounds.allowed(truth)
    how = _how(ours, truth, allowed) or _by_row(ours, truth, allowed, places // got.shape[-1])
    return "; ".join(filter(None, [_where(wrong, truth, expected.truth), how]))


def _where(wrong: Tensor, truth_there: Tensor, truth: Tensor) -> str:
    share = float(wrong.count_nonzero()) / wrong.numel()
    parts = list(_axes(wrong))
    if not parts and wrong.dim() > 1:
        parts = [
            side for side, mask in _triangles(wrong) if mask.any() and not (wrong & ~mask).any()
        ]
    if not parts and share < 0.9 and truth.is_floating_point():
        signs = {"negative": truth_there < 0, "zero": truth_there == 0, "positive": truth_there > 0}
        mixed = bool((truth.sign() != truth_there[0].sign()).any()) and len(truth_there) > 16
        parts = [
            f"places where the truth is {s}" for s, mask in signs.items() if mixed and mask.all()
        ]
    if parts:
        return f"wrong only in {', and '.join(parts)}"
    return "wrong everywhere" if share >= 0.9 else f"wrong in scattered places, {share:.2%} of all"


def _axes(wrong: Tensor) -> Iterator[str]:
    """For each axis on which the wrong values keep to some indices, those indices."""
    count = int(wrong.count_nonzero())
    for axis, extent in enumerate(wrong.shape):
        hit: list[int] = wrong.movedim(axis, 0).reshape(extent, -1).any(1).nonzero()[:, 0].tolist()
        # Scattered errors also miss some indices. Chance explains that unless they are dense.
        by_chance = count > _MOST_LISTED and (len(hit) / extent) ** count > 1e-3
        if (
            len(hit) < extent
            and not by_chance
            and (said := _indices(hit, extent, wrong.dim() - axis, wrong.dim()))
        ):
            yield said if wrong.dim() - axis <= 2 else f"{said} of axis {axis}"


def _indices(hit: list[int], extent: int, from_end: int, rank: int) -> str | None:
    one = "element" if rank == 1 else {1: "column", 2: "row"}.get(from_end, "slice")
    first, last = hit[0], hit[-1]
    if len(hit) == 1:
        return {0: f"the first {one}", extent - 1: f"the last {one}"}.get(first, f"{one} {first}")
    if len(hit) == last - first + 1 or len(hit) >= max(16, 0.9 * (last - first + 1)):
        return f"{one}s from {first} on" if last == extent - 1 else f"{one}s {first} to {last}"
    for period in range(2, min(extent // 2, 1024) + 1):
        offsets = sorted({index % period for index in hit[: 2 * period]})
        low, high = offsets[0], offsets[-1]
        repeats = len(hit) > len(offsets) == high - low + 1 < period
        if repeats and hit == [index for index in range(extent) if low <= index % period <= high]:
            return f"{one}s whose index modulo {period} is {low}" + f" to {high}" * (high > low)
    return f"{one}s {', '.join(map(str, hit))}" if len(hit) <= _MOST_LISTED else None


def _triangles(wrong: Tensor) -> Iterator[tuple[str, Tensor]]:
    rows, columns = (torch.arange(n, device=wrong.device) for n in wrong.shape[-2:])
    past = columns - rows[:, None]
    if wrong.count_nonzero() > 16:
        yield from (
            ("the diagonal", past == 0),
            ("the upper triangle", past > 0),
            ("the lower triangle", past < 0),
        )


def _how(ours: Tensor, truth: Tensor, allowed: Tensor) -> str | None:
    if not ours.isfinite().all():
        kinds = {"NaN": ours.isnan(), "infinite": ours.isinf()}
        return next(
            (f"each wrong value is {kind}" for kind, mask in kinds.items() if mask.all()), None
        )
    if len(ours) < 2:
        return None
    if (ours == ours[0]).all():
        return f"each wrong value is {float(ours[0]):.6g}"
    if len(ours) < _FEWEST_FITTED or not truth.isfinite().all():
        return None
    factor, offset = (ours @ truth) / (truth @ truth), (ours - truth).mean()
    if _explains(ours, factor * truth, truth, allowed * factor.abs().clamp(min=1)):
        return f"each wrong value is {float(factor):.6g} times the truth"
    if _explains(ours, truth + offset, truth, allowed):
        return f"each wrong value is off by {float(offset):+.6g}"
    return None


def _by_row(ours: Tensor, truth: Tensor, allowed: Tensor, rows: Tensor) -> str | None:
    """A wrong sum or maximum of a row gives each row a factor or an offset of its own."""
    _, rows, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
    if len(counts) < 2 or len(ours) < _FEWEST_FITTED * len(counts):
        return None

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts)).index_add_(0, rows, values)

    factors, offsets = sums(ours * truth) / sums(truth * truth), sums(ours - truth) / counts
    if _explains(ours, factors[rows] * truth, truth, allowed * factors[rows].abs().clamp(min=1)):
        return f"each row is the truth times a factor of its own, from {_range(factors)}"
    if _explains(ours, truth + offsets[rows], truth, allowed):
        return f"each row is off by an amount of its own, from {_range(offsets)}"
    return None


def _explains(ours: Tensor, fitted: Tensor, truth: Tensor, allowed: Tensor) -> bool:
    """The fit must be within the tolerance, and leave less than a fifth of the error."""
    rest = (ours - fitted).abs()
    return bool((rest <= allowed).all() and rest.norm() < (ours - truth).norm() / 5)


def _range(values: Tensor) -> str:
    return f"{float(values.min()):.6g} to {float(values.max()):.6g}"
