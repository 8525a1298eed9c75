"""Splits a call's result into tensors and a structure, and compares two such structures."""

import dataclasses
import inspect
from collections import UserDict
from collections.abc import Iterator, Sequence
from enum import Enum
from numbers import Integral
from types import MemberDescriptorType
from typing import Any, Literal

import torch
from torch import Tensor

from kernelgate.problem.strides import has_strides
from kernelgate.record import Status, VerdictError

# An "input" is one that the call changes in place. A "torch tuple" is what `torch.topk` returns.
Kind = Literal[
    "tensor", "number", "constant", "input", "tuple", "torch tuple", "named tuple", "dataclass",
    "dict",
]  # fmt: skip

_CONSTANTS = (str, bytes, Enum, torch.dtype, torch.device, type(None))
SEQUENCES = ("tuple", "torch tuple", "named tuple")
# For each container that the reference may return, those that a candidate may return instead.
_SUBSTITUTES: dict[Kind, tuple[str, ...]] = {
    "tuple": SEQUENCES,
    "torch tuple": SEQUENCES,
    "named tuple": ("named tuple", "torch tuple"),
    "dataclass": ("dataclass", "named tuple", "torch tuple"),
    "dict": ("dict",),
}


class NotATensorError(TypeError):
    pass


class LazyTensorError(TypeError):
    pass


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure of a result, without its tensors.

    A container's `items` are keyed by position, by field name, or by the repr of a dict's key.
    """

    kind: Kind
    items: dict[str, "Layout"] = dataclasses.field(default_factory=dict)
    index: int = -1  # of a tensor or a number among the outputs, or of an input among the changed
    text: str = ""  # a constant's repr, or how a returned input differs from the input itself

    def leaves(self, *kinds: Kind) -> Iterator[tuple[tuple[tuple[Kind, str], ...], "Layout"]]:
        """Yields the parts of these kinds in their original order, each with its path."""
        if self.kind in kinds:
            yield (), self
        for key, item in self.items.items():
            yield from ((((self.kind, key), *path), leaf) for path, leaf in item.leaves(*kinds))

    def count(self, *kinds: Kind) -> int:
        return sum(1 for _ in self.leaves(*kinds))

    def __str__(self) -> str:
        if self.kind in ("tuple", "torch tuple"):
            return f"a tuple of {len(self.items)}"
        if self.kind in _SUBSTITUTES:
            return f"a {self.kind} of {', '.join(self.items)[:200] or 'nothing'}"
        if self.kind == "input":
            return f"{self.text}the input number {self.index + 1} of `in_place`"
        return self.text[:200] or f"a {self.kind}"


_NONE = Layout("constant", text="None")


def take_apart(result: Any, changed: Sequence[Tensor] = ()) -> tuple[list[Tensor], Layout]:
    """Returns the tensors of a result followed by the `changed` inputs, and the result's layout.

    A changed input appears once, even if it is also returned. Numbers become tensors. The tensors
    of a dict are ordered by key.
    """
    tensors: list[Tensor] = []
    layout = _collect(result, changed, tensors, nested=False)
    return [*tensors, *map(_require_plain, changed)], layout


def _collect(value: Any, changed: Sequence[Tensor], tensors: list[Tensor], nested: bool) -> Layout:
    """Appends the tensors in `value` to `tensors`, and returns its layout.

    This is not a closure, because a recursive closure would keep the tensors alive until the next
    garbage collection.
    """
    if isinstance(value, Tensor):
        _require_plain(value)
        for index in (i for i, one in enumerate(changed) if _is_same(value, one)):
            whole = _form(value) == _form(changed[index])
            return Layout("input", index=index, text="" if whole else "another view of ")
    if isinstance(value, Tensor | int | float):
        tensors.append(torch.as_tensor(value))
        kind: Kind = "tensor" if isinstance(value, Tensor) else "number"
        return Layout(kind, index=len(tensors) - 1)
    if isinstance(value, _CONSTANTS) and (changed or nested):
        return Layout("constant", text=repr(value))
    kind, items = _contents(value)
    keys = sorted(items, key=_rank) if kind == "dict" else items
    found = {key: _collect(items[key], changed, tensors, nested=True) for key in keys}
    return Layout(kind, {repr(k) if kind == "dict" else str(k): found[k] for k in items})


def match(own: Layout, wanted: Layout) -> list[int]:
    """Returns the candidate's index for each of the reference's outputs.

    Raises `VerdictError` if the candidate's layout, `own`, cannot be used in place of `wanted`.
    """
    copies = own.count("tensor", "number") - wanted.count("tensor", "number")
    if 0 < copies == wanted.count("input") - own.count("input"):
        message = "it returns a new tensor where the reference returns an input under `in_place`"
        raise VerdictError.of(Status.INCORRECT, "output_not_written", message)
    if own.count("input") != wanted.count("input"):  # returning them is optional
        own, wanted = _without_inputs(own), _without_inputs(wanted)
    given, total = (layout.count("tensor", "number") for layout in (own, wanted))
    order = [0] * total

    def visit(ours: Layout, theirs: Layout, where: str) -> None:
        by_position = "tuple" in (ours.kind, theirs.kind) or (
            theirs.kind == "torch tuple" and ours.items.keys() != theirs.items.keys()
        )
        keys = list(ours.items if by_position else theirs.items)
        same_items = len(ours.items) == len(theirs.items) and ours.items.keys() == set(keys)
        if theirs.kind in SEQUENCES:  # a caller may unpack it, so its fields keep their order
            same_items = same_items and keys == list(ours.items)
        same_input = theirs.kind != "input" or ours.index == theirs.index
        usable = ours.kind in _SUBSTITUTES.get(theirs.kind, (theirs.kind,))
        if not (usable and same_items and same_input and ours.text == theirs.text):
            message = f"{where} is {ours}, and the reference's is {theirs}"
            if given == total:
                raise VerdictError.of(Status.INCORRECT, "wrong_structure", message)
            message = f"it returns {given} outputs, not {total}: {message}"
            raise VerdictError.of(Status.INCORRECT, "wrong_output_count", message)
        if theirs.kind in ("tensor", "number"):
            order[theirs.index] = ours.index
        for own_key, (key, item) in zip(keys, theirs.items.items(), strict=True):
            step = f"[{key}]" if theirs.kind in ("tuple", "dict") else f".{key}"
            visit(ours.items[own_key], item, where + step)

    visit(own, wanted, "result")
    return order


def in_order(tensors: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """Reorders the returned outputs. The changed inputs that follow them stay at the end."""
    return [*(tensors[index] for index in order), *tensors[len(order) :]]


def _contents(value: Any) -> tuple[Kind, dict[Any, Any]]:
    """Returns a container's kind and items.

    It calls no method of a subclass, which could do the work after the timer has stopped.
    """
    value = vars(value).get("data") if isinstance(value, UserDict) else value
    if isinstance(value, dict):
        return "dict", {_plain_key(key): item for key, item in dict.items(value)}
    if isinstance(value, list):
        return "tuple", dict(enumerate(list.__iter__(value)))
    if isinstance(value, tuple):
        items, own = list(tuple.__iter__(value)), type(value)
        kind: Kind = "named tuple" if hasattr(own, "_fields") else "torch tuple"
        names = getattr(own, "_fields", getattr(own, "__match_args__", None))
        if names and len(names) == len(items):
            return kind, dict(zip(names, items, strict=True))
        return "tuple", dict(enumerate(items))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        held = {f.name: inspect.getattr_static(value, f.name) for f in dataclasses.fields(value)}
        slots = {n: v.__get__(value) for n, v in held.items() if type(v) is MemberDescriptorType}
        return "dataclass", held | slots
    hint = ". List the inputs that a call changes under `in_place`" * (value is None)
    hint += ". Convert it with `torch.from_numpy`" * (type(value).__name__ == "ndarray")
    raise NotATensorError(f"forward() returned {type(value).__name__}, not a tensor{hint}")


def _plain_key(key: object) -> object:
    """Converts a key such as a `StrEnum` or a NumPy integer to the plain value that it equals."""
    if isinstance(key, str):
        return str.__str__(key)
    return int(key) if isinstance(key, Integral) else key


def _rank(key: object) -> tuple[str, Any]:
    return type(key).__name__, key if isinstance(key, str | int | float) else repr(key)


def _without_inputs(layout: Layout) -> Layout:
    """Removes the returned inputs: `y, cache` becomes `y`, and `cache` alone becomes None."""
    kept = {k: _without_inputs(item) for k, item in layout.items.items() if item.kind != "input"}
    lost = layout.kind == "input" or len(kept) < len(layout.items)
    if lost and not kept:
        return _NONE
    if lost and len(kept) == 1 and layout.kind in SEQUENCES:
        return next(iter(kept.values()))
    return dataclasses.replace(layout, items=kept)


def _is_same(one: Tensor, other: Tensor) -> bool:
    if one is other or one.layout != torch.strided or not one.numel():
        return one is other
    return (one.data_ptr(), one.nbytes) == (other.data_ptr(), other.nbytes)


def _form(tensor: Tensor) -> object:
    """Returns the dtype, shape and strides, except the meaningless strides of axes of size 1."""
    steps = zip(tensor.shape, tensor.stride() if has_strides(tensor) else (), strict=False)
    return tensor.dtype, tensor.shape, [step for size, step in steps if size > 1]


def _require_plain(tensor: Tensor) -> Tensor:
    ordinary = type(tensor) in (Tensor, torch.nn.Parameter)
    if not ordinary or any(hasattr(Tensor, name) for name in vars(tensor)):
        raise LazyTensorError(
            f"forward() returned a {type(tensor).__name__} with methods of its own, which could "
            "do the work after the timer has stopped. Return a plain tensor"
        )
    return tensor
