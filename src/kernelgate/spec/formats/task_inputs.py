"""Calls a GPU MODE task's own code to get its inputs and its tolerance."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.problem.tensors import poison_byte, poisoned
from kernelgate.problem.tolerance import Tolerance

_ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty)
_COMPARISONS = ("match_reference", "verbose_allclose")


class PoisonEmpty(TorchFunctionMode):
    """Fills uninitialised tensors, so that two processes draw the same inputs."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        return poisoned(result) if func in _ALLOCATORS else result


def is_buffer(value: Any) -> bool:
    """Whether it is a tensor that was left uninitialised under `PoisonEmpty`."""
    if not (isinstance(value, Tensor) and value.layout == torch.strided and value.numel()):
        return False
    data, poison = value.contiguous().view(-1).view(torch.uint8), poison_byte(value.dtype)
    return bool(data[0] == poison and (data == poison).all())


class _ComparedError(Exception):
    """Ends a task's check at its comparison, and carries that call's arguments."""


def tolerance_of(reference: ModuleType, data: Any) -> Tolerance | None:
    """Returns the `atol` and `rtol` that the task's check passes to GPU MODE's comparison.

    They are written in code, and may depend on the data. So the check is started, and is stopped at
    that call. A check that makes no such call gives None.
    """
    check = reference.check_implementation
    with ExitStack() as undo:
        for names in (vars(reference), getattr(check, "__globals__", {})):
            for name in (name for name in _COMPARISONS if name in names):
                undo.callback(names.__setitem__, name, names[name])
                names[name] = _stopping(names[name])
        with suppress(Exception):  # the check of another kind may refuse None as an output
            try:
                check(data, None)
            except _ComparedError as stop:
                given: Mapping[str, Any] = stop.args[0]
                return Tolerance(atol=given["atol"], rtol=given["rtol"])
    return None


def _stopping(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        raise _ComparedError(bound.arguments.get("kwargs", {}) | bound.arguments)

    signature = vars(stop)["__signature__"] = inspect.signature(function)
    return stop
