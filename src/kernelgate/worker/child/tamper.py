"""Detects a candidate that monkey-patches the functions that time it or check it."""

import inspect
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy
import torch

from kernelgate._torch_compat import SPIN_FUNCTION, has_active_mode
from kernelgate.build.recipe import TORCH_ROOT
from kernelgate.record import Status, VerdictError

# The parts of kernelgate that run in a worker beside the candidate, and that it must not replace.
PROTECTED = ("worker", "spec", "problem", "machine", "precision", "_torch_compat")

_TIMER, _HARNESS = "patched_timer", "patched_harness"
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_LIBRARIES: tuple[tuple[str, object, tuple[str, ...]], ...] = (
    (_TIMER, time, (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS))),
    (_TIMER, statistics, ("median",)),
    (_TIMER, torch.cuda, ("Event", "synchronize", SPIN_FUNCTION)),
    (_TIMER, torch.cuda.Event, ("record", "elapsed_time", "query", "synchronize")),
    (_HARNESS, torch, ("allclose", "isclose", "equal", "save")),
    # These make each timed call's inputs, before its timer starts.
    (_TIMER, torch, ("manual_seed", "rand", "randn", "randint", "empty")),
    (_TIMER, torch.Tensor, ("normal_", "uniform_", "random_", "sum", "to")),
    (_TIMER, torch.cuda, ("manual_seed_all",)),
    (_TIMER, random, ("seed",)),
    (_TIMER, numpy.random, ("seed",)),
    (_HARNESS, torch.testing, ("assert_close",)),
    (_HARNESS, torch.Tensor, ("allclose", "clone", "copy_", "detach", "to_dense", "tolist")),
)


class TamperCheck:
    """Remembers the protected functions, so that `verify` can tell if one has been replaced.

    Create it before importing the candidate. A determined candidate can get around it, which is why
    outputs are compared in the parent.
    """

    def __init__(self, reference: type | None) -> None:
        watched = [*_LIBRARIES]
        if reference is not None:
            # Inherited methods are left out, since torch.compile replaces `nn.Module.__init__`.
            watched.append(
                (_HARNESS, reference, tuple(vars(reference).keys() & {"__init__", "forward"}))
            )
        readers: list[tuple[str, object, tuple[str, ...], Callable[[str], object]]]
        readers = [(*one, partial(_attribute, one[1])) for one in watched]
        # These are thousands of names, and reading a namespace is much faster than `getattr`.
        readers += [(*one, vars(one[1]).get) for one in _own_code()]
        self._owners = [
            (code, owner, names, read, list(map(read, names)))
            for code, owner, names, read in readers
        ]

    def verify(self) -> None:
        for code, owner, names, read, originals in self._owners:
            # This runs after each call, so one quick comparison of lists comes first.
            current = list(map(read, names))
            if current == originals:
                continue
            for name, now, original in zip(names, current, originals, strict=True):
                if name == "manual_seed":  # the only one of these that PyTorch wraps by itself
                    now, original = map(without_pytorch_wrappers, (now, original))
                if now != original:
                    where = getattr(owner, "__name__", "")
                    raise VerdictError.of(Status.REJECTED, code, f"it replaced {where}.{name}")
        if has_active_mode():
            message = (
                "it left a PyTorch function or dispatch mode active, which sees all later calls"
            )
            raise VerdictError.of(Status.REJECTED, _HARNESS, message)


def without_pytorch_wrappers(value: object) -> object:
    """Returns the function inside any wrappers whose code is PyTorch's.

    Importing torch.compile's compiler wraps `torch.manual_seed`, which is not a user's change.
    """
    if not inspect.isfunction(value):
        return value
    return inspect.unwrap(value, stop=lambda function: not _is_defined_in_pytorch(function))


def _attribute(owner: object, name: str) -> object:
    return getattr(owner, name, None)


def _is_defined_in_pytorch(function: object) -> bool:
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    return Path(file).is_relative_to(TORCH_ROOT)


def _own_code() -> Iterator[tuple[str, object, tuple[str, ...]]]:
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(tuple(f"kernelgate.{one}." for one in PROTECTED)):
            code = _TIMER if name.endswith(".clocks") else _HARNESS
            classes = [
                c for c in vars(module).values() if isinstance(c, type) and c.__module__ == name
            ]
            for owner in (module, *classes):
                found = vars(owner).items()
                yield (
                    code,
                    owner,
                    tuple(n for n, v in found if isinstance(v, ModuleType) or callable(v)),
                )
