"""Records the first call of a function that returns, and then stops the program."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate._torch_compat import tree_leaves
from kernelgate.problem.fields import dtype_name
from kernelgate.problem.tensors import bits_of, tensors_in
from kernelgate.problem.tracebacks import describe

# The variables of these packages' frames are no sizes of the user's.
_RUNNERS = ("kernelgate", "torch", "_pytest", "pytest", "pluggy", "runpy", "importlib", "unittest")


class CallRecorded(KeyboardInterrupt):
    """Ends the program as Ctrl-C does, so that its `finally` blocks and fixtures clean up."""


@dataclass(frozen=True)
class SeenTensor:
    values: Tensor  # a copy from before the call
    strides: tuple[int, ...]
    address: int
    requires_grad: bool
    changed: bool
    partly_changed: bool


@dataclass(frozen=True)
class Call:
    """In `args` and `kwargs`, each tensor that a spec can draw is replaced by a `SeenTensor`."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    place: str  # the caller's file and line
    integers: dict[str, int]  # the callers' variables, the nearest caller's first
    has_backward: bool
    returns_integers: bool
    is_random: bool
    under_autocast: bool


class Recorder:
    def __init__(self) -> None:
        self.call: Call | None = None
        self.failure = ""  # of the latest call that raised
        self.active = True

    def __call__(
        self, function: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        given = [*args, *kwargs.values()]
        if not self.active or any(tensor.is_meta for tensor in tensors_in(given)):
            return run(*args, **kwargs)
        self.active = False  # the function may call itself
        try:
            self.call = self.call or _record(function, run, args, kwargs)
        except Exception as error:  # a test may expect it, and go on to a call that works
            self.failure = describe(error)
            raise
        finally:
            self.active = True
        raise CallRecorded


def _record(
    function: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    tensors = {id(one): one for one in (*args, *kwargs.values()) if _is_ordinary(one)}
    before = {key: (one.detach().clone(), one.requires_grad) for key, one in tensors.items()}
    generators = _generator_states()
    outputs = tensors_in(tree_leaves(run(*args, **kwargs)))

    def seen(value: Any) -> Any:
        if id(value) not in tensors:
            return value
        values, requires_grad = before[id(value)]
        old, new = bits_of(values), bits_of(value.detach())
        changed = not old.equal(new)
        partly = changed and old.shape == new.shape and bool((old == new).any())
        return SeenTensor(values, value.stride(), value.data_ptr(), requires_grad, changed, partly)

    callers = list(_callers())
    integers: dict[str, int] = {}
    for scope in (*(one.f_locals for one in callers), *(one.f_globals for one in callers)):
        integers |= {n: v for n, v in scope.items() if type(v) is int and n not in integers}
    places = (f"{Path(one.f_code.co_filename).name}:{one.f_lineno}" for one in callers)
    return Call(
        function=function,
        args=tuple(map(seen, args)),
        kwargs={name: seen(value) for name, value in kwargs.items()},
        place=next(places, "PyTorch"),
        integers=integers,
        has_backward=any(one.requires_grad for one in outputs),
        returns_integers=any(not one.is_floating_point() for one in outputs),
        is_random=generators != _generator_states()[: len(generators)],
        under_autocast=any(map(torch.is_autocast_enabled, ("cpu", "cuda"))),
    )


def _is_ordinary(value: Any) -> bool:
    if type(value) not in (Tensor, nn.Parameter) or value.is_nested:
        return False
    try:
        return bool(dtype_name(value.dtype)) and value.layout == torch.strided
    except ValueError:
        return False


def _generator_states() -> list[bytes]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]


def _callers() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        package = str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__"))
        is_own = Path(frame.f_code.co_filename).parent == Path(__file__).parent
        if not is_own and package.partition(".")[0] not in _RUNNERS:
            yield frame
