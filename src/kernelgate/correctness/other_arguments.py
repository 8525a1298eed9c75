"""Finds other values of a call's arguments and optional tensors that the reference obeys."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import NoneType
from typing import Any

from torch import Tensor

from kernelgate.correctness.probes import listed
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.domain import Change, Domain
from kernelgate.problem.gpu_assertions import assertions_as_exceptions
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.strides import laid_out_as
from kernelgate.problem.tensors import digests, tensors_in

_MOST_FLAGS, _FACTOR = 4, 0.75
# Whole numbers stay powers of two. Only small ones grow, since they may be exponents, as bits are.
_LARGEST_DOUBLED = 4
_AXIS_NAMES = ("dim", "dims", "axis", "axes")
# For an argument that is 0, -1 or None, which often means "off".
_SWITCHED_ON = {int: 3, float: 0.5, NoneType: 3}

# The name of a probe, what it does, and its changes by input.
Option = tuple[str, str, Mapping[str, Change]]


def other_arguments(problem: Problem, draw: TrialData, domain: Domain) -> list[Option]:
    """A reference may take an argument only to ignore it, so each change must alter its result."""
    usual = cache(lambda: _result(problem, draw, {}))
    return [
        option
        for option in _options(problem, draw, domain)
        if (changed := _result(problem, draw, option[2])) and changed != usual()
    ]


def edge_arguments(
    problem: Problem, draw: TrialData, domain: Domain, obeyed: Sequence[Option]
) -> list[Option]:
    """Lists other axes and words, zeros, and positive values in place of 0, -1 or None.

    `obeyed` are the changes from `other_arguments`. The reference is not called here with a zero,
    since a division by it may end this process.
    """
    axes = {n: own for n in _AXIS_NAMES if (own := _other_axes(draw, draw.inputs.get(n)))}
    found = [(f"{n}_{label}", n, value) for n in axes for label, value in axes[n].items()]
    numbers = {n: v for n, v in draw.inputs.items() if type(v) in _SWITCHED_ON and n not in axes}
    used = {name for _, _, changes in obeyed for name in changes}
    for name, value in list(numbers.items())[:_MOST_FLAGS]:
        if (value or 0) > 0 and name in used:
            found.append((f"zero_{name}", name, type(value)(0)))
        elif value in (0, -1, None) and name not in domain.varied_arguments:
            changes = {name: Change(replacement=(positive := _SWITCHED_ON[type(value)]))}
            changed = _result(problem, draw, changes)
            is_obeyed = changed and changed != _result(problem, draw, {})
            # A probability of dropout would make the result depend on the seed.
            if is_obeyed and changed == _result(problem, draw, changes, "another"):
                found.append((f"positive_{name}", name, positive))
    for name in [name for name, value in draw.inputs.items() if type(value) is str][:_MOST_FLAGS]:
        found += [(f"{name}_{word}", name, word) for word in _other_words(problem, draw, name)]
    return [
        (label, f"{n} was {value}", {n: Change(replacement=value)}) for label, n, value in found
    ]


def layout_flags(
    problem: Problem, draw: TrialData, domain: Domain, obeyed: Sequence[Option]
) -> list[Option]:
    """Lists the flags that the reference refuses to flip here, as it does if they swap two axes."""
    flags = [name for name, value in draw.inputs.items() if isinstance(value, bool)][:_MOST_FLAGS]
    known = {*domain.varied_arguments, *(name for _, _, changes in obeyed for name in changes)}
    return [
        (f"square_{name}", f"{name} was {not draw.inputs[name]}", {name: Change()})
        for name in flags
        if name not in known and not _result(problem, draw, {name: Change()})
    ]


def _other_words(problem: Problem, draw: TrialData, name: str) -> list[str]:
    """Returns the words that the reference compares an argument with, one for each other result."""
    asked: list[object] = []

    class Unknown(str):
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            asked.append(other)
            return False

        def __ne__(self, other: object) -> bool:
            return not self == other

    def result(word: str, purpose: str = "call") -> dict[str, int]:
        with warnings.catch_warnings(action="ignore"):  # a word may be deprecated
            return _result(problem, draw, {name: Change(replacement=word)}, purpose)

    result(Unknown(draw.inputs[name]))
    seen, words = [{}, result(draw.inputs[name])], []
    for word in dict.fromkeys(one for one in asked if type(one) is str and one.isidentifier()):
        if (own := result(word)) not in seen and own == result(word, "another"):
            seen.append(own)
            words.append(word)
    return words[:_MOST_FLAGS]


def _other_axes(draw: TrialData, given: Any) -> dict[str, Any]:
    """Returns other values for an argument that names axes of the first tensor, by a label."""
    rank = max((one.dim() for one in tensors_in(draw.inputs)[:1]), default=0)
    is_list = isinstance(given, tuple | list)
    named = list(given) if is_list else [given]
    if not (named and all(type(one) is int and -rank <= one < rank for one in named)):
        return {}
    flipped = [one - rank if one >= 0 else one + rank for one in reversed(named)]
    others = [axis for axis in range(rank) if [axis] != [one % rank for one in named]]
    values = {"other_sign": flipped, **{str(axis): [axis] for axis in others[:_MOST_FLAGS]}}
    if is_list:
        return {label: tuple(own) for label, own in values.items()} | {"empty": ()}
    return {label: own[0] for label, own in values.items()}


def _options(problem: Problem, draw: TrialData, domain: Domain) -> Iterator[Option]:
    """Floats change together, since they need no new compilation. All others change alone."""
    fixed = (*draw.written, *domain.varied_arguments)
    given = {name: value for name, value in draw.inputs.items() if name not in fixed}
    for name in [name for name, value in given.items() if isinstance(value, bool)][:_MOST_FLAGS]:
        yield f"other_{name}", f"{name} was {not given[name]}", {name: Change()}
    lengths = {*draw.sizes.values(), *(n for one in tensors_in(draw.inputs) for n in one.shape)}
    whole = [(n, v) for n, v in given.items() if type(v) is int and v > 0 and v not in lengths]
    for name, number in whole[:_MOST_FLAGS]:
        change = Change(2 if number <= _LARGEST_DOUBLED else 0.5)
        yield f"other_{name}", f"{name} was {change.applied_to_argument(number)}", {name: change}
    if numbers := [name for name, value in given.items() if isinstance(value, float) and value]:
        what = f"{listed(numbers)} had {_FACTOR} times the usual value"
        yield "other_numbers", what, dict.fromkeys(numbers, Change(_FACTOR))
    for name in () if problem.is_problem_file else list(draw.inputs)[1:]:
        if isinstance(value := given.get(name), Tensor) and value.is_floating_point():
            yield f"without_{name}", f"{name} was None", {name: Change(omitted=True)}


def _result(
    problem: Problem, draw: TrialData, changes: Mapping[str, Change], purpose: str = "call"
) -> dict[str, int]:
    """Returns a digest of the reference's outputs, or nothing if it raises."""
    changed = {name: one.applied_to_argument(draw.inputs[name]) for name, one in changes.items()}
    for name in draw.written:  # each call must start from the drawn values
        changed[name] = laid_out_as(draw.inputs[name], draw.inputs[name].detach().clone())
    runner = ModelRunner(problem.reference)
    with suppress(Exception), assertions_as_exceptions(draw.device):
        runner.prepare(replace(draw, inputs=draw.inputs | changed))
        return digests({"outputs": runner.call(draw.trial.seed_for(purpose)).outputs})
    return {}
