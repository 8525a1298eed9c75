"""Fills the candidate's uninitialised tensors with poison values, and adds guard bands."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import (
    OpOverload,
    UntracedDispatchMode,
    backend_dispatch_keys,
    is_warming_compiled_graph,
)
from kernelgate.environment import Device
from kernelgate.machine import memory_bytes
from kernelgate.problem.tensors import poison_byte, tensors_in
from kernelgate.worker.child.guarded_buffer import GuardedBuffer

_aten = torch.ops.aten
_UNWRITTEN = {
    _aten.empty.memory_format,
    _aten.empty_strided.default,
    _aten.empty_permuted.default,
    _aten.empty_like.default,
    _aten.new_empty.default,
    _aten.new_empty_strided.default,
}
_FILLED = {
    getattr(_aten, form.format(name)).default
    for name in ("zeros", "ones", "full")
    for form in ("{}", "{}_like", "new_{}")
} | {_aten.clone.default}
# This differs from the inputs' bands and the poison, so copying either into a band is detected.
_BAND_FILL = 0xFE
# Guarded buffers live until the call ends. Beyond either limit, tensors are only poisoned.
_MOST_BUFFERS, _SHARE_OF_MEMORY = 256, 1 / 8


class PoisonAllocations(UntracedDispatchMode):
    """A dispatch mode that intercepts `torch.empty`, `torch.zeros` and the like.

    It sees this thread's calls from Python and C++, but not those inside ATen's own operators.
    """

    def __init__(self, device: Device, banded: bool, slack_bytes: int = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.buffers: list[GuardedBuffer] = []
        self._device, self._slack_bytes = device, slack_bytes
        self._bytes_left = memory_bytes(device) * _SHARE_OF_MEMORY if banded else 0

    def _dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(func, OpOverload) and func.namespace not in ("aten", "prims"):
            return self._call_custom_operator(func, args, kwargs)
        result = func(*args, **kwargs)
        if (func not in _UNWRITTEN and func not in _FILLED) or not self._can_watch(result):
            return result
        has_room = len(self.buffers) < _MOST_BUFFERS and result.nbytes <= self._bytes_left
        if has_room and not (result.is_cuda and is_warming_compiled_graph()):
            self._bytes_left -= result.nbytes + self._slack_bytes
            label = f"a {result.dtype} tensor of shape {list(result.shape)} that it allocated"
            slack = self._slack_bytes
            banded = GuardedBuffer(label, result, result.stride(), _BAND_FILL, slack_bytes=slack)
            self.buffers.append(banded)
            result = banded.tensor.copy_(result) if func in _FILLED else banded.tensor
        if func in _UNWRITTEN:
            result.untyped_storage().fill_(poison_byte(result.dtype))
        return result

    def _call_custom_operator(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a custom operator with this mode on, to see the allocations inside its kernel."""
        tensors = tensors_in([list(args), kwargs])
        if not tensors or not all(map(_is_ordinary, tensors)):
            return func(*args, **kwargs)
        keys = backend_dispatch_keys(on_gpu=any(tensor.is_cuda for tensor in tensors))
        with self:
            return func.redispatch(keys, *args, **kwargs)

    def _can_watch(self, tensor: Tensor) -> bool:
        if not _is_ordinary(tensor) or tensor.device.type != self._device or not tensor.numel():
            return False
        if tensor.is_cuda:
            return not torch.cuda.is_current_stream_capturing()
        return not tensor.is_pinned()


def _is_ordinary(tensor: Tensor) -> bool:
    dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return dense and not tensor.is_meta and type(tensor) in (Tensor, torch.nn.Parameter)
