"""Names a call's arguments, so that a spec passes them to the function and the reference alike."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

from kernelgate._torch_compat import operator_signatures
from kernelgate.errors import InputError
from kernelgate.starter.from_call.recording import Call, SeenTensor
from kernelgate.starter.spec_text import is_plain

Parameters = Mapping[str, Parameter]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    inputs: dict[str, Any]
    init: dict[str, Any] = field(default_factory=dict)
    defaults: tuple[str, ...] = ()  # inputs that the call left out, but a later position needs
    dropped: tuple[str, ...] = ()  # defaults that the call passed, but the reference does not take

    @property
    def tensors(self) -> dict[str, SeenTensor]:
        return {name: one for name, one in self.inputs.items() if isinstance(one, SeenTensor)}


def name_arguments(call: Call, own: Parameters, reference: Parameters) -> Arguments:
    known = own if _named(own) else _borrowed(call, reference)
    positions = [name for name, one in known.items() if one.kind in _POSITIONAL]
    extra = [f"input{index}" for index in range(len(positions), len(call.args))]
    positions += extra
    passed = dict(zip(positions, call.args, strict=False)) | call.kwargs
    dropped = _needless(passed, known, positions, reference)
    passed = {name: value for name, value in passed.items() if name not in dropped}
    if all(name in _named(own) and name in _named(reference) for name in passed):
        return Arguments({name: passed[name] for name in own if name in passed}, dropped=dropped)

    # One of the two takes the inputs by position. Keywords that both accept go under `init`.
    def is_keyword(name: str) -> bool:
        kinds = [one.kind for one in reference.values()]
        accepted = name in reference or Parameter.VAR_KEYWORD in kinds
        return name in call.kwargs and accepted and not isinstance(passed[name], SeenTensor)

    needed = [at for at, name in enumerate(positions) if name in passed and not is_keyword(name)]
    leading = positions[: max(needed, default=-1) + 1]
    inputs = {name: passed[name] if name in passed else known[name].default for name in leading}
    init = {name: passed[name] for name in passed if name not in inputs and is_keyword(name)}
    inputs |= {name: passed[name] for name in passed if name not in inputs and name not in init}
    if not _named(own) and (keywords := list(inputs)[len(leading) :]):
        raise InputError(
            f"the call passes `{keywords[0]}` by keyword to a function without a signature, and a "
            "spec can do that only for a value that the reference takes under the same name. Name "
            "a Python function that wraps it"
        )
    defaults = tuple(name for name in leading if name not in passed)
    return Arguments(inputs, init, defaults, dropped)


def _needless(
    passed: Mapping[str, Any], own: Parameters, positions: list[str], reference: Parameters
) -> tuple[str, ...]:
    """Returns the arguments that only repeat a default, and that the reference has no place for.

    A layer such as `nn.Embedding` passes every argument of the function that it calls.
    """
    if len(_named(reference)) < len(reference):
        return ()

    def is_default(name: str) -> bool:
        value, default = passed[name], own[name].default if name in own else Parameter.empty
        return type(value) is type(default) and is_plain(value) and value == default

    spare = [name for name in passed if name not in reference and is_default(name)]
    if all(name in reference for name in passed if name not in spare):
        return tuple(spare)
    return tuple(name for name in spare if name not in positions[: len(reference)])


def _named(parameters: Parameters) -> list[str]:
    return [name for name, one in parameters.items() if one.kind not in _VARIADIC]


def _borrowed(call: Call, reference: Parameters) -> Parameters:
    """For a function without a signature, returns its operator's parameters or the reference's."""
    for signature in (
        *operator_signatures(call.function),
        inspect.Signature([*reference.values()]),
    ):
        try:
            signature.bind(*call.args, **call.kwargs)
        except TypeError:
            continue
        return signature.parameters
    return {}
