"""Lists the probes of special values, of other backward passes, and of what lasts across calls.

Each belongs to a kind. The kind's name is its finding's code, and the key of `domain` that makes it
a promise or turns it off.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from kernelgate.correctness.other_arguments import other_arguments
from kernelgate.correctness.probes import Probe, ProbeBase, listed
from kernelgate.correctness.sentinels import find_sentinels
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.domain import Backward, Change, Domain, Kind, Variation
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.strides import has_strides
from kernelgate.problem.tensors import is_wide_float
from kernelgate.threads import SMALL_TRIAL_BYTES
from kernelgate.worker.protocol import Conditions

_MOST_ALONE = 4
_FEWEST_ROWS = 16  # enough for each pattern
_FEWER_ROWS = "fewer_rows"
# The kind of each pattern of floating-point values, what it does, and whether it has a mild form.
_PATTERNS: dict[str, tuple[Kind, str, bool]] = {
    "zero_rows": ("zero_rows", "had rows of zeros", False),
    "all_zeros": ("zero_rows", "had only zeros", False),
    "outliers": ("outliers", "had a few values far larger than the rest", True),
    "large_offset": ("large_offset", "had a large common offset", True),
    "large_values": ("large_values", "had very large values", True),
    "many_ties": ("ties", "had many equal values", True),
    "minus_inf": ("minus_inf", "had runs of -inf", True),
    "nan": ("nan", "had a few NaN", False),
}
_BACKWARD: dict[Backward, tuple[str, Kind, str]] = {
    "strided": ("strided_gradients", "gradient_views", "the output gradients were not contiguous"),
    "expanded": ("expanded_gradients", "gradient_views", "the output gradients had a stride of 0"),
    "watched": ("kept_gradients", "kept_gradients", "the output gradients were needed afterwards"),
    "twice": ("second_backward", "second_backward", "a second backward pass used the same graph"),
}


def special_probes(problem: Problem, first: TrialData, domain: Domain) -> list[Probe]:
    """`first` is the case's first trial."""
    base = _Base(problem, first, domain)
    return [probe for make in _LISTS for probe in make(base) if base.is_on(probe.kind)]


