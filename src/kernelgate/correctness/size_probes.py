"""Lists the probes of sizes that no case has: far larger, zero, or changed though fixed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kernelgate.correctness.kind_base import SOME_STEPS, KindBase
from kernelgate.correctness.probes import FEW_STEPS, Probe, listed
from kernelgate.problem.domain import Change, FreeSize, Kind, Variation
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.tensors import is_wide_float

_MOST_SIZES = 6
# Large sizes pass this power of two. 2^16 is past the range of int16 and the limit of a CUDA grid.
_TOP_POWER = {"cpu": 16, "cuda": 18}
_FIRST_POWER, _BETWEEN_POWER = 4, 12


def size_probes(base: KindBase) -> list[Probe]:
    lists = (_large_sizes, _large_together, _other_sizes, _single, _empty_axes)
    probes = [probe for make in lists for probe in make(base)] if base.has_own_spec else []
    return [probe for probe in probes if base.is_on(probe.kind)]


def _large_sizes(base: KindBase) -> Iterator[Probe]:
    """A size in between is tried too, since kernels change their method on the way."""
    small = base.sizes_up_to(FEW_STEPS)
    for size in base.domain.sizes[:_MOST_SIZES]:
        name, top = size.names[0], _TOP_POWER[base.draw.device]
        far, between = (_far_sizes(base, small, size, power) for power in (top, _BETWEEN_POWER))
        if len(far) < 2 or far[-1][name] <= size.largest:
            continue
        what = f"{listed(n for n in small if far[-1][n] != small[n])} was far larger"
        make = partial(_growing, base, "large_sizes", what)
        large = replace(make(f"large_{name}", far), gradients=False)
        long = [make(f"long_{name}", between)] if len(between) > 1 else []
        if wrt := base.differentiable:  # which cost more, and so stop at a size in between
            yield large
            milder = tuple(replace(one, wrt=wrt) for one in long)
            yield replace(make(f"large_{name}_gradients", far), wrt=wrt, milder=milder)
        else:
            yield from (*long, large)
        if long and size == _row_length(base):
            yield from _mostly_zeros(base, long[0])


def _row_length(base: KindBase) -> FreeSize | None:
    width = next((base.tensors[name].shape[-1:] for name in base.matrices()), ())
    return next(
        (s for s in reversed(base.domain.sizes) if (base.draw.sizes[s.names[0]],) == width), None
    )


def _mostly_zeros(base: KindBase, long: Probe) -> Iterator[Probe]:
    """Thousands of equal values in a row may overflow a counter or a list of candidates."""
    name = base.matrices()[0]
    if is_wide_float(base.tensors[name]) and base.is_on("ties") and base.is_on("zero_rows"):
        values = {name: Change(pattern=Pattern("mostly_zeros", base.draw.trial.seed))}
        variation = replace(long.trial.variation, name=f"{long.name}_zeros", values=values)
        trial = replace(long.trial, variation=variation)
        what = f"{long.what}, and {name} was mostly 0"
        yield replace(long, trial=trial, what=what, gradients=False)


def _large_together(base: KindBase) -> Iterator[Probe]:
    """Fills a GPU many times over, and reaches the largest tiles. A CPU would take too long."""
    sizes = base.domain.sizes
    if len(sizes) > 1 and base.draw.device == "cuda":
        powers = range(_FIRST_POWER, _BETWEEN_POWER + 1)
        growth = [{n: e for size in sizes for n, e in _past(p, size).items()} for p in powers]
        if len(growth := list(filter(base.domain.can_draw, growth))) > 1:
            probe = _growing(base, "large_sizes", "all sizes were larger", "large", growth)
            yield replace(probe, gradients=False)


def _past(power: int, size: FreeSize) -> dict[str, int]:
    extent = (1 << power) + (1 << power - 3) + 3  # a few whole tiles more, and a part of one
    return dict.fromkeys(size.names, max(-(-extent // size.step) * size.step, size.smallest))


def _far_sizes(
    base: KindBase, small: Mapping[str, int], size: FreeSize, top: int
) -> list[dict[str, int]]:
    """Another size grows with this one if it must, as tokens do with sequences."""
    for other in (size, *base.domain.sizes):
        growth = [
            {**small, **_past(p, other), **_past(p, size)} for p in range(_FIRST_POWER, top + 1)
        ]
        if base.domain.can_draw(growth[-1]):
            return list(filter(base.domain.can_draw, growth))
    return []


def _other_sizes(base: KindBase) -> Iterator[Probe]:
    """The first value is larger, odd and no power of two at once. The others follow a refusal."""
    usual = base.sizes_up_to(SOME_STEPS)
    for size in base.domain.fixed_sizes[:_MOST_SIZES]:
        name, steps = size.names[0], size.largest // size.step
        counts = {"other": 9 * steps + 1, "ninefold": 9 * steps, "larger": -(-3 * steps // 2)}
        counts |= {"doubled": 2 * steps, "halved": steps // 2}
        sizes = {label: usual | {name: count * size.step} for label, count in counts.items()}
        sizes = {label: own for label, own in sizes.items() if own[name]}
        sizes = {label: own for label, own in sizes.items() if base.domain.can_draw(own)}
        milder: tuple[Probe, ...] = ()
        for label, own in reversed(sizes.items()):
            between = [one for one in [sizes.get("larger")] if one and one[name] < own[name]]
            growth = [usual | {name: size.largest}, *between, own]
            what = f"{name} was not {size.largest}, its only value in this case"
            probe = _growing(base, "other_sizes", what, f"{label}_size_{name}", growth)
            milder = (replace(probe, milder=milder),)
        yield from milder


def _single(base: KindBase) -> Iterator[Probe]:
    """An axis of length 1 may have any stride, is dropped by `squeeze`, and fills no tile.

    Only the least size is tried. Another may have to stay above it, or above a whole number among
    the inputs, as the number of experts stays above top-k.
    """
    counts = [value for value in base.draw.inputs.values() if type(value) is int and value > 1]
    sizes = [size for size in base.domain.fixed_sizes if size.largest > size.step]
    for size in sorted(sizes, key=lambda one: one.largest)[:1]:
        name = size.names[0]
        least = base.sizes_up_to(SOME_STEPS) | {name: size.step}
        if size.largest < min(counts, default=math.inf) and base.domain.can_draw(least):
            what = f"{name} was not {size.largest}, its only value in this case"
            yield base.unusual(f"least_size_{name}", "other_sizes", what, Variation(sizes=least))


def _empty_axes(base: KindBase) -> Iterator[Probe]:
    """The batch has a probe of its own."""
    small = base.sizes_up_to(FEW_STEPS)
    for size in base.domain.sizes[:_MOST_SIZES]:
        name, sizes = size.names[0], small | dict.fromkeys(size.names, 0)
        if size != base.batch and size.smallest == size.step and base.domain.can_draw(sizes):
            yield base.unusual(f"no_{name}", "other_sizes", f"{name} was 0", Variation(sizes=sizes))


def _growing(
    base: KindBase, kind: Kind, what: str, name: str, growth: Sequence[Mapping[str, int]]
) -> Probe:
    probe = base.unusual(name, kind, what, Variation(sizes=growth[0], far=True))
    return replace(probe, growth=tuple(growth))
