"""The `inputs` of `assert_correct`: fixed arguments, or a function that makes them from sizes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from kernelgate.environment import Device
from kernelgate.errors import InputError, unknown
from kernelgate.problem.arguments import parameters_of
from kernelgate.problem.definition import seed_everything
from kernelgate.problem.pyfile import as_input_error
from kernelgate.spec.given_inputs import extents_of
from kernelgate.spec.matrix import TWO_DTYPES


class CallableInputs:
    """Gives the arguments by name. The caller must copy them before it changes them.

    `chosen` has the `device` and `dtype` that the user asked for, if any, and the first values of a
    matrix that are no sizes. The function's new tensors go to `default_device`. `other_sizes` are
    the sizes that a constructor takes.
    """

    def __init__(
        self,
        given: object,
        sizes: Mapping[str, int],
        reference: Callable[..., Any],
        chosen: Mapping[str, Any],
        default_device: Device,
        other_sizes: Collection[str],
    ) -> None:
        self._given, self._device, self._names = given, default_device, _parameter_names(reference)
        self.sizes = dict(sizes)
        self._latest: tuple[object, dict[str, Any]] = None, {}
        if self.sizes and not callable(given):
            raise InputError("sizes: it needs `inputs` to be a function that takes these sizes")
        asked = inspect.signature(given).parameters if callable(given) else {}
        takes_any = any(one.kind is one.VAR_KEYWORD for one in asked.values())
        self._asked = set(self.sizes) if takes_any else self.sizes.keys() & asked
        for name in self.sizes.keys() - self._asked - set(other_sizes):
            cause = unknown("argument", name, asked)
            raise InputError(f"sizes: the `inputs` function has an {cause}")
        # A parameter's own default holds unless the user has chosen another value.
        self._keywords = {
            name: chosen.get(name, usual)
            for name, usual in (("device", default_device), ("dtype", torch.float32))
            if name in asked and (name in chosen or asked[name].default is inspect.Parameter.empty)
        }
        takes = {name for name in chosen if name in asked or takes_any} - {"device"}
        self._keywords |= {name: chosen[name] for name in takes - {"dtype"}}
        self.takes_dtype, self.by_name = "dtype" in asked, False
        self.first = self.make(self.sizes, seed=0)

    def make(
        self, sizes: Mapping[str, int], seed: int, values: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        """Calls the function once for a trial, so it may leave memory as `torch.empty` gives it.

        `values` are from a matrix. Those that the function does not take replace inputs.
        """
        keywords = self._keywords | {n: values[n] for n in values if n in self._keywords}
        # The seed depends on the case, so it also tells the values apart.
        key = (dict(sizes), seed) if callable(self._given) else ()
        if self._latest[0] != key:
            self._latest = key, self._named(self._call(keywords, sizes, seed))
        if "dtype" in values and "dtype" in self._latest[1] and not self.takes_dtype:
            raise InputError(f"matrix: {TWO_DTYPES}, or let an `inputs` function take `dtype`")
        replaced = {n: values[n] for n in values if n not in keywords and n != "dtype"}
        for name in replaced.keys() - self._latest[1].keys():
            cause = unknown("input, size or argument of `inputs`", name, self._latest[1])
            raise InputError(f"matrix: {cause}")
        return self._latest[1] | replaced

    def size_axes(self) -> dict[str, dict[str, list[int]]]:
        """For each size, its axes in each input that has it. The first input's sizes come first.

        Fixed tensors have one such size: the first axis of the first tensor.
        """
        before = extents_of(self.first)
        if not self.sizes:
            return {size: {size.rpartition(".")[0]: [0]} for size in list(before)[:1]}
        found: dict[str, dict[str, list[int]]] = {size: {} for size in self.sizes}
        for size, extent in self.sizes.items():
            after = extents_of(self.make({**self.sizes, size: extent + 1}, seed=0))
            grown = [key for key in before if (before[key], after.get(key)) == (extent, extent + 1)]
            for name, _, axis in (key.rpartition(".") for key in grown):
                found[size].setdefault(name, []).append(int(axis))
        first = next(iter(before), "").rpartition(".")[0]
        return dict(sorted(found.items(), key=lambda item: item[1].get(first, [len(before)])))

    def _call(self, keywords: Mapping[str, Any], sizes: Mapping[str, int], seed: int) -> object:
        if not callable(self._given):
            return self._given
        seed_everything(seed)
        on_gpu = torch.device("cuda") if self._device == "cuda" else nullcontext()
        with as_input_error("the `inputs` function failed:", None), on_gpu:
            return self._given(**keywords, **{name: sizes[name] for name in self._asked})

    def _named(self, given: object) -> dict[str, Any]:
        self.by_name = isinstance(given, Mapping)
        if isinstance(given, Mapping):
            return dict(given)
        if not isinstance(given, Tensor | tuple | list):
            wanted = "a tuple or a dict of arguments, or a function that returns one"
            raise InputError(f"inputs: must be {wanted}, not {given!r:.60}")
        values = [given] if isinstance(given, Tensor) else given
        names = [*self._names, *(f"input{n}" for n in range(len(self._names), len(values)))]
        return dict(zip(names, values, strict=False))


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    """The names of its positional parameters. A built-in function may not have any."""
    parameters = parameters_of(getattr(function, "forward", function)).values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "self"]
