"""Tries a draft's model at other sizes, to find a small case and the sizes that may be jittered."""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import TorchDispatchMode
from kernelgate.errors import InputError, MachineError
from kernelgate.problem.definition import seed_everything, state_of
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.tensors import tensors_in
from kernelgate.spec.generators import Input
from kernelgate.spec.values import with_sizes
from kernelgate.starter.conversion.draft import Draft
from kernelgate.starter.conversion.source import Source

Sizes = dict[str, int]

JITTER = 0.2  # the same fraction as in `popcorn_pri`
# Limits on the number of elements in the largest tensor of a call.
_SMALL, _SMALL_ENOUGH, _MOST_ON_A_CPU = 1 << 16, 1 << 20, 1 << 27
_LEAST_SIZE = 5  # the smallest size that the jitter can change
_CAPS = (16, 64, 256)
_JOINT_DRAWS = 6


@dataclass(frozen=True)
class SizeAttempt:
    largest: int
    state: dict[str, Tensor]


class _LargestTensor(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.elements = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.elements = max([self.elements, *(tensor.numel() for tensor in tensors_in(result))])
        return result


class SizeSearch:
    def __init__(self, source: Source, draft: Draft) -> None:
        self._source, self._draft = source, draft
        with torch.device("meta"):
            self._models = {"meta": source.run().Model}
        self._models["cpu"] = source.run().Model
        self._functions: dict[str, Any] = {"torch": torch}
        exec("\n".join(draft.functions), self._functions)
        self._free = [name for name in draft.sizes if name not in draft.fixed]

    def tied(self) -> dict[str, str]:
        """Finds equal sizes that can only change together, and maps each to the first of them."""
        sizes, found = self._draft.sizes, dict[str, str]()

        def doubles(names: Sequence[str]) -> bool:
            return bool(self._try(sizes | {name: 2 * sizes[name] for name in names}, "meta"))

        for value in dict.fromkeys(sizes.values()):
            equal = [name for name in self._free if sizes[name] == value]
            bound = [name for name in equal if equal[1:] and not doubles([name])]
            if bound[1:] and doubles(bound):
                found |= dict.fromkeys(bound[1:], bound[0])
        return found

    def small_sizes(self) -> Sizes | None:
        """Returns sizes that suit a CPU (the problem's own, if they are small), or None."""
        first_error = None
        for sizes in self._proposals():
            try:
                self.run(sizes, "cpu")
            except InputError as error:
                first_error = first_error or error
            else:
                return sizes
        if first_error and not self._try(self._draft.sizes, "meta"):
            raise first_error
        return None

    def jittered(self, sizes: Sizes, among: Sequence[str], device: str) -> list[str]:
        """Returns the sizes in `among` that can be jittered, both alone and together."""
        chosen: list[str] = []
        if not (own := self._try(sizes, device)):
            return chosen
        reach = {name: int(sizes[name] * JITTER) for name in among if name in self._free}

        def takes(steps: dict[str, int]) -> bool:
            moved = self._try(sizes | {n: sizes[n] + step for n, step in steps.items()}, device)
            return moved is not None and moved.state.keys() == own.state.keys()

        for name, most in reach.items():
            if most and all(takes({name: step}) for step in dict.fromkeys([1, -1, most, -most])):
                chosen.append(name)
        while len(chosen) > 1 and not all(map(takes, _joint({n: reach[n] for n in chosen}))):
            chosen.pop()
        return chosen

    def run(self, sizes: Sizes, device: str, seed: int = 0) -> SizeAttempt:
        seed_everything(seed)
        arguments = {name: with_sizes(value, sizes) for name, value in self._draft.init.items()}
        input_errors = as_input_error(self._source.where("Model"), self._source.path)
        with input_errors, torch.device(device), torch.no_grad(), _LargestTensor() as largest:
            model = self._models[device](**arguments)
            state = {name: one.clone() for name, one in state_of(model).items()}
            inputs: dict[str, Any] = {}
            for name, keys in self._draft.inputs.items():
                if "value" in keys:
                    inputs[name] = with_sizes(keys["value"], sizes)
                else:
                    inputs[name] = self._draw(Input(**keys), sizes | inputs, device)
            outputs = tensors_in(model(*inputs.values()))
            if not outputs or not all(output.numel() for output in outputs):
                raise ValueError("`forward` must return tensors that are not empty")
        parameters = dict(model.named_parameters())
        return SizeAttempt(
            largest.elements, {n: one for n, one in state.items() if n in parameters}
        )

    def _draw(self, one: Input, known: dict[str, Any], device: str) -> Tensor:
        shape = with_sizes(one.shape, known)
        if one.python is None:
            return one.draw(shape, torch_dtype(str(one.dtype)), device, known)
        function, offered = self._functions[one.python], known | {"device": device}
        drawn: Tensor = function(*(offered[n] for n in inspect.signature(function).parameters))
        if drawn.shape != shape:
            raise ValueError(f"`{one.python}` gives the shape {list(drawn.shape)}")
        return drawn

    def _try(self, sizes: Sizes, device: str) -> SizeAttempt | None:
        with suppress(InputError, MachineError):
            return self.run(sizes, device)
        return None

    def _proposals(self) -> Iterator[Sizes]:
        own = self._draft.sizes
        if outcome := self._try(own, "meta"):
            steps = [(own, outcome.largest)]
            if outcome.largest > _SMALL_ENOUGH:
                steps += self._halvings(own, outcome)
            # Sizes that work on the meta device may fail with real values, so offer the last four.
            yield from (sizes for sizes, most in steps[:-5:-1] if most <= _MOST_ON_A_CPU)
            return
        # The model does not run on the meta device, so only its inputs' sizes are known in advance.
        capped = [own | {name: min(own[name], cap) for name in self._free} for cap in _CAPS]
        yield from [own] if self._largest_input(own) <= _SMALL_ENOUGH else []
        yield from (sizes for sizes in capped if self._largest_input(sizes) <= _MOST_ON_A_CPU)

    def _halvings(self, sizes: Sizes, now: SizeAttempt) -> Iterator[tuple[Sizes, int]]:
        """Halves the largest size repeatedly, and yields (sizes, elements of the largest tensor).

        It tries the size alone, then with equal sizes, then with those that failed earlier.
        """
        names, stuck = now.state.keys(), set[str]()
        while now.largest > _SMALL:
            able = [name for name in self._free if sizes[name] >= 2 * _LEAST_SIZE]
            if not (untried := [name for name in able if name not in stuck]):
                return
            first = max(untried, key=sizes.__getitem__)
            groups = [
                (first,),
                tuple(name for name in able if sizes[name] == sizes[first]),
                tuple(name for name in able if name in stuck or name == first),
            ]
            stuck.add(first)
            for group in dict.fromkeys(groups):
                halved = sizes | {name: sizes[name] // 2 for name in group}
                if (outcome := self._try(halved, "meta")) and outcome.state.keys() == names:
                    sizes, now, stuck = halved, outcome, stuck - set(group)
                    yield sizes, now.largest
                    break

    def _largest_input(self, sizes: Sizes) -> int:
        shapes = (with_sizes(one.get("shape", ()), sizes) for one in self._draft.inputs.values())
        return max((torch.Size(shape).numel() for shape in shapes), default=0)


def _joint(reach: dict[str, int]) -> Iterator[dict[str, int]]:
    source = random.Random(0)
    yield reach
    yield {name: -most for name, most in reach.items()}
    for _ in range(_JOINT_DRAWS):
        yield {name: source.choice([-most, most]) for name, most in reach.items()}
