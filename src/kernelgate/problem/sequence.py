"""Runs a call on padded inputs, or chunk by chunk, and puts its outputs in their usual shape."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor

from kernelgate.problem.batch import row_digests, slices_of

Side = Literal["left", "right"]
# Takes the inputs and the sizes that differ from the trial's, and returns the outputs.
Call = Callable[[dict[str, Any], dict[str, int]], Sequence[Tensor]]


class ShapeError(Exception):
    """An output's shape does not follow the sequence's length."""


@dataclass(frozen=True)
class SequenceAxes:
    """Where the sizes that measure a sequence are in the inputs."""

    sizes: tuple[str, ...]
    axes: Mapping[str, Mapping[int, str]]  # by input: the size of each such axis
    transposed: frozenset[str]  # as in `Batch`
    step: int  # the sizes must stay multiples of this

    def select(
        self, inputs: Mapping[str, Any], positions: Mapping[str, Sequence[int]]
    ) -> dict[str, Any]:
        """Returns the inputs with copies of these positions of each size."""
        chosen = dict(inputs)
        for name, axes in self.axes.items():
            for axis, size in axes.items():
                swapped = name in self.transposed
                chosen[name] = slices_of(chosen[name], axis, positions[size], swapped)
        return chosen


@dataclass(frozen=True)
class Padding:
    """A spec's `padding_invariant`."""

    sequence: SequenceAxes
    fill: Mapping[str, float]
    sides: tuple[Side, ...]


@dataclass(frozen=True)
class Chunking:
    """A spec's `chunk_invariant`. The first size is cut, and a second one is the history."""

    sequence: SequenceAxes
    carry: Mapping[str, str]  # the output that each input takes


@dataclass(frozen=True)
class Whole:
    """The trial's own call, which a rearranged one is compared with."""

    sizes: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]  # of the outputs, in order
    in_place: tuple[str, ...]


@dataclass(frozen=True)
class Joined:
    """An output in the shape that it has in the whole call."""

    values: Tensor
    axis: int | None  # the first that follows the sequence


@dataclass(frozen=True)
class Padded:
    """One call, with `left` and `right` more positions."""

    padding: Padding
    left: int
    right: int

    def __str__(self) -> str:
        sides = [f"{n} on the {s}" for n, s in ((self.left, "left"), (self.right, "right")) if n]
        return f"with {' and '.join(self.padding.sequence.sizes)} padded by {' and '.join(sides)}"

    def run(self, call: Call, inputs: Mapping[str, Any], whole: Whole) -> dict[str, Joined]:
        sequence, more = self.padding.sequence, self.left + self.right
        positions = {size: self._positions(whole.sizes[size]) for size in sequence.sizes}
        padded = sequence.select(inputs, positions)
        for name in self.padding.fill.keys() & sequence.axes.keys():
            for axis in sequence.axes[name]:
                padded[name] = self._filled(padded[name], axis, self.padding.fill[name])
        outputs, joined = call(padded, {size: len(own) for size, own in positions.items()}), {}
        for (name, shape), output in zip(whole.shapes.items(), outputs, strict=True):
            axes = _changed_axes(name, output, shape, more)
            for axis in axes:
                output = output.narrow(axis, self.left, shape[axis])
            joined[name] = Joined(output, min(axes, default=None))
        return joined

    def _positions(self, length: int) -> list[int]:
        """The padding repeats real positions, so that a kernel which reads it gets other bits."""
        others = random.Random(length).choices(range(length), k=self.left + self.right)
        return [*others[: self.left], *range(length), *others[self.left :]]

    def _filled(self, tensor: Tensor, axis: int, value: float) -> Tensor:
        if not tensor.stride(axis):  # its positions share their memory
            tensor = tensor.contiguous()
        tensor.narrow(axis, 0, self.left).fill_(value)
        tensor.narrow(axis, tensor.size(axis) - self.right, self.right).fill_(value)
        return tensor


@dataclass(frozen=True)
class Chunked:
    """A call for each chunk, in order. The sequence is cut before each position in `cuts`."""

    chunking: Chunking
    cuts: tuple[int, ...]

    def __str__(self) -> str:
        shown = [*self.cuts[:3], "...", self.cuts[-1]] if self.cuts[5:] else self.cuts
        return f"with {self.chunking.sequence.sizes[0]} cut at {', '.join(map(str, shown))}"

    def run(self, call: Call, inputs: Mapping[str, Any], whole: Whole) -> dict[str, Joined]:
        """Leaves out an output that does not follow the sequence, unless it is a state."""
        sequence, carry = self.chunking.sequence, self.chunking.carry
        size, *history = sequence.sizes
        length, states = whole.sizes[size], {*carry.values(), *whole.in_place}
        pieces, axis_of = defaultdict[str, list[Tensor]](list), dict[str, int | None]()
        carried: dict[str, Tensor] = {}
        for start, end in pairwise((0, *self.cuts, length)):
            positions = {one: range(whole.sizes[one] - length + end) for one in history}
            positions[size] = range(start, end)
            sizes = {one: len(own) for one, own in positions.items()}
            outputs = call(sequence.select(inputs, positions) | carried, sizes)
            named = dict(zip(whole.shapes, outputs, strict=True))
            for name, output in named.items():
                axes = _changed_axes(name, output, whole.shapes[name], end - start - length)
                axis = min(axes, default=None)
                if axes[1:] or axis_of.setdefault(name, axis) != axis:
                    raise _shape_error(name, output, whole.shapes[name])
                pieces[name].append(output.clone())  # the next call may reuse its memory
            carried = {name: named[output].clone() for name, output in carry.items()}
        return {
            name: Joined(pieces[name][-1] if axis is None else torch.cat(pieces[name], axis), axis)
            for name, axis in axis_of.items()
            if axis is not None or name in states
        }


Rearrangement = Padded | Chunked


def cuts_near_ends(length: int, chunk: int, count: int) -> tuple[int, ...]:
    """Returns the first and the last `count` cuts between chunks, which leave one long chunk."""
    every = range(chunk, length, chunk)
    return tuple(sorted({*every[:count], *every[-count:]}))


def position_digests(output: Tensor, axis: int | None, device: str) -> list[int]:
    """Returns a checksum of each position along `axis`, or else one of the whole output."""
    return row_digests(output[None] if axis is None else output, axis or 0, device)


def _changed_axes(name: str, output: Tensor, shape: tuple[int, ...], change: int) -> list[int]:
    changes = [now - before for now, before in zip(output.shape, shape, strict=False)]
    if output.dim() != len(shape) or not {*changes} <= {0, change}:
        raise _shape_error(name, output, shape)
    return [axis for axis, own in enumerate(changes) if own]


def _shape_error(name: str, output: Tensor, shape: tuple[int, ...]) -> ShapeError:
    return ShapeError(f"{name} has shape {list(output.shape)}, and {list(shape)} in the whole call")
