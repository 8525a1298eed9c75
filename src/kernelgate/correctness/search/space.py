"""Makes random draws within a case's domain, and turns a draw into the probe that runs it.

A draw is a seed, sizes, and up to three of the case's promised probes. Probes are merged field by
field, so a new kind of probe is searched without a change here.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce
from random import Random
from typing import Any

from kernelgate.correctness.case import check_case
from kernelgate.correctness.kind_base import KindBase
from kernelgate.correctness.probes import Probe, probes_of
from kernelgate.correctness.runner import CheckContext
from kernelgate.correctness.special_probes import special_probes
from kernelgate.correctness.unused_rows import UNUSED_ROWS
from kernelgate.errors import unknown
from kernelgate.finds import Find
from kernelgate.problem.definition import Case, Trial, derive_seed
from kernelgate.problem.domain import Change, FreeSize, Variation
from kernelgate.problem.tensors import digests
from kernelgate.spec.document import Place
from kernelgate.worker.protocol import Conditions

# A trial's name decides its values. With one name for all draws, dropping a probe keeps them.
_NAME = "search"
_MOST_PROBES = 3
_MODE_WEIGHT = 0.1  # a probe with a mode compiles or captures the candidate for each draw


class OutdatedError(Exception):
    """The spec no longer has what the key `place` of a find names."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


class Space:
    """The draws of one case."""

    def __init__(self, context: CheckContext, case: Case) -> None:
        self._context, self.case = context, case
        # Under a fixed seed, so that every run has the same probes.
        first = context.problem.draw(Trial(case.name, 0, 0), context.device)
        self.domain, self._own_sizes = context.problem.domain(first), first.sizes
        listed = probes_of(first.trial, first.sizes, self.domain)
        listed += special_probes(KindBase(context.problem, first, self.domain))
        # A draw has its own sizes and indices.
        listed = [p for p in listed if p.code != "edge_size" and p.name != UNUSED_ROWS]
        bands = replace(first.trial, variation=Variation("nan_bands"))
        listed.append(Probe(bands, Conditions(bands="nan"), what="NaN lay around the inputs"))
        self._has_weights = context.problem.is_problem_file and bool(first.state)
        self._probes = [one for probe in listed for one in probe.with_milder() if one.promised]
        # A guessed size is no promise, so a kernel may not fail on it.
        self.sizes = self.domain.sizes if self.domain.declared else ()

    def prepare(self) -> None:
        """Call this before the first draw of a case that has not been checked.

        A problem file's candidate may fold its weights. Only a check finds out how to load those.
        """
        if self._has_weights:
            check_case(replace(self._context, keep=None), self.case)

    def draw(self, random: Random, most_probes: int = _MOST_PROBES) -> Find:
        sizes: dict[str, int] = {}
        for size in self.sizes:
            sizes |= dict.fromkeys(size.names, _any_extent(size, random))
        return self._with_probes(sizes, random, most_probes)

    def draw_near(self, other: Find, random: Random) -> Find:
        """Draws new values, and changes either one size of `other` or its probes."""
        if not self.sizes or random.random() < 1 / 3:
            return self._with_probes(other.sizes, random, _MOST_PROBES)
        size = random.choice(self.sizes)
        extent = _near_extent(size, other.sizes[size.names[0]], random)
        sizes = other.sizes | dict.fromkeys(size.names, extent)
        return other.model_copy(update={"seed": random.getrandbits(31), "sizes": sizes})

    def probe_for(self, find: Find) -> Probe:
        """Raises `OutdatedError` if the case lacks one of the find's sizes or probes."""
        for name in (name for name in find.sizes if name not in self._own_sizes):
            raise OutdatedError(("sizes", name), unknown("size", name, self._own_sizes))
        parts = [_look_up(self._probes, name, what) for name, what in find.probes.items()]
        if not _can_merge(parts):
            raise OutdatedError(("probes",), "these probes cannot run together")
        plain = Probe(Trial(self.case.name, 0, find.seed, Variation(_NAME, find.sizes)))
        return _with_own_places(reduce(_merged, parts, plain))

    def checksum(self, probe: Probe) -> str:
        """Identifies the probe's inputs and state, whatever their names and their order are."""
        draw = self._context.problem.draw(probe.trial, self._context.device)
        values = [*digests(draw.inputs).values(), *digests(draw.state).values()]
        return f"{derive_seed(sorted(values)):08x}"

    def _with_probes(self, sizes: Mapping[str, int], random: Random, most: int) -> Find:
        """First chooses what to vary, so that the many probes of values leave room for others."""
        chosen: list[Probe] = []
        for _ in range(random.randint(0, most)):
            groups = defaultdict[tuple[str, ...], list[Probe]](list)
            for one in self._probes:
                changes = _varied(one) or self._fixed_sizes(one)
                if changes and one not in chosen and _can_merge([*chosen, one]):
                    groups[tuple(changes)].append(one)
            weights = [_weight(group) for group in groups.values()]
            for group in random.choices([*groups.values()], weights) if groups else ():
                chosen.append(random.choice(group))
                sizes = {**sizes, **self._fixed_sizes(chosen[-1])}
        probes, seed = {one.name: one.what for one in chosen}, random.getrandbits(31)
        return Find(case=self.case.name, probes=probes, seed=seed, sizes=dict(sizes))

    def _fixed_sizes(self, probe: Probe) -> dict[str, int]:
        """Returns the probe's sizes that no draw would have, such as those of an empty batch."""
        ranges = {n: range(one.smallest, one.largest + 1) for one in self.sizes for n in one.names}
        own = probe.trial.variation.sizes.items()
        return {name: extent for name, extent in own if extent not in ranges.get(name, ())}


