"""Runs a reference with rounding errors of its own, to see which of its results they move."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import DispatchModeWithoutDynamo, decomposition_of
from kernelgate.problem.strides import has_strides, laid_out_as
from kernelgate.problem.tensors import is_wide_float

# A relative error that is well above float32's and well below that of TF32 or float16.
FLOAT32_NOISE = 2.0**-17

_ARITHMETIC = re.compile(
    "add|sub|mul|div|reciprocal|pow|sqrt|exp|log|sin|cos|tan|sigmoid|elu|silu|soft|erf|lerp|"
    "sum|mean|var|prod|norm|mm|mv|dot|conv|attention"
)
_EXPONENTIAL, _MASK = re.compile(r"(exp2?_?|softmax)\."), -1e8
_TO_NEAREST, _DIRECTED = (
    ("round", "round_"),
    ("floor", "floor_", "ceil", "ceil_", "trunc", "trunc_"),
)


def computes(func: Any, result: Any) -> bool:
    """Whether the operator rounds its result, and does not only move or choose values."""
    first = result[0] if isinstance(result, tuple) and result else result
    floating = isinstance(first, Tensor) and first.is_floating_point()
    return bool(floating and not func.is_view and _ARITHMETIC.search(func.__name__))


class Midpoints(DispatchModeWithoutDynamo):
    """Multiplies each computed value by `factor` just before it is rounded to a coarser type.

    That changes only the values that lie at a midpoint. `met` says if there was such a rounding.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._factor, self._computed, self.met = factor, False, False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__.partition(".")[0], kwargs or {}
        at = 1 if name == "copy_" else 0
        given = args[at] if args else None
        if self._computed and isinstance(given, Tensor) and given.is_floating_point():
            target = {"_to_copy": kwargs.get("dtype"), "copy_": args[0].dtype}.get(name)
            floating = target is None or target.is_floating_point or target.is_complex
            directed = name in _DIRECTED or not (floating or target is torch.bool)
            narrows = floating and target and target.itemsize < min(given.itemsize, 4)
            if given.itemsize > 1 and (directed or narrows or name in _TO_NEAREST):
                self.met, moved = True, given * self._factor
                moved = moved.where(given.frac() != 0, given) if directed else moved
                moved = given.copy_(moved) if name.endswith("_") and not at else moved
                args = (*args[:at], moved, *args[at + 1 :])
        result = func(*args, **kwargs)
        self._computed |= computes(func, result)
        return result


class Exponents(DispatchModeWithoutDynamo):
    """Finds the largest magnitude that is passed to `exp` or a softmax. Masks are left out."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.largest, self.has_products = 0.0, False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if _EXPONENTIAL.search(func.__name__) and args[0].is_floating_point() and args[0].numel():
            sizes = args[0].where(args[0] > _MASK, 0).nan_to_num_(0, 0).abs_()
            self.largest = max(self.largest, float(sizes.max()))
        self.has_products |= "mm." in func.__name__
        return func(*args, **(kwargs or {}))


class Noise(DispatchModeWithoutDynamo):
    """Gives the result of each arithmetic operator a random relative error of up to `size`.

    The same `seed` with the size negated gives the opposite errors. With `keep_ties`, equal values
    get equal errors. With seed 0, all errors are the same.
    """

    def __init__(self, size: float, seed: int, keep_ties: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._size, self._seed, self._keep_ties = size, seed, keep_ties
        self._calls = 0

    def of_input(self, values: Tensor, move_zeros: bool) -> Tensor:
        """With `move_zeros`, zeros get tiny values: many functions have no derivative at zero."""
        if not (is_wide_float(values) and has_strides(values)):
            return values
        errors = self._errors(values)
        moved = values * (1 + errors)
        if move_zeros:
            moved = moved.where(values != 0, errors * abs(self._size))
        return laid_out_as(values, moved)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # A fused backward pass subtracts nearly equal terms, whose errors would not show outside.
        if "backward" in func.__name__ and (in_steps := decomposition_of(func)):
            with self:
                return in_steps(*args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if computes(func, result):
            first = result[0] if isinstance(result, tuple) else result
            first.mul_(1 + self._errors(first))
        return result

    def _errors(self, values: Tensor) -> Tensor:
        self._calls += 1
        if not self._seed:
            return torch.full_like(values, self._size)
        if self._keep_ties:
            mantissas = values.double().nan_to_num(0, 0, 0).frexp().mantissa
            return (mantissas * (1e9 + 7919 * self._seed)).sin_().mul_(self._size).to(values.dtype)
        source = torch.Generator(values.device).manual_seed(self._seed << 32 | self._calls)
        return values.new_empty(values.shape).uniform_(-1, 1, generator=source).mul_(self._size)
