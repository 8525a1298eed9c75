"""Lists the probes of sizes that no case has: far larger, zero, or changed though fixed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kernelgate.correctness.kind_base import KindBase
from kernelgate.correctness.probes import Probe, listed
from kernelgate.problem.domain import FreeSize, Kind, Variation

_MOST_SIZES = 6
_FEW_STEPS = 3  # of the other sizes, beside a far larger one
_SOME_STEPS = 67  # of the jittered sizes, beside another value of a fixed one
# Large sizes pass this power of two. 2^16 is past the range of int16 and the limit of a CUDA grid.
_TOP_POWER = {"cpu": 16, "cuda": 18}
_FIRST_POWER, _BETWEEN_POWER = 4, 12


def size_probes(base: KindBase) -> list[Probe]:
    probes = (
        [*_large_sizes(base), *_other_sizes(base), *_empty_axes(base)] if base.has_own_spec else []
    )
    return [probe for probe in probes if base.is_on(probe.kind)]


def _large_sizes(base: KindBase) -> Iterator[Probe]:
    """A size in between is tried too, since kernels change their method on the way."""
    small = base.sizes_up_to(_FEW_STEPS)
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


def _far_sizes(
    base: KindBase, small: Mapping[str, int], size: FreeSize, top: int
) -> list[dict[str, int]]:
    """Another size grows with this one if it must, as tokens do with sequences."""

    def past(power: int, one: FreeSize) -> dict[str, int]:
        extent = (1 << power) + (1 << power - 3) + 3  # a few whole tiles more, and a part of one
        return dict.fromkeys(one.names, max(-(-extent // one.step) * one.step, one.smallest))

    for other in (size, *base.domain.sizes):
        growth = [
            {**small, **past(p, other), **past(p, size)} for p in range(_FIRST_POWER, top + 1)
        ]
        if base.domain.can_draw(growth[-1]):
            return list(filter(base.domain.can_draw, growth))
    return []


def _other_sizes(base: KindBase) -> Iterator[Probe]:
    """The first value is larger, odd and no power of two at once. The others follow a refusal."""
    usual = base.sizes_up_to(_SOME_STEPS)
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


def _empty_axes(base: KindBase) -> Iterator[Probe]:
    """The batch has a probe of its own."""
    small = base.sizes_up_to(_FEW_STEPS)
    for size in base.domain.sizes[:_MOST_SIZES]:
        name, sizes = size.names[0], small | dict.fromkeys(size.names, 0)
        if size != base.batch and size.smallest == size.step and base.domain.can_draw(sizes):
            yield base.unusual(f"no_{name}", "other_sizes", f"{name} was 0", Variation(sizes=sizes))


def _growing(
    base: KindBase, kind: Kind, what: str, name: str, growth: Sequence[Mapping[str, int]]
) -> Probe:
    probe = base.unusual(name, kind, what, Variation(sizes=growth[0]))
    return replace(probe, growth=tuple(growth))
