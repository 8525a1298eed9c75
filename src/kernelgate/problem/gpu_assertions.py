"""Turns an assertion that would fail on the GPU into an exception, which spares the CUDA context.

PyTorch's CUDA kernels assert that indices and probabilities are in range. Its CPU kernels raise
instead, so an operator that takes such values runs on the CPU first.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import (
    DispatchModeWithoutDynamo,
    OpOverload,
    named_arguments,
    without_compiling,
)
from kernelgate.environment import Device
from kernelgate.problem.tensors import map_tensors, tensors_in

_INDEX_ARGUMENTS = ("index", "indices", "target", "offsets", "repeats")
# The operators that assert something of other values than indices.
_OF_VALUES = (
    *("binary_cross_entropy", "multinomial", "bernoulli", "poisson"),
    *("masked_scatter", "assert_async"),
)


@contextmanager
def assertions_as_exceptions(device: Device) -> Iterator[None]:
    with ExitStack() as stack:
        if device == "cuda":
            stack.enter_context(without_compiling())
            stack.enter_context(_OnCpuFirst())  # type: ignore[no-untyped-call]
        yield


class _OnCpuFirst(DispatchModeWithoutDynamo):
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, OpOverload) and func.namespace == "aten":
            name, named = func.__name__.partition(".")[0], named_arguments(func, args, kwargs)
            indices = tensors_in([named.get(one) for one in _INDEX_ARGUMENTS])
            # A backward pass gets the indices that its forward pass has accepted.
            has_indices = "backward" not in name and any(map(_is_index, indices))
            if (of_values := name.strip("_") in _OF_VALUES) or has_indices:
                _try_on_cpu(func, args, kwargs, of_values)
        return func(*args, **kwargs)


def _try_on_cpu(func: Any, args: Sequence[Any], kwargs: dict[str, Any], of_values: bool) -> None:
    def on_cpu(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and not of_values:  # a large table need not be copied
            return torch.empty_like(tensor, device="cpu")
        return tensor.to("cpu", copy=True)

    keywords = {name: one for name, one in kwargs.items() if name != "generator"}
    with suppress(NotImplementedError), torch.random.fork_rng(devices=[]):
        func(*map_tensors(on_cpu, list(args)), **map_tensors(on_cpu, keywords))


def _is_index(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)
