"""The six ways to run a prompt through a causal language model."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from kernelgate.problem.sequence import cuts_near_ends

Way = Literal["alone", "batched", "left-padded", "chunked", "decoded", "rescored"]
Row = Sequence[int | None]  # a token in each column, or None for padding

_CHUNKS = (7, 37, 512)
_CUTS_AT_EACH_END = 8
_DECODED_TOKENS = 64


@dataclass(frozen=True)
class Step:
    """One call of the model, on some columns of a batch in which one row holds the prompt."""

    rows: int
    columns: range
    row: int
    prompt_columns: range

    @property
    def positions(self) -> range:
        """The prompt's positions that this call computes."""
        start, stop = (end - self.prompt_columns.start for end in self._shared)
        return range(start, stop)

    @property
    def own(self) -> slice:
        """Where those positions are among this call's columns."""
        return slice(*(end - self.columns.start for end in self._shared))

    @property
    def _shared(self) -> tuple[int, int]:
        """Every call has some of the prompt's columns."""
        own, prompt = self.columns, self.prompt_columns
        return max(own.start, prompt.start), min(own.stop, prompt.stop)


@dataclass(frozen=True)
class Arrangement:
    """A batch whose row `row` is the prompt. After each of `cuts`, a new call uses the cache."""

    way: Way
    description: str
    rows: Sequence[Row]
    row: int = 0
    cuts: Sequence[int] = ()

    @property
    def steps(self) -> list[Step]:
        own = self.rows[self.row]
        real = [column for column, token in enumerate(own) if token is not None]
        return [
            Step(len(self.rows), range(*ends), self.row, range(real[0], real[-1] + 1))
            for ends in pairwise([0, *self.cuts, len(own)])
        ]


def alone(prompt: Row) -> Arrangement:
    return Arrangement("alone", "a second time", [prompt])


def arrangements(
    prompt: Sequence[int], batches: Sequence[int], paddings: Sequence[int]
) -> Iterator[Arrangement]:
    """Yields each way's arrangements together. Other rows are drawn from the same tokens."""
    length, source = len(prompt), random.Random(0)

    def others(count: int, width: int = length) -> list[Row]:
        return [source.choices(prompt, k=width) for _ in range(count)]

    def left_padded(pad: int) -> list[Row]:
        return [*others(1, length + pad), [*[None] * pad, *prompt]]

    def right_padded(pad: int) -> list[Row]:
        return [*others(1, length + pad), [*prompt, *[None] * pad]]

    yield alone(prompt)

    for size in batches:
        yield Arrangement("batched", f"last of {size}", [*others(size - 1), prompt], size - 1)
    # A model may leave out its mask, and take another kernel, unless some row is padded.
    shorter = [*[None] * (length // 2), *prompt[length // 2 :]]
    yield Arrangement("batched", "beside a padded row", [prompt, shorter])
    most = max(paddings)
    yield Arrangement("batched", f"right-padded by {most}", right_padded(most), 1)

    for pad in paddings:
        yield Arrangement("left-padded", f"by {pad}", left_padded(pad), 1)

    for chunk in sorted({length // 2, *(n for n in _CHUNKS if n < length)}, reverse=True):
        cuts = cuts_near_ends(length, chunk, _CUTS_AT_EACH_END)
        yield Arrangement("chunked", f"in chunks of {chunk}", [prompt], cuts=cuts)
    halves = [most + length // 2]
    yield Arrangement("chunked", f"in two, left-padded by {most}", left_padded(most), 1, halves)

    last = range(max(length - _DECODED_TOKENS, 1), length)
    yield Arrangement("decoded", "alone", [prompt], cuts=last)
    moved = [most + cut for cut in last]
    yield Arrangement("decoded", f"left-padded by {most}", left_padded(most), 1, moved)

    yield Arrangement("rescored", "alone", [prompt])
    yield Arrangement("rescored", f"left-padded by {most}", left_padded(most), 1)