def _look_up(known: Sequence[Probe], name: str, what: str) -> Probe:
    """The description comes first, since a name such as `scale1` counts a place in a list."""
    alike = [one for one in known if what and one.what == what]
    named = (one for one in (*alike, *known) if one.name == name and (one in alike or not alike))
    if found := next(named, None) or next(iter(alike), None):
        return found
    raise OutdatedError(("probes", name), unknown("probe", name, (one.name for one in known)))


def _weight(group: Sequence[Probe]) -> float:
    return _MODE_WEIGHT if group[0].conditions.mode else math.sqrt(len(group))


def _changes(part: Any) -> dict[str, Any]:
    """Returns the fields of a `Variation` or of `Conditions` that differ from their defaults."""
    usual = type(part)()
    names = (one.name for one in fields(part) if one.name not in ("name", "sizes"))
    return {n: getattr(part, n) for n in names if getattr(part, n) != getattr(usual, n)}


def _varied(probe: Probe) -> list[str]:
    wrt = ["wrt"] if probe.wrt else []
    return [*_changes(probe.trial.variation), *_changes(probe.conditions), *wrt]


def _can_merge(probes: Sequence[Probe]) -> bool:
    """Probes that arrange the call itself, by a mode or by holding the GPU back, run alone."""
    varied = [name for probe in probes for name in _varied(probe)]
    alone = {"mode", "stream", "held"}.intersection(varied)
    if "wrt" in varied and not all(probe.gradients for probe in probes):
        return False
    return len(varied) == len(set(varied)) and not (alone and probes[1:])


def _merged(first: Probe, second: Probe) -> Probe:
    variation = replace(first.trial.variation, **_changes(second.trial.variation))
    return replace(
        second,
        trial=replace(first.trial, variation=variation),
        conditions=replace(first.conditions, **_changes(second.conditions)),
        code=first.code or second.code,
        what=", and ".join(filter(None, [first.what, second.what])),
        gradients=first.gradients and second.gradients,
        milder=(),
        wrt=first.wrt or second.wrt,
        kind=first.kind or second.kind,
    )


def _with_own_places(probe: Probe) -> Probe:
    """Lets the draw's seed choose where the special values go."""
    trial = probe.trial

    def placed(number: int, change: Change) -> Change:
        seed = trial.seed_for(f"places {number}")
        return replace(change, pattern=change.pattern and replace(change.pattern, seed=seed))

    values = enumerate(trial.variation.values.items())
    variation = replace(trial.variation, values={name: placed(n, one) for n, (name, one) in values})
    return replace(probe, trial=replace(trial, variation=variation))


def _any_extent(size: FreeSize, random: Random) -> int:
    """Draws evenly, or evenly in the logarithm, or at the border of a tile."""
    least, most = size.smallest // size.step, size.largest // size.step
    spread = round(max(least, 1) * (most / max(least, 1)) ** random.random())
    tile = 1 << random.randrange(max(most.bit_length(), 1))
    border = tile * random.randint(1, max(most // tile, 1)) + random.randint(-1, 1)
    return _within(size, random.choice([random.randint(least, most), spread, border]))


def _near_extent(size: FreeSize, extent: int, random: Random) -> int:
    steps = extent // size.step
    moved = steps + random.choice([-1, 1]) * random.randint(1, 8)
    return _within(size, random.choice([moved, round(steps * 2 ** random.uniform(-1, 1))]))


def _within(size: FreeSize, steps: int) -> int:
    return min(max(steps * size.step, size.smallest), size.largest)
