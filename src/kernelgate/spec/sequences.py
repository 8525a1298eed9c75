"""Resolves and checks a spec's `padding_invariant` and `chunk_invariant`."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import get_args

from kernelgate.errors import unknown
from kernelgate.problem.sequence import Chunking, Padding, SequenceAxes
from kernelgate.record import SequenceProperty
from kernelgate.spec.document import Complaint, Place
from kernelgate.spec.inherited import scalars, sizes_of, tensors
from kernelgate.spec.ranges import steps
from kernelgate.spec.schema import CaseSection, ChunkSection, PaddingSection, Spec
from kernelgate.spec.values import size_names

KEYS: tuple[str, ...] = get_args(SequenceProperty)

Axes = Mapping[str, Mapping[str, Sequence[int]]]  # by size: its axes in each input


def declared(spec: Spec, case: CaseSection) -> dict[str, PaddingSection | ChunkSection]:
    """Returns the case's properties by their keys."""
    owners = {key: case if key in case.model_fields_set else spec.properties for key in KEYS}
    found = {key: getattr(owner, key) for key, owner in owners.items()}
    return {key: section for key, section in found.items() if section and not case.raises}


def sequences_of(
    spec: Spec, case: CaseSection, axes: Axes | None = None
) -> tuple[Padding | Chunking, ...]:
    """`axes` are needed where the inputs come from a function, and have no declared shapes."""
    found: list[Padding | Chunking] = []
    for section in declared(spec, case).values():
        by_input: dict[str, dict[int, str]] = {}
        for name, tensor in tensors(spec, case).items():
            for size in section.sizes:
                written = [axis for axis, extent in enumerate(tensor.shape) if extent == size]
                for axis in axes[size].get(name, ()) if axes else written:
                    by_input.setdefault(name, {})[axis] = size
        swapped = frozenset(name for name, one in tensors(spec, case).items() if one.transposed)
        sequence = SequenceAxes(section.sizes, by_input, swapped, step_of(spec, case, section))
        if isinstance(section, PaddingSection):
            found.append(Padding(sequence, section.fill, section.sides))
        else:
            found.append(Chunking(sequence, section.carry))
    return tuple(found)


def step_of(spec: Spec, case: CaseSection, section: PaddingSection | ChunkSection) -> int:
    own = steps(spec, case, sizes_of(case.sizes))
    return math.lcm(*(own.get(size, 1) for size in section.sizes))


def check_sequences(spec: Spec, case: CaseSection, label: str) -> Iterator[Complaint]:
    if not (sections := declared(spec, case)):
        return
    shapes = {name: tensor.shape for name, tensor in tensors(spec, case).items()}
    named = [size for size in case.sizes if any(size in shape for shape in shapes.values())]
    # A generator's expressions do not matter, since its values are kept.
    fixed = [*(spec.init | case.init).values(), *scalars(spec, case).values()]
    fixed += [extent for shape in shapes.values() for extent in shape if extent not in case.sizes]
    for key, section in sections.items():
        at: Place = ("cases", label, key) if key in case.model_fields_set else ("properties", key)
        if spec.properties.stochastic:
            yield at, "random outputs cannot be compared between calls"
        elif len(set(section.sizes)) < len(section.sizes):
            yield at, "it names a size twice. Add a size that is computed from it, as `keys: seq`"
        elif missing := [size for size in section.sizes if size not in named]:
            yield at, f"in the inputs of the case {label}: {unknown('size', missing[0], named)}"
        elif used := sorted(size_names(fixed, case.sizes).intersection(section.sizes)):
            cause = "an argument, or a part of an expression in a shape"
            yield at, f"`{used[0]}` is {cause}, so it cannot change. Give that a size of its own"
        else:
            following = [n for n, shape in shapes.items() if {*shape} & {*section.sizes}]
            yield from _check_inputs(spec, section, at, label, following)


def _check_inputs(
    spec: Spec,
    section: PaddingSection | ChunkSection,
    at: Place,
    label: str,
    following: Collection[str],
) -> Iterator[Complaint]:
    if isinstance(section, PaddingSection):
        for name in (name for name in section.fill if name not in following):
            cause = unknown("input with a padded size", name, following)
            yield (*at, "fill", name), f"in the case {label}: {cause}"
        return
    for name in section.carry:
        if name not in spec.inputs:
            yield (*at, "carry", name), unknown("input", name, spec.inputs)
        elif name in following:
            yield (*at, "carry", name), f"`{name}` has a size of the sequence, so it is no state"


def check_some_case_is_cut(spec: Spec) -> Iterator[Complaint]:
    """A case of one position is allowed beside a longer one. The cases must be valid."""
    lengths = [
        sizes_of(case.sizes)[own.size] / step_of(spec, case, own)
        for case in spec.cases.values()
        if isinstance(own := declared(spec, case).get("chunk_invariant"), ChunkSection)
    ]
    if lengths and max(lengths) < 2:
        yield ("properties", "chunk_invariant"), "it has no effect: no case is long enough to cut"
