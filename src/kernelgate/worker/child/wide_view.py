"""Makes a small tensor whose rows lie so far apart that their offsets overflow 32 bits.

The memory between the rows is reserved and never touched, so it takes no room. More is reserved
before the first row, so that an offset that has wrapped gives a wrong value, and no crash.
"""

import mmap
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint64

import torch
from torch import Tensor

from kernelgate.problem.strides import WIDE_ROWS, memory_order, span
from kernelgate.worker.driver import DriverError, call_driver

_WRAP = 1 << 31
# The last row's offset. With three rows, the stride itself still fits in 32 bits.
_LAST_OFFSET = 15 * _WRAP // 8
_ALIGNMENT = 256
_MOST_BYTES = 1 << 24
_NO_RESERVE, _ATTACH_GLOBAL = 0x4000, 1


def wide_view(like: Tensor) -> Tensor | None:
    """Returns an empty tensor of this shape, or None if it does not suit or gets no memory."""
    rows = len(like) if like.dim() > 1 and memory_order(like)[0] == 0 else 0
    if not (rows in WIDE_ROWS and like.nbytes <= _MOST_BYTES and like.stride(0)):
        return None
    strides = (_LAST_OFFSET // (rows - 1) // _ALIGNMENT * _ALIGNMENT, *like.stride()[1:])
    start, length = (count * like.itemsize for count in (_WRAP, span(like.shape, strides)))
    with suppress(OSError, DriverError):
        memory = _on_gpu(start + length) if like.is_cuda else _on_cpu(start + length)
        return like.new_empty(0).set_(memory.untyped_storage()[start:], 0, like.shape, strides)
    return None


def _on_cpu(size: int) -> Tensor:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    with suppress(OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


def _on_gpu(size: int) -> Tensor:
    return torch.as_tensor(_ManagedMemory(size), device="cuda")


class _ManagedMemory:
    """Memory of which the driver gives the GPU a page when a kernel first touches it."""

    def __init__(self, size: int) -> None:
        self._address = c_uint64()
        call_driver("cuMemAllocManaged", byref(self._address), c_size_t(size), _ATTACH_GLOBAL)
        data = self._address.value, False
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": data}

    def __del__(self) -> None:
        with suppress(DriverError):
            call_driver("cuCtxSynchronize")
            call_driver("cuMemFree_v2", self._address)
