"""Passes a trial's inputs to a function, by name or by position."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any, Literal

from torch import nn

from kernelgate.errors import InputError, unknown

# `position` is for inputs that the user did not name. `either` goes by name if the function has
# all the names. `name` does the same, and also prefers names where the signature cannot tell.
Passing = Literal["position", "either", "name"]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (*_POSITIONAL, Parameter.KEYWORD_ONLY)


class ArgumentError(InputError):
    """The spec's names do not fit a function's parameters. That is no fault of the kernel."""


def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """Returns the parameters, or only `*args` and `**kwargs` for a function with no signature."""
    try:
        own = function.forward if isinstance(function, nn.Module) else function
        return inspect.signature(own).parameters
    except (ValueError, TypeError):
        return inspect.signature(lambda *args, **kwargs: None).parameters


def taking_inputs(
    function: Callable[..., Any],
    parameters: Mapping[str, Parameter],
    names: Sequence[str],
    passing: Passing,
) -> Callable[..., Any]:
    """Returns `function` in a form that takes the inputs `names` in that order."""
    if passing == "position" or not _goes_by_name(parameters, names, passing):
        return function
    leading = []  # these go by position, which a decorator that takes only `*args` needs
    for name, parameter in parameters.items():
        if name not in names or parameter.kind not in _POSITIONAL:
            break
        leading.append(name)
    if leading == list(names):
        return function
    order = [names.index(name) for name in leading]
    others = [(name, index) for index, name in enumerate(names) if name not in leading]

    def by_name(*inputs: Any) -> Any:
        return function(*[inputs[i] for i in order], **{name: inputs[i] for name, i in others})

    return by_name


def taking_some_inputs(
    function: Callable[..., Any], names: Sequence[str], keywords: Mapping[str, Any]
) -> Callable[..., Any]:
    """Like `taking_inputs`, for what `setup` returns. That gets only what it has parameters for."""
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = {n: p for n, p in parameters_of(function).items() if n not in bound}
    given = {name: value for name, value in keywords.items() if name in parameters}
    function = partial(function, **given) if given else function
    wanted = [name for name in names if name in parameters and parameters[name].kind in _NAMED]
    takes_any = any(one.kind not in _NAMED for one in parameters.values())
    if _required(parameters) - {*names, *given} or (takes_any and not wanted):
        wanted = [name for name in names if name not in bound]
    indices = [names.index(name) for name in wanted]
    call = taking_inputs(function, parameters, wanted, "either")
    return lambda *inputs: call(*[inputs[index] for index in indices])


def asked_for(function: Callable[..., Any], offered: Collection[str]) -> list[str]:
    """Returns those of the `offered` names that a spec's own function, such as a judge, takes."""
    parameters = parameters_of(function)
    for name in (name for name in _required(parameters) if name not in offered):
        raise ArgumentError(unknown("argument", name, offered))
    return [name for name, one in parameters.items() if name in offered and one.kind in _NAMED]


def _required(parameters: Mapping[str, Parameter]) -> set[str]:
    return {n for n, one in parameters.items() if one.kind in _NAMED and one.default is one.empty}


def _goes_by_name(
    parameters: Mapping[str, Parameter], names: Sequence[str], passing: Passing
) -> bool:
    """Raises `ArgumentError` if the inputs go by position, and that contradicts a name."""
    named = [name for name, one in parameters.items() if one.kind in _NAMED]
    if not (lacking := [name for name in names if name not in named]):
        return True
    kinds = [one.kind for one in parameters.values()]
    positions = [name for name in named if parameters[name].kind in _POSITIONAL]
    moved = [n for i, n in enumerate(names) if n in named and positions[i : i + 1] != [n]]
    too_many = len(names) > len(positions) and Parameter.VAR_POSITIONAL not in kinds
    unfilled = _required(parameters).intersection(positions[: len(names)]) - set(names)
    if Parameter.VAR_KEYWORD in kinds and (too_many or passing == "name") and not unfilled:
        return True
    if moved:
        own = moved[0]
        where = f"parameter {positions.index(own) + 1}" if own in positions else "keyword-only"
        raise ArgumentError(
            f"has no parameter `{lacking[0]}`, so the inputs go by position. But `{own}` is input "
            f"{names.index(own) + 1}, and there it is {where}. Name the inputs as its parameters "
            f"are named: {', '.join(named[:20])}"
        )
    return False
