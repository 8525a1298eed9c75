"""Lists the probes of special values, of other backward passes, and of what lasts across calls.

Each belongs to a kind. The kind's name is its finding's code, and the key of `domain` that makes it
a promise or turns it off.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernelgate.correctness.kind_base import FEWER_ROWS, KindBase
from kernelgate.correctness.other_arguments import edge_arguments, layout_flags, other_arguments
from kernelgate.correctness.probes import FEW_STEPS, Probe, tried_alone
from kernelgate.correctness.sentinels import find_sentinels
from kernelgate.correctness.unused_rows import unused_rows
from kernelgate.problem.domain import Backward, Change, Kind, Variation
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.tensors import is_wide_float
from kernelgate.worker.protocol import Conditions

_MOST_ALONE = 4
_LARGEST_CODE = 256  # integers up to this may be quantised values, or the numbers of experts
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
    "tiny_values": ("tiny_values", "had rows of very small values", True),
    "plus_inf": ("plus_inf", "had a few +inf", False),
}
_RARER: tuple[Kind, ...] = ("tiny_values", "plus_inf")  # only a few cases of a spec try these
_BACKWARD: dict[Backward, tuple[str, Kind, str]] = {
    "strided": ("strided_gradients", "gradient_views", "the output gradients were not contiguous"),
    "expanded": ("expanded_gradients", "gradient_views", "the output gradients had a stride of 0"),
    "watched": ("kept_gradients", "kept_gradients", "the output gradients were needed afterwards"),
    "twice": ("second_backward", "second_backward", "a second backward pass used the same graph"),
}


def special_probes(base: KindBase) -> list[Probe]:
    return [probe for make in _LISTS for probe in make(base) if base.is_on(probe.kind)]


def _fewer_rows(base: KindBase) -> Iterator[Probe]:
    """The probes of edge sizes leave out a batch that is as long as an axis of a weight."""
    if not base.batch and (sizes := base.fewer_rows):
        trial = base.trial(FEWER_ROWS, Variation(sizes=sizes))
        yield Probe(trial, code="edge_size", what="the batch was smaller", promised=False)


def _values(base: KindBase) -> Iterator[Probe]:
    """Varies the inputs together, or one at a time if the reference has no answer for that."""
    for name, (kind, *_) in _PATTERNS.items():
        names = [n for n in base.inputs(kind, base.matrices()) if is_wide_float(base.tensors[n])]
        alone = [_with_pattern(base, name, f"{name}_{one}", [one]) for one in tried_alone(names)]
        if names and (kind not in _RARER or kind in base.domain.kinds):
            yield _with_pattern(base, name, name, names, *alone)
        elif names and base.has_own_spec:
            yield replace(_with_pattern(base, name, name, names), few_cases=True)


def _with_pattern(
    base: KindBase, name: str, label: str, inputs: Sequence[str], *milder: Probe
) -> Probe:
    kind, what, has_mild = _PATTERNS[name]
    if has_mild:
        mild = dict.fromkeys(inputs, Pattern(name, mild=True))
        milder = (replace(base.changing(f"{label}_mild", kind, what, mild), milder=milder),)
    full = dict.fromkeys(inputs, Pattern(name))
    return replace(base.changing(label, kind, what, full), milder=milder)


def _below_padding(base: KindBase) -> Iterator[Probe]:
    """Makes values, or their products, far smaller than the zeros that pad a last tile."""
    names = base.inputs("large_offset", base.matrices()) if base.has_own_spec else []
    if names := [name for name in names if is_wide_float(base.tensors[name])]:
        patterns = dict.fromkeys(names, Pattern("large_offset", mild=True))
        patterns[names[0]] = Pattern("negative_offset", mild=True)
        what = f"had a common offset, a negative one in {names[0]}"
        probe = base.changing("negative_offset", "large_offset", what, patterns)
        yield replace(probe.resized(base.odd), few_cases=True)


def _chance_ties(base: KindBase) -> Iterator[Probe]:
    """A row of 16-bit values often has two equal ones, so those need no promise."""
    names = base.inputs("ties", base.matrices())
    narrow = [n for n in names if is_wide_float(base.tensors[n]) and base.tensors[n].itemsize == 2]
    if patterns := dict.fromkeys(narrow, Pattern("some_ties")):
        what = "had two equal values at the top and the bottom of some rows"
        yield base.changing("some_ties", "ties", what, patterns, usual=True)


def _equal_inputs(base: KindBase) -> Iterator[Probe]:
    """Random draws never tie between two inputs, as a student and its teacher do at the start."""
    pairs = base.domain.alike if base.has_own_spec else ()
    for first, second in [one for one in pairs if is_wide_float(base.tensors[one[0]])][:1]:
        variation = Variation(copies={second: first})
        yield base.unusual("equal_inputs", "equal_inputs", f"{second} equalled {first}", variation)


def _masked_rows(base: KindBase) -> Iterator[Probe]:
    """A mask from a spec's own function may have a structure that a kernel relies on."""
    free = base.domain.indices if base.domain.declared else base.tensors
    names = [n for n in base.inputs("zero_rows", list(free)) if base.tensors[n].dtype is torch.bool]
    if patterns := dict.fromkeys(names, Pattern("zero_rows")):
        yield base.changing("false_rows", "zero_rows", "had rows that were all False", patterns)


