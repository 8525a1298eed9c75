"""Works out the sizes, values and dtypes that a spec allows its trials to have."""

import random
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import get_args

from kernelgate.problem.definition import Trial, TrialData
from kernelgate.problem.domain import USUAL_SCALES, Domain, FreeSize, Mode
from kernelgate.problem.expression import extent
from kernelgate.problem.fields import is_float8, torch_dtype
from kernelgate.spec.document import Complaint, Document, Place
from kernelgate.spec.generators import Input, Randint
from kernelgate.spec.inherited import place_in, scalars, sizes_of, tensors, views
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.values import Scalar, size_names, with_sizes

# This trial (or the last, if there are fewer) keeps the constructor's sizes from the trial before.
# The model is then reused, which tests that it notices when its state changes in place.
_FOLLOW_UP_TRIAL = 2
_JITTER_ATTEMPTS = 64


def draw_sizes(document: Document, spec: Spec, trial: Trial) -> dict[str, int]:
    """Returns a trial's sizes. Raises `InputError` if its variation's are outside the domain."""
    moved = _jittered(spec, trial) if trial.index and not trial.variation.name else {}
    changed = moved | dict(trial.variation.sizes)
    if trial.variation.sizes and (fault := size_fault(spec, trial.case, changed)):
        raise document.error(*fault)
    return sizes_of(spec.cases[trial.case].sizes, changed)


def size_fault(spec: Spec, label: str, changed: Mapping[str, int]) -> Complaint | None:
    """Returns why the case cannot be drawn with the `changed` sizes, or None if it can."""
    case, place = spec.cases[label], Place(("cases", label, "sizes"))
    try:
        usual, sizes = sizes_of(case.sizes), sizes_of(case.sizes, changed)
        for name, step in steps(spec, case, usual).items() if not case.raises else ():
            if sizes[name] % step:
                return place, f"`{name}` is {sizes[name]}, which is no `multiple_of` {step}"
        for section, values in (("init", spec.init | case.init), ("inputs", scalars(spec, case))):
            for name, value in values.items():
                place = place_in(case, label, section, name)
                with_sizes(value, sizes)
        for name, tensor in tensors(spec, case).items():
            place = place_in(case, label, "inputs", name)
            tensor.at(sizes, shape := [extent(one, sizes) for one in tensor.shape])
            # An expression that rounds down to zero is no promise to take empty tensors.
            if (
                not all(shape)
                and all(changed.values())
                and all(extent(e, usual) for e in tensor.shape)
            ):
                return place, "it would be empty"
    except ValueError as error:
        return place, str(error)
    return None


def steps(spec: Spec, case: CaseSection, sizes: Mapping[str, int]) -> dict[str, int]:
    """Returns what each size of the case must be a multiple of."""
    chosen = spec.domain.multiple_of.items()
    return {name: max(extent(step, sizes), 1) for name, step in chosen if name in case.sizes}


def largest_sizes(spec: Spec, case: CaseSection) -> dict[str, int]:
    sizes = sizes_of(case.sizes)
    return {name: sizes[name] + limit for name, limit in _jitter_limits(spec, case).items()}


def declared_domain(spec: Spec, draw: TrialData) -> Domain:
    case, domain = spec.cases[draw.trial.case], spec.domain
    inputs = tensors(spec, case)
    # A zero-mean normal can give any value, so such inputs may be scaled. With random outputs they
    # are not, since `replay` may rely on the scale.
    centred = [name for name, one in inputs.items() if one.normal and not one.normal.mean]
    usual = {} if spec.properties.stochastic else dict.fromkeys(centred, USUAL_SCALES)
    independent = [name for name, one in inputs.items() if one.normal or one.uniform]
    largest = largest_sizes(spec, case).items()
    step = steps(spec, case, sizes_of(case.sizes))
    promised_views = "views" in domain.model_fields_set
    matrices = [name for name, one in inputs.items() if len(one.shape) > 1 and not one.transposed]
    return Domain(
        declared=True,
        sizes=tuple(_free_size(spec, draw.trial.case, *size) for size in largest if size[1]),
        scales={
            name: factors for name, factors in (usual | domain.scales).items() if name in inputs
        },
        views=views(spec, case) if promised_views else dict.fromkeys(matrices, ("transposed",)),
        promised_views=promised_views,
        may_refuse_views=True,
        any_stream=domain.any_stream,
        modes=tuple(mode for mode in get_args(Mode) if getattr(spec.properties, mode)),
        kinds=domain.kinds,
        any_values=() if spec.properties.stochastic else tuple(independent),
        indices={
            name: _ends(one.randint.at(draw.sizes, ()))
            for name, one in inputs.items()
            if one.randint and not (one.randint.distinct or spec.properties.stochastic)
        },
        offsets={
            name: not own.at(draw.sizes, draw.inputs[name].shape).shortest
            for name, one in inputs.items()
            if (own := one.offsets)
            and (own.shortest == 0 or "shortest" not in own.model_fields_set)
        },
        varied_arguments=tuple({name: None for one in spec.cases.values() for name in one.inputs}),
        plain_integers=tuple(
            name
            for name, one in inputs.items()
            if one.randint and not one.randint.distinct and not any(one.expressions())
        ),
        alike=tuple((a, b) for a, b in combinations(inputs, 2) if inputs[a] == inputs[b]),
        fixed_sizes=tuple(
            FreeSize((name,), size, size, step.get(name, 1))
            for name, size in case.sizes.items()
            if isinstance(size, int) and size and not (spec.jitter | case.jitter).get(name)
        ),
        can_draw=lambda sizes: not size_fault(spec, draw.trial.case, sizes),
    )


