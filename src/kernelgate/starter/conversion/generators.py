"""Chooses each input's generator: a built-in one if it is equivalent, or else Python code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.starter.conversion.observation import Observation
from kernelgate.starter.conversion.recording import Call, UnrepeatableError

_CASTS = ("float", "double", "half", "bfloat16", "long", "int", "bool", "to", "type")


@dataclass(frozen=True)
class Steps:
    """The recorded calls that create one input, possibly from earlier inputs."""

    calls: list[Call]
    earlier: dict[int, str]  # the names of the earlier inputs that it uses, by tensor index
    result: int


def find_steps(seen: Observation) -> dict[str, Steps]:
    found: dict[str, Steps] = {}
    drawn_for: dict[int, str] = {}
    for name, value in seen.inputs.items():
        if not isinstance(value, Tensor):
            continue
        earlier = {steps.result: other for other, steps in reversed(found.items())}
        found[name] = _steps_to(seen, name, earlier)
        for call in filter(lambda call: call.is_random, found[name].calls):
            if (other := drawn_for.setdefault(id(call), name)) != name:
                cause = f"`{other}` and `{name}` share a draw of `{call.name}`"
                raise UnrepeatableError(f"{cause}, but a spec generates each input separately")
    return found


def built_in(steps: Steps, tensor: Tensor) -> dict[str, Any] | None:
    if steps.earlier or not tensor.is_contiguous():
        return None
    first, *rest = steps.calls
    if any(call.name.removeprefix("torch.Tensor.") not in _CASTS for call in rest) or rest[1:]:
        return None
    if first.name == "torch.randint" and not first.keywords.keys() - {"size", "dtype"}:
        low, high = [0, *(one for one in first.arguments if isinstance(one, int))][-2:]
        ends = torch.tensor([low, high - 1], device="cpu")
        # A narrow dtype would wrap or round them.
        exact = ends.to(tensor.dtype).long().equal(ends) and max(
            -low, high
        ) <= _largest_exact_integer(tensor.dtype)
        return {"randint": {"low": low, "high": high}} if exact else None
    plain: dict[str, dict[str, Any]] = {
        "torch.rand": {"uniform": {"low": 0, "high": 1}},
        "torch.randn": {"normal": {"mean": 0, "std": 1}},
        "torch.zeros": {"constant": 0},
        "torch.ones": {"constant": 1},
    }
    return None if rest else plain.get(first.name)


def function_text(name: str, steps: Steps, seen: Observation, sizes: Mapping[int, str]) -> str:
    """Returns the source of a function that repeats `steps`.

    `sizes` maps the index of a recorded number to the name of the size that replaces it.
    """
    numbers = [
        sizes.get(index) or _to_code(one) for index, one in enumerate(seen.recording.numbers)
    ]
    used = [sizes[index] for call in steps.calls for index in call.numbers if index in sizes]
    asked = [*dict.fromkeys(used), *steps.earlier.values(), "device"]
    made = [index for call in steps.calls for index in call.makes]
    prefix = "t" if all(f"t{number}" not in asked for number in range(len(made))) else "_t"
    tensors = {f"t{index}": f"{prefix}{number}" for number, index in enumerate(made)}
    tensors |= {f"t{index}": other for index, other in steps.earlier.items()}
    lines = [call.code.format(*numbers, **tensors) for call in steps.calls]
    result = tensors[f"t{steps.result}"] + ("" if lines else ".clone()")
    body = "".join(f"    {line}\n" for line in (*lines, f"return {result}"))
    return f"def {name}({', '.join(asked)}):\n{body}"


def _steps_to(seen: Observation, name: str, earlier: dict[int, str]) -> Steps:
    """Finds the calls that the input `name` depends on, by reading the recording backwards."""
    recording, memory = seen.recording, seen.recording.memory_of
    result, given = recording.index_of(seen.inputs[name]), {memory(one) for one in earlier}
    needed, calls, changed_later = {result}, list[Call](), set[int]()
    for call in reversed(recording.calls):
        own, changed = needed - earlier.keys(), set(map(memory, call.changes))
        changed_later |= changed
        if own & set(call.makes) or changed & (set(map(memory, own)) - given):
            if changed_later & given & set(map(memory, call.reads)):
                raise UnrepeatableError(f"`{name}` is made from an input that is changed later")
            needed.update(call.reads)
            calls.append(call)
    return Steps(calls[::-1], {one: earlier[one] for one in earlier if one in needed}, result)


def _largest_exact_integer(dtype: torch.dtype) -> float:
    """Returns a limit up to which `dtype` can represent every integer."""
    return 2 / torch.finfo(dtype).eps if dtype.is_floating_point else 2**53


def _to_code(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'
