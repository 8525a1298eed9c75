"""States each argument of a call as a spec does: a shape with a generator, or a value."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
import torch

from kernelgate.problem.domain import View
from kernelgate.problem.fields import dtype_name
from kernelgate.problem.tensors import tensors_in
from kernelgate.starter.from_call.document import PLACEHOLDER, Entry
from kernelgate.starter.from_call.fitting import are_offsets, fit, fit_offsets
from kernelgate.starter.from_call.naming import Arguments
from kernelgate.starter.from_call.recording import SeenTensor
from kernelgate.starter.from_call.sizes import Sizes
from kernelgate.starter.spec_text import is_plain


class _UnstatableError(Exception):
    """Raised for an argument that a spec cannot express."""


@dataclass
class Inputs:
    inputs: dict[str, Entry] = field(default_factory=dict)
    init: dict[str, Entry] = field(default_factory=dict)
    views: dict[str, Entry] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)  # the source of the Python generators

    @property
    def is_complete(self) -> bool:
        return not any(one.is_placeholder for one in (*self.inputs.values(), *self.init.values()))


def state_inputs(arguments: Arguments, sizes: Sizes, generator_file: str) -> Inputs:
    return _Writer(arguments, sizes, generator_file).write()


class _Writer:
    def __init__(self, arguments: Arguments, sizes: Sizes, generator_file: str) -> None:
        self._arguments, self._sizes, self._file = arguments, sizes, generator_file
        self._tensors, self._stated = arguments.tensors, Inputs()
        self._offsets = {
            name: seen.values
            for name, seen in self._tensors.items()
            if are_offsets(name, seen.values, self._extents_beside(name))
        }
        # All sizes are named first, since a bound or a number may equal that of a later tensor.
        order = sorted(self._tensors, key=lambda name: name in self._offsets)
        self._shapes = {name: self._shape(name) for name in order}

    def write(self) -> Inputs:
        for name, value in self._arguments.init.items():
            self._stated.init[name] = self._value_or_placeholder(name, value)
        for name, value in self._arguments.inputs.items():
            if name in self._shapes:
                self._stated.inputs[name] = self._tensor(name, value)
            else:
                entry = self._value_or_placeholder(name, value)
                self._stated.inputs[name] = replace(entry, value={"value": entry.value})
        return self._stated

    def _value_or_placeholder(self, name: str, value: Any) -> Entry:
        try:
            return self._value(name, value)
        except _UnstatableError as error:
            return Entry(PLACEHOLDER, str(error), is_placeholder=True)

    def _extents_beside(self, name: str) -> set[int]:
        return {
            n for other, one in self._tensors.items() if other != name for n in one.values.shape
        }

    def _shape(self, name: str) -> list[int | str]:
        shape = self._tensors[name].values.shape
        if name in self._offsets:
            return [f"{self._sizes.name(shape[0] - 1, 'seqs')} + 1"]
        # An extent of 1 may be broadcast, so it stays a number.
        return [n if n < 2 else self._sizes.name(n, f"{name}_{at}") for at, n in enumerate(shape)]

    def _tensor(self, name: str, seen: SeenTensor) -> Entry:
        dtype = dtype_name(seen.values.dtype)
        keys: dict[str, Any] = {"shape": self._shapes[name], "dtype": dtype}
        if name in self._offsets:
            fitted = fit_offsets(seen.values, self._sizes)
        else:
            scatters = any(one.partly_changed for one in self._tensors.values())
            fitted = fit(name, seen, self._sizes, scatters)
        if not (fitted.keys or fitted.code):
            return Entry(keys | {"python": PLACEHOLDER}, fitted.guess, is_placeholder=True)
        keys |= fitted.keys or {"python": self._function(name, fitted.code)}
        guesses = [fitted.guess]
        if _is_transposed(seen):
            keys["transposed"] = True
        elif not _is_dense(seen.values.shape, seen.strides):
            guesses.append(f"it had the strides {list(seen.strides)}, and is drawn dense")
            if view := _view(seen):
                self._stated.views[name] = Entry(
                    view, "for a probe, the layout that is closest to the call's"
                )
        first = next(n for n, one in self._tensors.items() if one.address == seen.address)
        if first != name and seen.values.numel():
            guesses.append(f"it shared memory with {first}, and is drawn on its own")
        if not seen.values.is_cuda and any(one.values.is_cuda for one in self._tensors.values()):
            guesses.append("it was on the CPU, but a spec puts all tensors on the GPU")
        return Entry(keys, "; ".join(guesses))

    def _function(self, name: str, code: str) -> str:
        function = f"draw_{name if name.isidentifier() else len(self._stated.functions)}"
        used = [size for size in self._sizes.values if re.search(rf"(?<![.\w]){size}\b", code)]
        parameters = ", ".join(["shape", "device", *used])
        *steps, result = code.splitlines()
        body = "".join(f"    {line}\n" for line in (*steps, f"return {result}"))
        self._stated.functions.append(f"def {function}({parameters}):\n{body}")
        return f"{self._file}:{function}"

    def _value(self, name: str, value: Any) -> Entry:
        for offsets, tensor in self._offsets.items():
            if type(value) is int and "max" in name.lower() and value >= int(tensor.diff().max()):
                guess = f"it was {value}; no sequence of {offsets} can be longer than their total"
                return Entry(self._sizes.known(int(tensor[-1])), guess)
        if isinstance(value, float) and "scale" in name.lower():
            for size, extent in self._sizes.values.items():
                if math.isclose(value, extent**-0.5):
                    return Entry(f"{size} ** -0.5", f"it was {value:.6g}, which equals this")
        if isinstance(value, torch.device):
            return Entry({"literal": value.type}, "it was a torch.device")
        written, guess = self._written(name, value), ""
        parts = written if isinstance(written, list) else [written]
        if any(isinstance(part, str) for part in parts):
            guess = f"it was {list(value) if isinstance(written, list) else value}, like the size"
        if name in self._arguments.defaults:
            guess = "the default: the call left it out, but a later input goes by position"
        return Entry(written, guess)

    def _written(self, name: str, value: Any) -> Any:
        if isinstance(value, numpy.number | numpy.bool_):
            value = value.item()
        if type(value) is int and not self._sizes.is_axis(name, value):
            return self._sizes.known(value)
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, torch.dtype):
            try:
                return {"dtype": dtype_name(value)}
            except ValueError:
                raise _UnstatableError(f"it was {value}, which specs lack") from None
        if isinstance(value, torch.Tensor):
            kind = f"{type(value).__name__} of {value.dtype} and {value.layout}"
            raise _UnstatableError(f"it was a {kind}, which a spec cannot draw")
        if tensors_in(value):
            raise _UnstatableError("it held tensors. Name a function that takes each on its own")
        if type(value) in (list, tuple, torch.Size):
            parts = [self._written(name, part) for part in value]
            # A list of the spec arrives as a tuple, so a Python list is one only if it has a size.
            if not (type(value) is list and is_plain(value) and str not in map(type, parts)):
                return parts
        if is_plain(value):
            return {"literal": value}
        raise _UnstatableError(
            f"its type was {type(value).__name__}. Name a function that takes plain values, or "
            "make the object in a `setup`"
        )


def _is_dense(shape: torch.Size, strides: tuple[int, ...]) -> bool:
    return torch.empty_strided(shape, strides, device="meta").is_contiguous()


def _is_transposed(seen: SeenTensor) -> bool:
    shape, strides = seen.values.shape, seen.strides
    return len(shape) > 1 and strides[-2] == 1 and strides[-1] > 1 and min(shape[-2:]) > 1


def _view(seen: SeenTensor) -> View | None:
    """Returns the probe that is closest to the layout of a tensor that is not dense."""
    shape, strides = seen.values.shape, seen.strides
    if 0 in strides:
        return None
    if strides[-1] != 1:
        return "strided" if list(strides) == sorted(strides, reverse=True) else None
    return "padded_outer" if len(shape) > 2 and _is_dense(shape[1:], strides[1:]) else "padded_rows"
