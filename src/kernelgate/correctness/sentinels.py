"""Finds the indices that a reference treats apart, such as -100 for a label that is ignored.

Trying -1 everywhere would be wrong: PyTorch counts it from the end, which no kernel promises.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.strides import has_strides

_MOST = 3
# For a comparison with a constant c: the step from c to the first value that it sets apart, where
# those are the values below, and where they are the values above.
_STEPS = {"lt": (-1, 0), "ge": (-1, 0), "le": (0, 1), "gt": (0, 1), "eq": (0, 0), "ne": (0, 0)}


def find_sentinels(
    problem: Problem, draw: TrialData, names: Sequence[str]
) -> list[tuple[str, int]]:
    """Calls the reference, and returns inputs of `names`, each with a value that it looks for."""
    watch, runner = (
        _Watch({name: draw.inputs[name] for name in names}),
        ModelRunner(problem.reference),
    )
    with suppress(Exception):  # the plain trials report a reference that fails
        runner.prepare(draw)
        with watch:
            runner.call(draw.trial.seed_for("call"))
    found = sorted(watch.found, key=lambda pair: pair[1])
    return [(name, value) for name, value in found if _is_outside(draw.inputs[name], value)][:_MOST]


def _is_outside(values: Tensor, value: int) -> bool:
    """Whether the dtype can hold the value, and the drawn indices do not have it."""
    limits = torch.iinfo(values.dtype)
    return limits.min <= value <= limits.max and not bool((values == value).any())


class _Watch(TorchFunctionMode):
    """Follows the inputs through views and casts, and notes what they are compared with."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self._followed = {_memory(one): (name, one) for name, one in inputs.items()}
        self.found: dict[tuple[str, int], None] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        operation = getattr(func, "__name__", "").strip("_")
        for given in (*args, *kwargs.values()):
            if isinstance(given, Tensor) and (known := self._followed.get(_memory(given))):
                name = known[0]
                self.found |= {(name, one): None for one in _looked_for(operation, args, kwargs)}
                if isinstance(result, Tensor) and operation in _KEEP_VALUES:
                    self._followed[_memory(result)] = name, result
        return result


_KEEP_VALUES = ("to", "long", "int", "clone", "contiguous", "reshape", "flatten", "getitem", "cpu")


def _looked_for(operation: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[int]:
    yield from (kwargs[key] for key in ("ignore_index", "padding_idx") if _is_int(kwargs.get(key)))
    if operation in _STEPS and len(args) == 2 and _is_int(constant := args[1]):
        yield constant + _STEPS[operation][constant > 0]
        if operation == "eq" and constant >= 0:  # a loop over experts skips any other index
            yield -1


def _is_int(value: object) -> bool:
    return type(value) is int


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if has_strides(tensor) else id(tensor)
