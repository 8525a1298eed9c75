"""Records the arguments that a problem passes to its model, and finds its named sizes in them.

A number is the size `n` if it equals the global `n`, and still does when the file is run again with
that global doubled.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.errors import InputError, MachineError
from kernelgate.problem.pyfile import as_input_error
from kernelgate.starter.conversion.recording import Recording, UnrepeatableError, record
from kernelgate.starter.conversion.source import Source

# The position of one number: ("call", number), ("input", name, axis), ("scalar", name), or ("init",
# name, index, ...).
Slot = tuple[str | int, ...]

_MOST_AXES = 8


@dataclass(frozen=True)
class Observation:
    module: ModuleType
    init: dict[str, Any]
    inputs: dict[str, Any]
    recording: Recording

    @property
    def numbers(self) -> dict[Slot, int | float]:
        found: dict[Slot, int | float] = {}
        for name, value in self.inputs.items():
            if isinstance(value, Tensor):
                found |= {("input", name, axis): size for axis, size in enumerate(value.shape)}
            else:
                found |= dict(_numbers_in(value, ("scalar", name)))
        for name, value in self.init.items():
            found |= dict(_numbers_in(value, ("init", name)))
        return found | {("call", index): one for index, one in enumerate(self.recording.numbers)}

    @property
    def form(self) -> object:
        return [call.code for call in self.recording.calls], list(self.numbers)


@dataclass(frozen=True)
class Names:
    owners: dict[Slot, str]  # for each number, the global that it equals
    fixed: set[str]  # globals that other numbers depend on, in a way that a spec cannot express
    derived: set[Slot]  # those other numbers
    jittered: set[Slot]  # the numbers that the problem file itself jitters


def observe(source: Source, **changes: Any) -> Observation:
    with torch.device("meta"):
        module = source.run(**changes)
    if not (isinstance(module.Model, type) and issubclass(module.Model, nn.Module)):
        raise InputError(f"{source.where('Model')} it must be a torch.nn.Module")
    _, arguments = _recorded(source, module, "get_init_inputs")
    recording, values = _recorded(source, module, "get_inputs")
    init = _by_name(source, module.Model.__init__, arguments, "get_init_inputs")
    inputs = _by_name(source, module.Model.forward, values, "get_inputs")
    return Observation(module, init, inputs, recording)


def find_names(source: Source, seen: Observation) -> Names:
    names, numbers = Names({}, set(), set(), set()), seen.numbers
    moved: dict[str, set[Slot]] = {}
    for label, (name, index, value) in _globals_of(seen.module).items():
        other = _numbers_after(source, seen, changed=name, change=partial(_doubled, index))
        if other is None:
            names.fixed.add(label)
            other = {slot: 2 * value if one == value else one for slot, one in numbers.items()}
        moved[label] = {slot for slot in numbers if other[slot] != numbers[slot]}
        for slot in moved[label]:
            if type(numbers[slot]) is int and (numbers[slot], other[slot]) == (value, 2 * value):
                names.owners.setdefault(slot, label)
    for label, slots in moved.items():
        if unnamed := slots - names.owners.keys():
            names.fixed.add(label)
            names.derived.update(unnamed)
    other = _numbers_after(source, seen, jitter=lambda size: 2 * size) or numbers
    names.jittered.update(slot for slot in numbers if other[slot] != numbers[slot])
    return names


def _numbers_after(
    source: Source, seen: Observation, **changes: Any
) -> dict[Slot, int | float] | None:
    """Runs the problem with `changes`. Returns its numbers, or None if more than those changed."""
    try:
        other = observe(source, **changes)
    except (InputError, MachineError):
        return None
    return other.numbers if other.form == seen.form else None


def _globals_of(module: ModuleType) -> dict[str, tuple[str, int | None, int]]:
    """Returns the positive integers that are globals or parts of global shapes, in file order."""
    found: dict[str, tuple[str, int | None, int]] = {}
    for name, value in vars(module).items():
        if isinstance(value, tuple | list) and len(value) <= _MOST_AXES:
            found |= {f"{name}_{index}": (name, index, one) for index, one in enumerate(value)}
        else:
            found[name] = (name, None, value)
    return {label: one for label, one in found.items() if type(one[2]) is int and one[2] > 0}


def _doubled(index: int | None, value: Any) -> Any:
    if index is None:
        return 2 * value
    return type(value)([2 * one if at == index else one for at, one in enumerate(value)])


def _recorded(source: Source, module: ModuleType, name: str) -> tuple[Recording, list[Any]]:
    try:
        with as_input_error(source.where(name), source.path):
            return record(getattr(module, name))
    except InputError as error:
        if isinstance(error.__cause__, UnrepeatableError) or "meta" in str(error).lower():
            cause = str(error).replace(f"{UnrepeatableError.__name__}: ", "")
            how = "Conversion runs it on tensors without values. `eval` can use the file as it is."
            raise InputError(f"{cause}. {how}") from None
        raise


def _by_name(
    source: Source, method: Callable[..., Any], values: list[Any], getter: str
) -> dict[str, Any]:
    if not values:
        return {}
    signature = inspect.signature(method)
    with as_input_error(source.where(getter), source.path):
        _, *bound = signature.bind(None, *values).arguments
    kinds = {signature.parameters[name].kind for name in bound}
    if kinds == {inspect.Parameter.POSITIONAL_OR_KEYWORD}:
        return dict(zip(bound, values, strict=True))
    if getter == "get_inputs":
        return {f"input{index}": value for index, value in enumerate(values)}
    cause = "a spec passes the constructor's arguments by name, so it must take them by name"
    raise InputError(f"{source.where('Model')} {cause}")


def _numbers_in(value: Any, slot: Slot) -> Iterator[tuple[Slot, int | float]]:
    if type(value) in (int, float):
        yield slot, value
    elif isinstance(value, list | tuple | dict):
        for index, one in enumerate(value.values() if isinstance(value, dict) else value):
            yield from _numbers_in(one, (*slot, index))
