"""Derives a spec's sizes, `init` and `inputs` from a problem file. Cases are chosen later."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import InputError
from kernelgate.problem.definition import state_of
from kernelgate.problem.fields import dtype_name
from kernelgate.starter.conversion.generators import Steps, built_in, find_steps, function_text
from kernelgate.starter.conversion.observation import Observation, Slot, find_names
from kernelgate.starter.conversion.recording import UnrepeatableError
from kernelgate.starter.conversion.source import Source
from kernelgate.starter.spec_text import is_plain

# A smaller unnamed number is treated as a setting, such as a convolution's width, not as a size.
_LEAST_SIZE = 16
_OFFERED = ("shape", "dtype", "device", "torch")


@dataclass(frozen=True)
class Draft:
    sizes: dict[str, int]
    fixed: set[str]
    jittered: set[str]  # the sizes that the problem file itself jitters
    init: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    functions: list[str] = field(default_factory=list)


def make_draft(source: Source, seen: Observation, tied: Mapping[str, str]) -> Draft:
    """Builds the draft. `tied` maps a size of an earlier draft to one that it must equal."""
    try:
        return _Drafter(source, seen, find_steps(seen)).draft(tied)
    except UnrepeatableError as error:
        raise InputError(f"{source.where('get_inputs')} {error}") from None


def state_shapes(model: Any, arguments: Mapping[str, Any]) -> dict[str, torch.Size] | None:
    with suppress(Exception), torch.device("meta"):
        return {name: tensor.shape for name, tensor in state_of(model(**arguments)).items()}
    return None


class _Drafter:
    def __init__(self, source: Source, seen: Observation, steps: dict[str, Steps]) -> None:
        self.source, self.seen, self.steps, self.numbers = source, seen, steps, seen.numbers
        self.names = find_names(source, seen)
        self.plain = {name: built_in(steps[name], seen.inputs[name]) for name in steps}
        self.state = state_shapes(seen.module.Model, seen.init) or {}
        self.sizes: dict[str, int] = {}
        self.named: dict[Slot, str] = {}
        self.fixed: set[str] = set()

    def draft(self, tied: Mapping[str, str]) -> Draft:
        self._name_globals()
        self._name_literals()
        self.named = {slot: tied.get(name, name) for slot, name in self.named.items()}
        self.sizes = {name: size for name, size in self.sizes.items() if name not in tied}
        jittered = {self.named[slot] for slot in self.names.jittered if slot in self.named}
        init = {name: self._argument(one, ("init", name)) for name, one in self.seen.init.items()}
        draft = Draft(self.sizes, self.fixed, jittered, init, {})
        for name, value in self.seen.inputs.items():
            if isinstance(value, Tensor):
                draft.inputs[name] = self._tensor(name, value, draft)
            else:
                draft.inputs[name] = self._value(name, value)
        return draft

    def _name_globals(self) -> None:
        owners = self.names.owners
        for label in dict.fromkeys(owners[slot] for slot in self.numbers if slot in owners):
            slots = [slot for slot in owners if owners[slot] == label]
            if any(slot[0] == "input" or self._shapes_weights(slot) for slot in slots):
                name = self._add(label, slots)
                if label in self.names.fixed or any(slot[0] == "scalar" for slot in slots):
                    self.fixed.add(name)

    def _name_literals(self) -> None:
        """Turns literal numbers into named sizes. Equal numbers become one size.

        Numbers in an input that needs Python code stay literal, because their meaning is unknown.
        """
        taken = self.names.owners.keys() | self.names.derived
        free = {slot: one for slot, one in self.numbers.items() if slot not in taken}
        unknown = {free.get(slot) for slot in self._slots_of_code()}
        bounds = {one["randint"]["high"] for one in self.plain.values() if one and "randint" in one}
        for slot, value in free.items():
            wanted = slot[0] == "input" and (value >= _LEAST_SIZE or slot in self.names.jittered)
            if slot in self.named or value in unknown | bounds:
                continue
            if wanted or self._shapes_weights(slot):
                same = [one for one in free if free[one] == value and type(free[one]) is int]
                label = "_".join(map(str, slot[1:]))
                self._add(label, [one for one in same if one[0] != "scalar"])
        # A size that equals a `randint` bound must not change: labels below 1000 need 1000 classes.
        literal = {one for slot, one in free.items() if slot[0] == "call" and one in bounds}
        self.fixed |= {name for name, size in self.sizes.items() if size in literal}

    def _slots_of_code(self) -> Iterator[Slot]:
        for name, steps in self.steps.items():
            if not self.plain[name]:
                yield from (slot for slot in self.numbers if slot[:2] == ("input", name))
                yield from (("call", index) for call in steps.calls for index in call.numbers)

    def _add(self, name: str, slots: list[Slot]) -> str:
        while name in (*_OFFERED, *self.sizes, *self.seen.inputs, *self.state):
            name += "_size"
        self.sizes[name] = int(self.numbers[slots[0]])
        self.named |= dict.fromkeys(slots, name)
        return name

    def _shapes_weights(self, slot: Slot) -> bool:
        value = self.numbers[slot]
        if slot[0] != "init" or type(value) is not int or value < _LEAST_SIZE:
            return False
        arguments = _with(self.seen.init, slot[1:], 2 * value)
        other = state_shapes(self.seen.module.Model, arguments) or self.state
        return other != self.state and other.keys() == self.state.keys()

    def _argument(self, value: Any, slot: Slot) -> Any:
        if slot in self.named:
            return self.named[slot]
        inside = {name for at, name in self.named.items() if at[: len(slot)] == slot}
        # A list in a spec is passed to the constructor as a tuple.
        if isinstance(value, tuple) or (inside and self._takes_tuple(value, slot)):
            return [self._argument(one, (*slot, index)) for index, one in enumerate(value)]
        if not is_plain(value):
            cause = f"`{slot[1]}` holds a {type(value).__name__}, which YAML cannot pass"
            raise InputError(f"{self.source.where('get_init_inputs')} {cause}")
        self.fixed |= inside
        return {"literal": value} if isinstance(value, str | list | dict) else value

    def _takes_tuple(self, value: Any, slot: Slot) -> bool:
        arguments = _with(self.seen.init, slot[1:], tuple(value))
        same = state_shapes(self.seen.module.Model, arguments) == self.state
        return isinstance(value, list) and same

    def _tensor(self, name: str, tensor: Tensor, draft: Draft) -> dict[str, Any]:
        shape = [self.named.get(("input", name, axis), n) for axis, n in enumerate(tensor.shape)]
        try:
            form = {"shape": shape, "dtype": dtype_name(tensor.dtype)}
        except ValueError:
            raise UnrepeatableError(
                f"`{name}` is {tensor.dtype}, which specs do not support"
            ) from None
        sizes = {int(slot[1]): size for slot, size in self.named.items() if slot[0] == "call"}
        steps, plain = self.steps[name], self.plain[name]
        used = [sizes[index] for call in steps.calls for index in call.numbers if index in sizes]
        # A size used outside the shape is a bound. Only Python code can make it follow the size.
        if plain and len(used) <= sum(isinstance(extent, str) for extent in shape):
            return form | plain
        if clash := set(steps.earlier.values()) & set(_OFFERED):
            raise UnrepeatableError(
                f"`{name}` is made from `{min(clash)}`, a reserved name. Rename it"
            )
        function = f"draw_{name}"
        while hasattr(self.seen.module, function):
            function += "_"
        draft.functions.append(function_text(function, steps, self.seen, sizes))
        return form | {"python": function}

    def _value(self, name: str, value: Any) -> dict[str, Any]:
        if not is_plain(value):
            raise UnrepeatableError(f"`{name}` is a {type(value).__name__}, which YAML cannot pass")
        if isinstance(value, str | list | dict):
            return {"value": {"literal": value}}
        return {"value": self.named.get(("scalar", name), value)}


def _with(holder: Any, path: Slot, value: Any) -> Any:
    """Returns a copy of the nested container `holder`, with the value at `path` replaced."""
    if not path:
        return value
    if isinstance(holder, dict):
        key = path[0] if isinstance(path[0], str) else list(holder)[path[0]]
        return holder | {key: _with(holder[key], path[1:], value)}
    return type(holder)(
        [_with(one, path[1:], value) if at == path[0] else one for at, one in enumerate(holder)]
    )
