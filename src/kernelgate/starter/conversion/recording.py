"""Runs `get_inputs` on the meta device, and records each PyTorch call as a line of code."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode, resolve_name

from kernelgate._torch_compat import (
    SET_GRAD_ENABLED,
    TorchDispatchMode,
    distributions_validate_arguments,
    tree_leaves,
    version_of,
)

_MOVES = ("cuda", "cpu", "pin_memory", "requires_grad_")


class UnrepeatableError(Exception):
    """Raised when `get_inputs` does something that a spec cannot reproduce."""


@dataclass(frozen=True)
class Call:
    """One recorded PyTorch call. In `code`, `{3}` is recorded number 3 and `{t3}` is tensor 3."""

    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    code: str
    numbers: range
    reads: tuple[int, ...]
    makes: tuple[int, ...]
    changes: tuple[int, ...]  # the tensors whose memory it writes in place
    is_random: bool


@dataclass
class Recording:
    calls: list[Call] = field(default_factory=list)
    numbers: list[int | float] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)

    def index_of(self, tensor: Tensor) -> int:
        for index, known in enumerate(self.tensors):
            if known is tensor:
                return index
        raise UnrepeatableError("it uses a tensor that no PyTorch call in `get_inputs` made")

    def memory_of(self, index: int) -> int:
        return int(self.tensors[index].untyped_storage()._cdata)


def record(get_inputs: Callable[[], Any]) -> tuple[Recording, list[Any]]:
    draws, before = _RandomOpCounter(), _other_generators()
    recorder = _Recorder(draws)
    with _without_validation(), draws, recorder:
        values = get_inputs()
    if _other_generators() != before:
        raise UnrepeatableError("it draws from `random` or NumPy. Use PyTorch's random functions")
    if not isinstance(values, list | tuple):
        raise UnrepeatableError(f"it must return a list, not a {type(values).__name__}")
    return recorder.recording, list(values)


class _RandomOpCounter(TorchDispatchMode):
    """Counts the operators that use a random number generator."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        self.count = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.count += torch.Tag.nondeterministic_seeded in func.tags
        return func(*args, **(kwargs or {}))


class _Recorder(TorchFunctionMode):
    def __init__(self, draws: _RandomOpCounter) -> None:
        super().__init__()
        self.recording, self.draws = Recording(), draws

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = resolve_name(func) or f"torch.{func.__name__}"
        method, keywords = name.removeprefix("torch.Tensor."), dict(kwargs or {})
        for ignored in ("device", "requires_grad", "pin_memory"):
            keywords.pop(ignored, None)
        if method == "to":
            args = [one for one in args if not isinstance(one, str | torch.device)]
        if method in _MOVES or (method == "to" and len(args) == 1 and not keywords):
            return args[0]
        read = _tensors_in([args, keywords])
        if not read and name in ("torch.device", SET_GRAD_ENABLED):
            return func(*args, **keywords)
        versions, drawn = [version_of(tensor) for tensor in read], self.draws.count
        result = func(*args, **keywords, **({} if read else {"device": "meta"}))
        changed = [t for t, version in zip(read, versions, strict=True) if version_of(t) != version]
        if changed or _tensors_in(result):
            self._keep(name, tuple(args), keywords, read, result, changed, self.draws.count > drawn)
        return result

    def _keep(
        self,
        name: str,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        read: list[Tensor],
        result: Any,
        changed: list[Tensor],
        is_random: bool,
    ) -> None:
        kept, first = self.recording, len(self.recording.numbers)
        reads, changes = tuple(map(kept.index_of, read)), tuple(map(kept.index_of, changed))
        words = [
            *map(self._to_code, args),
            *(f"{k}={self._to_code(v)}" for k, v in keywords.items()),
        ]
        code = _call(name, words if read else [*words, "device=device"])
        made = [one for one in _tensors_in(result) if all(one is not old for old in kept.tensors)]
        makes = tuple(range(len(kept.tensors), len(kept.tensors) + len(made)))
        kept.tensors += made
        if made:
            targets = ", ".join(map(self._to_code, _tensors_in(result)))
            alone = not isinstance(result, Tensor) and len(result) == 1
            code = f"{targets}{',' * alone} = {code}"
        if made or changed:
            numbers = range(first, len(kept.numbers))
            call = Call(name, args, keywords, code, numbers, reads, makes, changes, is_random)
            kept.calls.append(call)

    def _to_code(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return f"{{t{self.recording.index_of(value)}}}"
        if type(value) in (int, float):
            self.recording.numbers.append(value)
            return f"{{{len(self.recording.numbers) - 1}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._to_code, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self._to_code, value))}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice{self._to_code((value.start, value.stop, value.step))}"
        if value is None or value is ... or isinstance(value, bool | str | torch.dtype):
            return repr(value).replace("{", "{{").replace("}", "}}")
        raise UnrepeatableError(f"it passes a {type(value).__name__} to PyTorch")


def _tensors_in(value: Any) -> list[Tensor]:
    """Returns the tensors in `value`, including those in a named tuple such as `sort` returns."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _call(name: str, words: list[str]) -> str:
    if not name.startswith("torch.Tensor."):
        return f"{name}({', '.join(words)})"
    method, _, accessor = name.removeprefix("torch.Tensor.").partition(".")
    if accessor == "__get__":
        return f"{words[0]}.{method}"
    return f"{words[0]}.{method}({', '.join(words[1:])})"


def _other_generators() -> str:
    state: Any = numpy.random.get_state()
    return repr((random.getstate(), state[1].tobytes(), state[2:]))


@contextmanager
def _without_validation() -> Iterator[None]:
    """Stops distributions from validating their arguments, since meta tensors have no values."""
    before = distributions_validate_arguments()
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
