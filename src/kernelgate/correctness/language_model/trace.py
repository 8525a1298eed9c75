"""Finds the first module of a language model whose bits differ between two ways to run a prompt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from torch import Tensor, nn

from kernelgate.correctness.language_model.calls import logits_of
from kernelgate.correctness.language_model.ways import Arrangement, Step, alone
from kernelgate.problem.batch import row_digests

Side = Literal["input", "output"]
# The modules from the model down to one call. Each has its number among its caller's calls of it.
Call = tuple[tuple[str, int], ...]
Place = tuple[Call, Side, tuple[object, ...]]  # the last part is a tensor's keys and indices
Digests = dict[Place, dict[int, int]]  # for each position of the prompt

# The rows and columns of two small batches, whose tensors show which axis has the tokens.
_SMALL, _LARGER = (1, 3), (2, 5)


@dataclass(frozen=True)
class _Axes:
    """The axes of a tensor's tokens and rows. They are the same axis if the batch is flattened."""

    tokens: int
    rows: int | None

    def select(self, tensor: Tensor, step: Step) -> Tensor | None:
        """Returns the prompt's part, with the tokens first, or None if the shape does not fit."""
        sizes, width = dict(enumerate(tensor.shape)), len(step.columns)
        if self.rows == self.tokens:
            if sizes.get(self.tokens) != step.rows * width:
                return None
            return tensor.movedim(self.tokens, 0)[step.row * width :][step.own]
        if sizes.get(self.tokens) != width:
            return None
        # Rotary tables, for example, have one row for the whole batch unless it is padded.
        rows = self.rows or 0
        if rows != self.tokens and sizes.get(rows) == step.rows:
            tensor = tensor.narrow(rows, step.row, 1)
        return tensor.movedim(self.tokens, 0)[step.own]


class Tracer:
    """Runs the model with hooks that take a checksum of each token in each module."""

    def __init__(self, model: nn.Module, prompt: Sequence[int]) -> None:
        self._model, self._prompt = model, prompt

    def first_to_differ(self, arrangement: Arrangement) -> str | None:
        """Returns the name of the innermost module that gets the same bits and gives others.

        It is None if the logits do not differ this time, and empty for the model itself.
        """
        known, found = self._alone, self._digests(arrangement)
        differing = [
            (call, side)
            for (call, side, path), digests in known.items()
            if any(digests[at] != own for at, own in found.get((call, side, path), {}).items())
        ]
        outputs = [call for call, side in differing if side == "output"]
        blamed: Call = ()
        while inner := next((call for call in outputs if call[:-1] == blamed), None):
            if (inner, "input") in differing:  # so its caller's own code made the difference
                break
            blamed = inner
        return blamed[-1][0] if blamed else None

    @cached_property
    def _alone(self) -> Digests:
        return self._digests(alone(self._prompt))

    def _digests(self, arrangement: Arrangement) -> Digests:
        found: Digests = defaultdict(dict)
        axes = self._axes

        def take(step: Step, place: Place, tensor: Tensor) -> None:
            if place in axes and (own := axes[place].select(tensor.detach(), step)) is not None:
                digests = row_digests(own, 0, str(own.device))
                found[place].update(zip(step.positions, digests, strict=True))

        _watch(self._model, arrangement, take)
        return found

    @cached_property
    def _axes(self) -> dict[Place, _Axes]:
        """Leaves out masks, which have two axes of tokens, and the tokens of one expert."""
        small, larger = self._shapes(*_SMALL), self._shapes(*_LARGER)
        by_row, by_token = zip(_SMALL, _LARGER, strict=True)
        by_both = _SMALL[0] * _SMALL[1], _LARGER[0] * _LARGER[1]
        found = {}
        for place in small.keys() & larger.keys():
            sizes = list(zip(small[place], larger[place], strict=False))
            changing = sorted(pair for pair in sizes if pair[0] != pair[1])
            if changing == [by_both]:
                found[place] = _Axes(sizes.index(by_both), sizes.index(by_both))
            elif changing in ([by_token], [by_row, by_token]):
                rows = sizes.index(by_row) if by_row in sizes else None
                found[place] = _Axes(sizes.index(by_token), rows)
        return found

    def _shapes(self, rows: int, columns: int) -> dict[Place, Sequence[int]]:
        found: dict[Place, Sequence[int]] = {}
        batch = Arrangement("batched", f"{rows}x{columns}", [[self._prompt[0]] * columns] * rows)
        _watch(self._model, batch, lambda _, place, tensor: found.update({place: tensor.shape}))
        return found


def _watch(
    model: nn.Module, arrangement: Arrangement, take: Callable[[Step, Place, Tensor], None]
) -> None:
    """Runs the model, and gives `take` each floating-point input and output of each module."""
    steps: list[Step] = []
    running: list[tuple[str, int]] = []
    counts = Counter[tuple[object, ...]]()

    def see(side: Side, value: object) -> None:
        for path, tensor in _tensors(value):
            take(steps[-1], (tuple(running), side, path), tensor)

    def enter(name: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        counts[key := (len(steps), *running, name)] += 1
        running.append((name, counts[key]))
        see("input", (args, kwargs))

    def leave(_: nn.Module, __: Any, output: Any) -> None:
        see("output", output)
        running.pop()

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            entering = module.register_forward_pre_hook(partial(enter, name), with_kwargs=True)
            hooks.callback(entering.remove)
            hooks.callback(module.register_forward_hook(leave).remove)
        logits_of(model, arrangement, steps.append)


def _tensors(value: object, *path: object) -> Iterator[tuple[tuple[object, ...], Tensor]]:
    if isinstance(value, Tensor) and value.is_floating_point():
        yield path, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, *path, key)
    elif hasattr(value, "logits"):
        yield from _tensors(value.logits, *path, "logits")