def _one_negative(base: KindBase) -> Iterator[Probe]:
    """Catches a kernel that looks at a sample of the signs, and then skips the work."""
    names = [name for name in base.matrices() if name in base.domain.scales]
    if base.domain.signs and names:
        patterns = dict.fromkeys(names, Pattern("one_negative"))
        probe = base.changing("one_sign", "outliers", "had one value of the other sign", patterns)
        yield replace(probe, code="input_sign", promised=True, kind=None, cheaper={}, wrt=())


def _indices(base: KindBase) -> Iterator[Probe]:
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


def _edge_integers(base: KindBase) -> Iterator[Probe]:
    def probe(label: str, name: str, what: str, pattern: Pattern) -> Probe:
        variation = Variation(values={name: Change(pattern=pattern)})
        return base.unusual(f"{label}_{name}", "edge_integers", f"{name} {what}", variation)

    ranges = base.domain.indices if base.has_own_spec else {}
    for name, ends in list(ranges.items())[:_MOST_ALONE]:
        if not (ends and base.tensors[name].dtype in (torch.int32, torch.int64)):
            continue
        if ends[0] == 1:
            yield probe("zeros_in", name, "held some zeros", Pattern("sentinels", numbers=(0,)))
        if name in base.domain.plain_integers and ends[1] > _LARGEST_CODE:
            what, pattern = "held very large numbers", Pattern("large_integers")
            mild = probe("larger", name, what, replace(pattern, mild=True))
            yield replace(probe("huge", name, what, pattern), milder=(mild,))


def _empty_batch(base: KindBase) -> Iterator[Probe]:
    batch = base.batch
    # The statistics of no rows are undefined.
    has_statistics = any(name.endswith("running_mean") for name in base.draw.state)
    usual = batch and batch.smallest == batch.step and not has_statistics
    if batch and (usual or base.domain.kinds.get("empty_batch")):
        variation = Variation(sizes=dict.fromkeys(batch.names, 0))
        yield base.probe("empty_batch", "empty_batch", "the batch had no rows", variation)


def _empty_sequences(base: KindBase) -> Iterator[Probe]:
    for name, drawable in base.domain.offsets.items():
        patterns, what = {name: Pattern("empty_sequences")}, "had empty sequences"
        yield base.changing(f"empty_{name}", "empty_batch", what, patterns, drawable)


def _other_arguments(base: KindBase) -> Iterator[Probe]:
    problem, has_edges = base.problem, base.has_own_spec and base.is_on("edge_arguments")
    if problem.randomness or not (has_edges or base.is_on("other_arguments")):
        return
    for name, what, changes in (others := other_arguments(problem, base.draw, base.domain)):
        probe = base.probe(name, "other_arguments", what, Variation(values=changes))
        yield replace(probe, may_refuse=True)
    edges = edge_arguments(problem, base.draw, base.domain, others) if has_edges else []
    for name, what, changes in edges:
        yield base.unusual(name, "edge_arguments", what, Variation(values=changes))
    # At equal sizes, swapped axes fit. At small ones, a term that is added to a sum stands out.
    small = layout_flags(problem, base.draw, base.domain, others) if has_edges else []
    small += [(f"few_{n}", what, own) for n, what, own in edges if n.startswith("positive_")]
    for name, what, changes in small:
        variation = Variation(sizes=base.all_at(FEW_STEPS), values=changes)
        yield base.unusual(name, "edge_arguments", what, variation)


def _unset_outputs(base: KindBase) -> Iterator[Probe]:
    """If the reference reads the input, or writes only a part, it gives NaN and this is skipped."""
    for name in base.draw.in_place[:_MOST_ALONE]:
        if is_wide_float(base.tensors[name]) and not base.problem.randomness:
            what, patterns = "held NaN before the call", {name: Pattern("unset")}
            probe = base.changing(f"unset_{name}", "unset_outputs", what, patterns)
            yield replace(probe, gradients=False, wrt=())


def _backward(base: KindBase) -> Iterator[Probe]:
    names = base.differentiable
    for how, (name, kind, what) in _BACKWARD.items() if names else ():
        # A backward pass that may overwrite its inputs cannot run again.
        if how != "twice" or not base.draw.may_overwrite or kind in base.domain.kinds:
            probe = base.probe(name, kind, what, Variation(backward=how), kind == "gradient_views")
            yield replace(probe, wrt=names)
    for name in tried_alone(names):
        what = f"only {name} required a gradient"
        probe = base.probe(f"only_grad_{name}", "some_gradients", what, Variation())
        yield replace(probe, wrt=(name,))


def _across_calls(base: KindBase) -> Iterator[Probe]:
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


_LISTS: tuple[Callable[[KindBase], Iterator[Probe]], ...] = (
    _across_calls,
    _backward,
    _one_negative,
    _chance_ties,
    _fewer_rows,
    _values,
    _below_padding,
    _equal_inputs,
    _masked_rows,
    _indices,
    _edge_integers,
    _unset_outputs,
    unused_rows,
    _other_arguments,
    _empty_sequences,
    _empty_batch,
)
