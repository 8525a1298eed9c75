"""Lists the trials of a case: the plain ones, and the probes, which each vary one thing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

from kernelgate.problem.definition import Case, Trial
from kernelgate.problem.domain import (
    USUAL_SCALES,
    Change,
    Domain,
    FreeSize,
    Kind,
    Mode,
    Variation,
    View,
)
from kernelgate.worker.protocol import Conditions

# Probes that do not test sizes cap the jittered sizes at this, which still fills whole tiles.
_USUAL_SIZE = 256
FEW_STEPS = 3  # kernels often have variants of their own for a few rows
_MOST_GUESSED_SIZES = _MOST_INPUTS_ALONE = 4
_NAN_BANDS = Conditions(bands="nan")


@dataclass(frozen=True)
class Probe:
    """One trial, and the conditions under which it runs.

    If it fails after the plain trials have passed, `code` and `what` give the cause. That is only a
    warning unless it is `promised`. The `milder` probes run instead if the reference cannot run
    this one. With `wrt`, it makes only one call, for the gradients of these tensors.
    """

    trial: Trial
    conditions: Conditions = field(default_factory=Conditions)
    code: str | None = None
    what: str = ""
    promised: bool = True
    gradients: bool = True
    milder: tuple["Probe", ...] = ()
    wrt: tuple[str, ...] = ()
    kind: Kind | None = None  # the key of `domain` that promises it or turns it off
    may_refuse: bool = False  # unless it is promised, an exception from the first call is no fault
    # Cheaper sizes, which it takes if the probes `shown_by` have passed.
    cheaper: Mapping[str, int] = field(default_factory=dict)
    shown_by: tuple[str, ...] = ()
    # Sets of sizes in rising order. It takes the last at which the reference is cheap enough.
    growth: tuple[Mapping[str, int], ...] = ()
    few_cases: bool = False  # unless it is promised, only the first cases of a run try it
    unless_warned: str | None = None  # after a warning with this code, its cause would be unclear

    @property
    def name(self) -> str:
        return self.trial.variation.name or str(self.trial.index)

    def resized(self, sizes: Mapping[str, int]) -> "Probe":
        variation = replace(self.trial.variation, sizes={**self.trial.variation.sizes, **sizes})
        trial = replace(self.trial, variation=variation)
        return replace(self, trial=trial, growth=() if sizes else self.growth)

    def with_milder(self) -> Iterator["Probe"]:
        yield self
        for probe in self.milder:
            yield from probe.with_milder()


def plain_trials(case: Case, seed: int) -> list[Probe]:
    turns = zip(range(case.trials), cycle([Conditions(), _NAN_BANDS]))
    return [Probe(Trial(case.name, index, seed), conditions) for index, conditions in turns]


def probes_of(first: Trial, sizes: Mapping[str, int], domain: Domain) -> list[Probe]:
    base = ProbeBase(first, sizes, domain)
    return [probe for make in _KINDS for probe in make(base)]


class ProbeBase:
    """The starting point of a case's probes: its first trial, with jittered sizes capped."""

    def __init__(self, first: Trial, sizes: Mapping[str, int], domain: Domain) -> None:
        self._first, self.domain = first, domain
        self.usual = {
            name: max(min(sizes[name], _USUAL_SIZE // size.step * size.step), size.smallest)
            for size in (domain.sizes if domain.declared else ())
            for name in size.names
        }

    @property
    def odd(self) -> dict[str, int]:
        """Sizes near the usual ones that leave a part of a tile."""
        sizes = {
            name: max(_edge("odd", size, self.usual), size.smallest)
            for size in self.domain.sizes
            for name in size.names
        }
        return sizes if self.domain.can_draw(sizes) else self.usual

    def trial(self, name: str, variation: Variation | None = None) -> Trial:
        variation = variation or Variation()
        sizes = {**self.usual, **variation.sizes}
        return replace(self._first, variation=replace(variation, name=name, sizes=sizes))


def _memory(base: ProbeBase) -> Iterator[Probe]:
    yield Probe(base.trial("unguarded"), Conditions(guarded=False, held=True), gradients=False)
    yield Probe(base.trial("same_buffers"), gradients=False)


def _constants(base: ProbeBase) -> Iterator[Probe]:
    if base.domain.constants:
        what = "parameters that start at one value throughout were given others"
        alike = base.trial("parameters", Variation(new_constants="alike"))
        apart = base.trial("each_parameter", Variation(new_constants="apart"))
        yield from (Probe(one, code="parameter_ignored", what=what) for one in (alike, apart))


def _values(base: ProbeBase, name: str, changes: Mapping[str, Change], *milder: Probe) -> Probe:
    signs = all(abs(change.factor) == 1 for change in changes.values())
    what = "; ".join(
        _described([one for one in changes if changes[one] == change], change)
        for change in dict.fromkeys(changes.values())
    )
    trial = base.trial(name, Variation(values=changes))
    code = "input_sign" if signs else "input_scale"
    return Probe(trial, code=code, what=what, milder=milder)


def _described(names: Sequence[str], change: Change) -> str:
    done = ["given both signs"] * change.both_signs
    done += [f"multiplied by {change.factor:g}"] * (change.factor != 1)
    return f"{listed(names)} {'were' if names[1:] else 'was'} {' and '.join(done) or 'left alone'}"


def tried_alone(names: Sequence[str], most: int = _MOST_INPUTS_ALONE) -> Sequence[str]:
    """Returns the inputs that get a probe each, beside the one that varies them all."""
    return names[:most] if len(names) > 1 else ()


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _signs(base: ProbeBase) -> Iterator[Probe]:
    names, both = list(base.domain.scales), Change(both_signs=True)
    if not (base.domain.signs and names):
        return
    alone = [_values(base, f"signs_{name}", {name: both}) for name in tried_alone(names)]
    yield _values(base, "signs", dict.fromkeys(names, both), *alone)
    yield _values(base, "negative", {names[0]: Change(-1)})


def _scales(base: ProbeBase) -> Iterator[Probe]:
    scales = base.domain.scales
    for turn in range(max(map(len, scales.values()), default=0)):
        factors = {name: own[turn] for name, own in scales.items() if turn < len(own)}
        changes, name = {n: Change(factor) for n, factor in factors.items()}, f"scale{turn}"
        if all(factor == 1 for factor in factors.values()):
            continue
        nearer = {n: Change(f ** (1 / 3)) for n, f in factors.items() if 0 < f != 1}
        milder = [_values(base, f"{name}_nearer", nearer)] if nearer else []
        probe = _values(base, name, changes, *milder)
        if base.domain.signs and max(factors.values()) > 1:
            signed = {n: Change(factor, both_signs=True) for n, factor in factors.items()}
            probe = _values(base, f"{name}_signs", signed, probe)
        yield probe


def _unpromised_values(base: ProbeBase) -> Iterator[Probe]:
    names = base.domain.unpromised_values
    changes = {"signs": Change(both_signs=True), "scale": Change(USUAL_SCALES[-1])}
    for name, change in changes.items() if names else ():
        probe = _values(base, f"unpromised_{name}", dict.fromkeys(names, change))
        yield replace(probe, promised=False)


def _past_tile(most: int) -> int:
    """Returns the largest size up to `most` that is one more than a power of two."""
    return (1 << (max(most, 2) - 1).bit_length() - 1) + 1


def _edge(name: str, size: FreeSize, usual: Mapping[str, int]) -> int:
    """Returns the edge `name` of a size. It counts in steps, so `odd` is an odd multiple of one."""
    if name == "odd":
        return (usual[size.names[0]] // size.step - 2 | 1) * size.step
    most = min(size.largest, 32 + size.step) if name == "past_warp" else size.largest
    return _past_tile(most // size.step) * size.step


def _edges(base: ProbeBase) -> Iterator[Probe]:
    domain, edges = base.domain, dict[str, dict[FreeSize, int]]()
    for size in domain.sizes if domain.declared else domain.sizes[:_MOST_GUESSED_SIZES]:
        edges[f"smallest_{size.names[0]}"] = {size: size.smallest}
        if not domain.declared and size.largest > 3:
            edges[f"past_tile_{size.names[0]}"] = {size: _past_tile(size.largest - 1)}
    if domain.declared:
        edges["smallest"] = {size: size.smallest for size in domain.sizes}
        for name in ("odd", "past_warp", "past_tile"):
            edges[name] = {size: _edge(name, size, base.usual) for size in domain.sizes}
        edges["largest"] = {size: size.largest for size in domain.sizes}
        edges["few"] = {size: FEW_STEPS * size.step for size in domain.sizes}
    seen = [base.usual]
    for name, chosen in edges.items():
        sizes = base.usual | {
            one: min(max(extent, size.smallest), size.largest)
            for size, extent in chosen.items()
            for one in size.names
        }
        if sizes not in seen:
            seen.append(sizes)
            # A tolerance is rarely chosen for a norm over three values.
            trial = base.trial(name, Variation(sizes=sizes, loose=name == "few"))
            what = "the sizes were at an edge" if domain.declared else "an input had another shape"
            conditions = _NAN_BANDS if name == "odd" else Conditions()
            yield Probe(trial, conditions, "edge_size", what, domain.declared)


_VIEWS: dict[View, tuple[str, str]] = {
    "strided": ("strided_input", "had a gap after each element"),
    "transposed": ("strided_input", "had their axes in the reverse order in memory"),
    "misaligned": ("misaligned_input", "began one element past an aligned address"),
    "padded_rows": ("strided_input", "had a gap after each row"),
    "padded_outer": ("strided_input", "had a gap after each slice of their first axis"),
}


def _views(base: ProbeBase) -> Iterator[Probe]:
    for view, (code, how) in _VIEWS.items():
        if viewed := tuple(name for name, kinds in base.domain.views.items() if view in kinds):
            conditions, promised = Conditions(view=view, viewed=viewed), base.domain.promised_views
            probe = Probe(base.trial(view), conditions, code, f"inputs {how}", promised)
            yield replace(probe, may_refuse=base.domain.may_refuse_views)


def _streams(base: ProbeBase) -> Iterator[Probe]:
    what = "the current stream was not the default one; launch on the current stream"
    for conditions in (Conditions(stream="late_inputs"), Conditions(stream="busy_default")):
        trial, promised = base.trial(str(conditions.stream)), base.domain.any_stream
        yield Probe(trial, conditions, "wrong_stream", what, promised)


_MODES: dict[Mode, tuple[str, str]] = {
    "cuda_graph": ("fails_in_graph", "it was captured in a CUDA graph and replayed on new values"),
    "compiles": ("fails_compiled", "it ran under torch.compile(fullgraph=True)"),
}


def _modes(base: ProbeBase) -> Iterator[Probe]:
    for mode in base.domain.modes:
        conditions = Conditions(guarded=False, mode=mode)
        yield Probe(base.trial(mode), conditions, *_MODES[mode], gradients=mode == "compiles")


_KINDS: tuple[Callable[[ProbeBase], Iterator[Probe]], ...] = (
    _memory,
    _signs,
    _scales,
    _unpromised_values,
    _constants,
    _edges,
    _views,
    _streams,
    _modes,
)
