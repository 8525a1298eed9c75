"""Checks that a result keeps its bits when its sequence is padded, or cut into chunks."""

import random
from collections.abc import Iterator, Mapping
from typing import get_args

import torch
from torch import Tensor

from kernelgate.correctness.calls import TrialCalls
from kernelgate.errors import unknown
from kernelgate.problem.definition import Problem
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.sequence import (
    Chunked,
    Chunking,
    Padded,
    Padding,
    Rearrangement,
    ShapeError,
    Side,
    Whole,
    cuts_near_ends,
    position_digests,
)
from kernelgate.problem.tensors import count_bytes
from kernelgate.record import SequenceCheck, SequenceProperty, Status, VerdictError
from kernelgate.worker.protocol import Positions

# Amounts of padding. The long ones reach the lengths at which kernels split a sum among blocks,
# and are tried if the padded inputs and outputs stay within the budget.
_PADS, _LONG_PADS = (1, 2, 3, 8, 16, 37, 64, 129), (255, 1024, 2049)
_BUDGET_BYTES = {"cpu": 1 << 26, "cuda": 1 << 30}
_CHUNKS = (1, 2, 7, 16, 37, 64, 128, 512, 2048)
_CUTS_AT_EACH_END = 16
# A reference that moves by more than this share of its norm does not have the property at all.
_ROUNDING_SHARE = 0.05
_ADVICE = {
    "padding_invariant": "Give `fill` the value that marks padding, such as a mask's false",
    "chunk_invariant": "Name the size of the keys as `history`, or pass a state on with `carry`",
}


class SequenceChecker:
    """Checks a trial whose `outputs`, the candidate's, have passed beside the reference's."""

    def __init__(
        self,
        problem: Problem,
        calls: TrialCalls,
        reference: CallResult,
        outputs: Mapping[str, Tensor],
    ) -> None:
        self._problem, self._calls, self._draw = problem, calls, calls.draw
        self._layout, self._outputs = reference.layout, outputs
        # An output may be an input that later calls change in place.
        self._true = {n: one.clone() for n, one in zip(outputs, reference.outputs, strict=True)}
        shapes = {name: tuple(output.shape) for name, output in outputs.items()}
        self._whole = Whole(self._draw.sizes, shapes, self._draw.in_place)

    def check(self, declared: Padding | Chunking) -> SequenceCheck:
        key: SequenceProperty = (
            "padding_invariant" if isinstance(declared, Padding) else "chunk_invariant"
        )
        source = random.Random(self._draw.trial.seed_for(key))
        ways: list[Rearrangement] = list(
            self._paddings(declared, source)
            if isinstance(declared, Padding)
            else self._chunkings(declared, source)
        )
        # A wrong declaration shows best in the last way, which pads each side or has the most cuts.
        axes = self._axes_in_the_reference(key, ways[-1]) if ways else {}
        known = {
            name: position_digests(self._outputs[name], axis, self._draw.device)
            for name, axis in axes.items()
        }
        for way in ways:
            try:
                got = self._calls.candidate_rearranged(way, self._whole, self._layout)
                _compare(key, got, axes, known)
            except VerdictError as error:
                raise error.prefixed(str(way)) from None
        return SequenceCheck(property=key, sizes=declared.sequence.sizes, count=len(ways))

    def _paddings(self, padding: Padding, source: random.Random) -> Iterator[Padded]:
        length = min(self._draw.sizes[size] for size in padding.sequence.sizes)
        if not length:
            return
        inputs, step = self._draw.inputs, padding.sequence.step
        # The number of padded axes and the bytes of each tensor. An output may have two.
        tensors = [(len(own), count_bytes(inputs[n])) for n, own in padding.sequence.axes.items()]
        tensors += [(min(one.shape.count(length), 2), one.nbytes) for one in self._true.values()]

        def fits(pad: int) -> bool:
            total = sum((1 + pad / length) ** axes * nbytes for axes, nbytes in tensors)
            return total <= _BUDGET_BYTES[self._draw.device]

        def padded(amounts: Mapping[Side, int]) -> Padded:
            rounded = (-(-amounts.get(side, 0) // step) * step for side in get_args(Side))
            return Padded(padding, *rounded)

        for amount in (*_PADS, *filter(fits, _LONG_PADS)):
            yield from (padded({side: amount}) for side in padding.sides)
        yield padded({side: source.randint(33, 256) for side in padding.sides})

    def _chunkings(self, chunking: Chunking, source: random.Random) -> Iterator[Chunked]:
        place = ("properties", "chunk_invariant")
        length, *history = (self._draw.sizes[size] for size in chunking.sequence.sizes)
        if min(history, default=length) < length:
            cause = f"the history has {history[0]} positions, fewer than the sequence's {length}"
            raise self._problem.error(place, f"{cause}. Compute its size from the sequence's")
        for name in (name for name in chunking.carry.values() if name not in self._outputs):
            raise self._problem.error((*place, "carry"), unknown("output", name, self._outputs))
        step = chunking.sequence.step
        if length <= step:
            return
        yield Chunked(chunking, (length - step,))
        chunks = {max(n - n % step, step) for n in (*_CHUNKS, source.randint(1, length - 1))}
        for chunk in sorted(chunks, reverse=True):
            if cuts := cuts_near_ends(length, chunk, _CUTS_AT_EACH_END):
                yield Chunked(chunking, cuts)

    def _axes_in_the_reference(
        self, key: SequenceProperty, way: Rearrangement
    ) -> dict[str, int | None]:
        """Returns the outputs to compare. Raises `InputError` if the declaration cannot hold."""
        place = ("properties", key)
        where = f"{self._problem.error(place, str(way))}, the reference failed:"
        with as_input_error(where, self._problem.reference_path):
            try:
                joined = self._calls.reference_rearranged(way, self._whole)
            except ShapeError as error:
                raise self._problem.error(place, f"{way}, the reference's {error}") from None
        if not joined:
            raise self._problem.error(place, "no output follows the sequence, or is under `carry`")
        for name, one in joined.items():
            if _is_far(one.values, self._true[name]):
                cause = f"{way}, the reference's own {name} has other values. {_ADVICE[key]}"
                raise self._problem.error(place, cause)
        return {name: one.axis for name, one in joined.items()}


def _is_far(values: Tensor, true: Tensor) -> bool:
    wide = torch.complex128 if true.is_complex() else torch.float64
    ours, theirs = (one.to(wide).nan_to_num(0, 0, 0) for one in (values, true))
    norm = torch.linalg.vector_norm
    return bool(norm(ours - theirs) > _ROUNDING_SHARE * norm(theirs))


def _compare(
    key: SequenceProperty,
    got: Positions,
    axes: Mapping[str, int | None],
    known: Mapping[str, list[int]],
) -> None:
    if got.wrong_shape:
        raise VerdictError.of(Status.INCORRECT, "wrong_shape", got.wrong_shape)
    for name, axis in axes.items():
        if got.axes.get(name, -1) != axis or len(got.digests.get(name, ())) != len(known[name]):
            message = f"the shape of {name} does not follow the sequence as the reference's does"
            raise VerdictError.of(Status.INCORRECT, "wrong_shape", message)
        if moved := [at for at, own in enumerate(got.digests[name]) if own != known[name][at]]:
            message = f"{name} has other bits than in the whole call"
            if axis is not None:
                count = f"{len(moved)} of {len(known[name])} positions differ"
                message += f" at position {moved[0]} of axis {axis}; {count}"
            raise VerdictError.of(Status.INCORRECT, f"not_{key}", message)