class _Base(ProbeBase):
    def __init__(self, problem: Problem, first: TrialData, domain: Domain) -> None:
        super().__init__(first.trial, first.sizes, domain)
        self.problem, self.draw = problem, first
        self.tensors = {n: one for n, one in first.inputs.items() if isinstance(one, Tensor)}
        # For random outputs, `replay` may be able to recover the noise only in the plain trials.
        case = problem.cases[first.trial.case]
        self.differentiable = () if problem.randomness else case.differentiable
        # The batch is the first axis of the first input, if that size may change.
        rows = next((len(one) for one in self.tensors.values() if one.dim()), None)
        self.batch = next((s for s in domain.sizes if first.sizes[s.names[0]] == rows), None)

    def is_on(self, kind: Kind | None) -> bool:
        return kind is None or self.domain.kinds.get(kind) not in (False, ())

    def inputs(self, kind: Kind, usual: Sequence[str]) -> list[str]:
        """Returns the inputs that `domain` names for this kind, or else the usual ones."""
        written = self.domain.kinds.get(kind)
        names = written if isinstance(written, tuple) else usual
        return [n for n in names if n in self.tensors and has_strides(self.tensors[n])]

    def probe(
        self, name: str, kind: Kind, what: str, variation: Variation, usual: bool = False
    ) -> Probe:
        """`usual` says whether it is promised when `domain` does not have the kind."""
        promised = bool(self.domain.kinds.get(kind, usual))
        return Probe(
            self.trial(name, variation), code=kind, what=what, promised=promised, kind=kind
        )

    def changing(
        self, name: str, kind: Kind, what: str, patterns: Mapping[str, Pattern], usual: bool = False
    ) -> Probe:
        changes = {
            one: Change(pattern=replace(pattern, seed=self.draw.trial.seed_for(f"{name} {one}")))
            for one, pattern in patterns.items()
        }
        what = f"{listed(patterns)} {what}"
        probe = self.probe(name, kind, what, Variation(values=changes), usual)
        return probe if probe.promised else self._on_fewer_rows(probe)

    def _on_fewer_rows(self, probe: Probe) -> Probe:
        """Cuts a large batch, for a candidate that has passed with other batch sizes."""
        shown_by = [_FEWER_ROWS]
        if self.batch:
            shown_by = [f"{edge}_{self.batch.names[0]}" for edge in ("smallest", "past_tile")]
        return replace(probe, cheaper=self.fewer_rows, shown_by=tuple(shown_by))

    @cached_property
    def fewer_rows(self) -> dict[str, int]:
        """Smaller sizes for a large batch whose size is not declared, if there is one."""
        first = next((one for one in self.tensors.values() if one.dim()), None)
        large = self.draw.nbytes >= SMALL_TRIAL_BYTES
        if self.domain.declared or not large or first is None or first.dim() < 2:
            return {}
        names = [name for name, extent in self.draw.sizes.items() if extent == len(first)]
        count = max(-(-_FEWEST_ROWS // max(first.shape[1:-1].numel(), 1)), 2)
        leading = [name for name in names if name.endswith(".0")]
        # Another axis of this length is the same size, unless a weight explains its length.
        is_batch = count < len(first) and (leading == names or not self.batch)
        return dict.fromkeys(leading, count) if is_batch else {}

    def matrices(self) -> list[str]:
        """The inputs of any values that have rows. A weight vector of zeros would hide a fault."""
        names = self.domain.any_values
        return [name for name in names if self.tensors[name].dim() > 1] or list(names)


def _fewer_rows(base: _Base) -> Iterator[Probe]:
    """The probes of edge sizes leave out a batch that is as long as an axis of a weight."""
    if not base.batch and (sizes := base.fewer_rows):
        trial = base.trial(_FEWER_ROWS, Variation(sizes=sizes))
        yield Probe(trial, code="edge_size", what="the batch was smaller", promised=False)


def _values(base: _Base) -> Iterator[Probe]:
    """Varies the inputs together, or one at a time if the reference has no answer for that."""
    for name, (kind, *_) in _PATTERNS.items():
        names = [n for n in base.inputs(kind, base.matrices()) if is_wide_float(base.tensors[n])]
        some = names[:_MOST_ALONE] if len(names) > 1 else []
        alone = [_with_pattern(base, name, f"{name}_{one}", [one]) for one in some]
        if names:
            yield _with_pattern(base, name, name, names, *alone)


def _with_pattern(
    base: _Base, name: str, label: str, inputs: Sequence[str], *milder: Probe
) -> Probe:
    kind, what, has_mild = _PATTERNS[name]
    if has_mild:
        mild = dict.fromkeys(inputs, Pattern(name, mild=True))
        milder = (replace(base.changing(f"{label}_mild", kind, what, mild), milder=milder),)
    full = dict.fromkeys(inputs, Pattern(name))
    return replace(base.changing(label, kind, what, full), milder=milder)


def _chance_ties(base: _Base) -> Iterator[Probe]:
    """A row of 16-bit values often has two equal ones, so those need no promise."""
    names = base.inputs("ties", base.matrices())
    narrow = [n for n in names if is_wide_float(base.tensors[n]) and base.tensors[n].itemsize == 2]
    if patterns := dict.fromkeys(narrow, Pattern("some_ties")):
        what = "had two equal values at the top and the bottom of some rows"
        yield base.changing("some_ties", "ties", what, patterns, usual=True)


def _masked_rows(base: _Base) -> Iterator[Probe]:
    """A mask from a spec's own function may have a structure that a kernel relies on."""
    free = base.domain.indices if base.domain.declared else base.tensors
    names = [n for n in base.inputs("zero_rows", list(free)) if base.tensors[n].dtype is torch.bool]
    if patterns := dict.fromkeys(names, Pattern("zero_rows")):
        yield base.changing("false_rows", "zero_rows", "had rows that were all False", patterns)


def _one_negative(base: _Base) -> Iterator[Probe]:
    """Catches a kernel that looks at a sample of the signs, and then skips the work."""
    names = [name for name in base.matrices() if name in base.domain.scales]
    if base.domain.signs and names:
        patterns = dict.fromkeys(names, Pattern("one_negative"))
        probe = base.changing("one_sign", "outliers", "had one value of the other sign", patterns)
        yield replace(probe, code="input_sign", promised=True, kind=None, cheaper={})


def _indices(base: _Base) -> Iterator[Probe]:
    ranges = base.domain.indices
    names = base.inputs("repeated_indices", list(ranges))
    if patterns := {n: Pattern("repeated_indices", 0, ranges.get(n, ())) for n in names}:
        drawable = all(ranges.get(name) for name in names)
        what = "repeated a few values"
        yield base.changing("repeated_indices", "repeated_indices", what, patterns, drawable)
    whole = [name for name, one in base.tensors.items() if _is_signed_integer(one)]
    names = [name for name in base.inputs("sentinels", whole) if name in whole]
    if names and base.is_on("sentinels"):
        for name, value in find_sentinels(base.problem, base.draw, names):
            what = f"held {value}, which the reference treats apart"
            patterns = {name: Pattern("sentinels", numbers=(value,))}
            yield base.changing(f"sentinel_{name}_{value}", "sentinels", what, patterns)


def _empty_batch(base: _Base) -> Iterator[Probe]:
    batch = base.batch
    # The statistics of no rows are undefined.
    has_statistics = any(name.endswith("running_mean") for name in base.draw.state)
    usual = batch and batch.smallest == batch.step and not has_statistics
    if batch and (usual or base.domain.kinds.get("empty_batch")):
        variation = Variation(sizes=dict.fromkeys(batch.names, 0))
        yield base.probe("empty_batch", "empty_batch", "the batch had no rows", variation)


def _empty_sequences(base: _Base) -> Iterator[Probe]:
    for name, drawable in base.domain.offsets.items():
        patterns, what = {name: Pattern("empty_sequences")}, "had empty sequences"
        yield base.changing(f"empty_{name}", "empty_batch", what, patterns, drawable)


def _other_arguments(base: _Base) -> Iterator[Probe]:
    if base.is_on("other_arguments") and not base.problem.randomness:
        for name, what, changes in other_arguments(base.problem, base.draw, base.domain):
            probe = base.probe(name, "other_arguments", what, Variation(values=changes))
            yield replace(probe, may_refuse=True)


def _unset_outputs(base: _Base) -> Iterator[Probe]:
    """If the reference reads the input, or writes only a part, it gives NaN and this is skipped."""
    for name in base.draw.in_place[:_MOST_ALONE]:
        if is_wide_float(base.tensors[name]) and not base.problem.randomness:
            what, patterns = "held NaN before the call", {name: Pattern("unset")}
            probe = base.changing(f"unset_{name}", "unset_outputs", what, patterns)
            yield replace(probe, gradients=False)


def _backward(base: _Base) -> Iterator[Probe]:
    names = base.differentiable
    for how, (name, kind, what) in _BACKWARD.items() if names else ():
        # A backward pass that may overwrite its inputs cannot run again.
        if how != "twice" or not base.draw.may_overwrite or kind in base.domain.kinds:
            probe = base.probe(name, kind, what, Variation(backward=how), kind == "gradient_views")
            yield replace(probe, wrt=names)
    for name in names[:_MOST_ALONE] if len(names) > 1 else ():
        what = f"only {name} required a gradient"
        probe = base.probe(f"only_grad_{name}", "some_gradients", what, Variation())
        yield replace(probe, wrt=(name,))


def _across_calls(base: _Base) -> Iterator[Probe]:
    what = (
        "it was also called on other tensors, first and again before the result was used. "
        "Each call must read its own inputs, and return new memory"
    )
    probe = base.probe("later_calls", "later_calls", what, Variation(later_calls=True), usual=True)
    yield replace(probe, conditions=replace(probe.conditions, moved=True))
    if next(base.draw.reference_model.buffers(), None) is not None:
        what = "its state was compared with the reference's after the call"
        probe = base.probe("updated_state", "updated_state", what, Variation())
        yield replace(probe, conditions=Conditions(state_compared=True), gradients=False)


def _is_signed_integer(tensor: Tensor) -> bool:
    return tensor.dtype.is_signed and not (tensor.is_floating_point() or tensor.is_complex())


_LISTS: tuple[Callable[[_Base], Iterator[Probe]], ...] = (
    _across_calls,
    _backward,
    _one_negative,
    _chance_ties,
    _fewer_rows,
    _values,
    _masked_rows,
    _indices,
    _unset_outputs,
    _other_arguments,
    _empty_sequences,
    _empty_batch,
)
