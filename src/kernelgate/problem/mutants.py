"""Makes deliberately wrong versions of a reference, which an audit expects the spec to catch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.problem.definition import state_of
from kernelgate.problem.fields import is_float8
from kernelgate.problem.model_runner import Forward
from kernelgate.problem.tensors import assign, computable, converted, flatten, map_tensors

_CHUNK = 1 << 25
TAIL, EDGE_ERROR = 8, 0.25  # the elements of a wrong tail, and their relative error


@dataclass(frozen=True)
class Mutation:
    """One flaw. `target` is the index of an output or an input, or the name of a parameter.

    With `in_gradient`, the flaw is in the gradient of that input or parameter.
    """

    flaw: str
    target: int | str | None = None
    in_gradient: bool = False


def scale_error(dtype: torch.dtype) -> float:
    return {1: 0.5, 2: 0.05}.get(dtype.itemsize, 0.002)


def _constant(y: Tensor) -> Tensor:
    return torch.full_like(y, _typical(y))


def _typical(x: Tensor) -> float:
    """Returns the mean of about a million of the finite values, or for integers the first."""
    some = computable(x.flatten()[:: x.numel() >> 20 | 1])
    finite = some[some.isfinite()].real
    if not finite.numel():
        return 0
    return float(finite.double().mean() if x.is_floating_point() else finite[0])


def _without_last(axis: int) -> Callable[[Tensor], Tensor]:
    def change(y: Tensor) -> Tensor:
        y = y.clone()
        y.movedim(axis, 0)[-1:] = 0
        return y

    return change


OUTPUT_FLAWS: dict[str, Callable[[Tensor], Tensor]] = {
    "zeros": torch.zeros_like,
    "constant": _constant,
    "last_row": _without_last(0),
    "last_column": _without_last(-1),
    "scale_error": lambda y: converted(computable(y) * (1 + scale_error(y.dtype)), y.dtype),
}


def _coarser(x: Tensor) -> Tensor:
    """Rounds float64 to the precision of float32, float32 to TF32, and 16 bits by three bits."""
    if not x.is_floating_point() or is_float8(x.dtype):
        return x
    own_bits = 1 - round(math.log2(torch.finfo(x.dtype).eps))
    bits = {8: 24, 4: 11}.get(x.element_size(), own_bits - 3)
    coarse = x.clone(memory_format=torch.contiguous_format)
    for chunk in coarse.view(-1).split(_CHUNK):
        fraction, exponent = chunk.double().frexp()
        chunk.copy_(torch.ldexp((fraction * 2**bits).round(), exponent.double() - bits))
    return coarse


def _too_large(part: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def change(y: Tensor) -> Tensor:
        wrong = computable(y).clone(memory_format=torch.contiguous_format)
        part(wrong).mul_(1 + EDGE_ERROR)
        return converted(wrong, y.dtype)

    return change


# Flaws of one floating-point output or gradient, with which a written tolerance is tested.
SMALL_FLAWS: dict[str, Callable[[Tensor], Tensor]] = {
    "rounded_result": _coarser,
    "wrong_border": _too_large(lambda y: torch.atleast_1d(y)[..., :1]),
    "wrong_tail": _too_large(lambda y: y.view(-1)[-TAIL:]),
}
_CHANGES = {**OUTPUT_FLAWS, **SMALL_FLAWS, "gradient_error": OUTPUT_FLAWS["scale_error"]}


def _set_state(model: nn.Module, state: dict[str, Tensor]) -> None:
    for name, values in state.items():
        assign(state_of(model)[name], values)


def mutate(
    mutation: Mutation, changed: Callable[[Sequence[Any]], list[Tensor]] = lambda given: []
) -> Callable[[nn.Module, Forward], Forward]:
    """Returns a function that takes a model and its forward pass, and returns a flawed one.

    An unknown flaw, such as `none`, changes nothing. `changed` picks the arguments that a call
    changes in place.
    """
    flaw, target, in_gradient = mutation.flaw, mutation.target, mutation.in_gradient
    first_seen: list[float] = []

    def ignored(x: Tensor) -> Tensor:
        first_seen.append(first_seen[0] if first_seen else _typical(x))
        return torch.full_like(x, first_seen[0])

    def flawed(right: Callable[..., Any], arguments: list[Any]) -> list[Tensor]:
        if flaw == "ignored_input" and isinstance(target, int):
            arguments[target] = map_tensors(ignored, arguments[target])
        if in_gradient and isinstance(target, int) and arguments[target].requires_grad:
            arguments[target] = arguments[target].clone()
            arguments[target].register_hook(_CHANGES[flaw])
        if flaw == "lower_precision":
            arguments = map_tensors(_coarser, arguments)
        outputs = flatten(right(*arguments), changed(arguments))
        if flaw == "lower_precision":
            return [_coarser(y) for y in outputs]
        if flaw in _CHANGES and isinstance(target, int) and not in_gradient:
            outputs[target] = _CHANGES[flaw](outputs[target])
        return outputs

    def change(model: nn.Module, right: Forward) -> Forward:
        as_built = _state(model, target if flaw == "ignored_parameter" else None)
        if in_gradient and isinstance(target, str):
            state_of(model)[target].requires_grad_().register_hook(_CHANGES[flaw])

        def forward(*inputs: Any) -> list[Tensor]:
            # The state is restored afterwards, or the mutant would fail for changing it.
            given = _state(model, target) if as_built else {}
            _set_state(model, as_built)
            outputs = [y.clone() if given else y for y in flawed(right, list(inputs))]
            _set_state(model, given)
            for tensor in reversed(changed(inputs)):
                assign(tensor, outputs.pop())
            return outputs

        return forward

    return change


def _state(model: nn.Module, name: object) -> dict[str, Tensor]:
    return {n: tensor.detach().clone() for n, tensor in state_of(model).items() if n == name}
