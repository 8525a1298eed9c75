"""Counts the PyTorch operators that some code calls, and the elements that they compute."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelgate._torch_compat import DispatchModeWithoutDynamo, OpOverload, without_compiling
from kernelgate.problem.tensors import tensors_in

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_MULTIPLY_ADDS_PER_ELEMENT = 256


@dataclass
class WorkCount:
    operations: int = 0
    elements: int = 0  # the multiply-adds of products and convolutions count too


@contextmanager
def counting_work() -> Iterator[WorkCount]:
    """Fused attention is taken apart, as it is in float64, so that its scores count."""
    work = WorkCount()
    with without_compiling(), sdpa_kernel(SDPBackend.MATH), _Counting(work):
        yield work


class _Counting(DispatchModeWithoutDynamo):
    def __init__(self, work: WorkCount) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._work = work

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self._work.operations += 1
        name = func.__name__.partition(".")[0]
        if isinstance(func, OpOverload) and not (func.is_view or name.endswith("_")):
            count = sum(one.numel() for one in tensors_in(result))
            terms = args[-1].size(-2) if name in _PRODUCTS else 0
            terms = args[1].shape[1:].numel() if name == "convolution" else terms
            self._work.elements += count + count * terms // _MULTIPLY_ADDS_PER_ELEMENT
        return result