def _ends(numbers: Randint) -> tuple[int, ...]:
    return int(numbers.low), int(numbers.high) - 1


def in_dtype(spec: Spec, dtype: str) -> Spec:
    """Returns the spec with its model and its floating-point inputs, but for float8, in `dtype`."""

    def follow(inputs: Mapping[str, Input | Scalar]) -> dict[str, Input | Scalar]:
        floating = {
            name: one.model_copy(update={"dtype": dtype})
            for name, one in inputs.items()
            if isinstance(one, Input) and one.dtype
            if (own := torch_dtype(one.dtype)).is_floating_point and not is_float8(own)
        }
        return dict(inputs) | floating

    cases = {
        name: case.model_copy(update={"dtype": dtype, "inputs": follow(case.inputs)})
        for name, case in spec.cases.items()
    }
    return spec.model_copy(update={"inputs": follow(spec.inputs), "cases": cases})


def _jittered(spec: Spec, trial: Trial) -> dict[str, int]:
    """Draws the jittered sizes until they suit the spec's expressions."""
    case, kept = spec.cases[trial.case], {}
    sizes, limits = sizes_of(case.sizes), _jitter_limits(spec, case)
    step = dict.fromkeys(limits, 1) | steps(spec, case, sizes)
    if trial.index == min(_FOLLOW_UP_TRIAL, (case.trials or spec.trials) - 1):
        before = sizes | (_jittered(spec, replace(trial, index=1)) if trial.index > 1 else {})
        built_from = size_names(list((spec.init | case.init).values()), case.sizes)
        kept = {name: before[name] for name in limits if name in built_from}
    sources = {name: random.Random(trial.seed_for(f"size {name}")) for name in limits}

    def move(name: str) -> int:
        most, least = limits[name] // step[name], _least(spec, case, name, otherwise=0)
        return max(sizes[name] + sources[name].randint(-most, most) * step[name], least)

    for _ in range(_JITTER_ATTEMPTS if limits else 0):
        if not size_fault(spec, trial.case, moved := {name: move(name) for name in limits} | kept):
            return moved
    return {}


def _least(spec: Spec, case: CaseSection, name: str, otherwise: int) -> int:
    sizes = sizes_of(case.sizes)
    least = extent(spec.domain.smallest.get(name, otherwise), sizes)
    step = steps(spec, case, sizes).get(name, 1)
    return min(-(-least // step) * step, sizes[name])


def _free_size(spec: Spec, label: str, name: str, largest: int) -> FreeSize:
    case = spec.cases[label]
    sizes = sizes_of(case.sizes)
    step = steps(spec, case, sizes).get(name, 1)

    def fits(size: int) -> bool:
        return not size_fault(spec, label, {name: size})

    # Other sizes may set a higher minimum: there are at least as many tokens as sequences.
    allowed = range(_least(spec, case, name, otherwise=1), sizes[name] + 1, step)
    first = 0 if fits(allowed[0]) else bisect_left(allowed, True, hi=len(allowed) - 1, key=fits)
    return FreeSize((name,), allowed[first], largest, step)


def _jitter_limits(spec: Spec, case: CaseSection) -> dict[str, int]:
    """Returns how far each jittered size may move. A derived size follows the others."""
    jitter, step = spec.jitter | case.jitter, steps(spec, case, sizes_of(case.sizes))
    return {
        name: int(size * jitter[name]) // step.get(name, 1) * step.get(name, 1)
        for name, size in case.sizes.items()
        if jitter.get(name) and not (isinstance(size, str) or case.raises)
    }
