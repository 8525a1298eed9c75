"""Measures a call's peak GPU memory, in PyTorch's allocator and (with CUPTI) outside it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p

import torch

from kernelgate.figures import Memory, UnavailableError
from kernelgate.worker.child.work import Work
from kernelgate.worker.protocol import MeasuredMemory

_DRIVER_DOMAIN, _ON_EXIT, _MOST_FUNCTIONS = 1, 1, 2000
# Each takes a pointer that receives the address or handle, and then the size in bytes.
_ALLOCATING = (
    b"cuMemAlloc_v2",
    b"cuMemAllocAsync",
    b"cuMemAllocFromPoolAsync",
    b"cuMemAllocManaged",
    b"cuMemCreate",
)
_PITCHED = b"cuMemAllocPitch_v2"
_FREEING = (b"cuMemFree_v2", b"cuMemFreeAsync", b"cuMemRelease")


class _Call(ctypes.Structure):
    """The first fields of CUpti_CallbackData."""

    _fields_ = [
        ("site", c_int),
        ("name", c_char_p),
        ("arguments", POINTER(c_uint64)),
        ("status", POINTER(c_int)),
    ]


_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_Call))


class _DriverAllocations:
    """Tracks the memory that the CUDA driver allocates for this process while CUPTI records."""

    def __init__(self) -> None:
        self._live: dict[int, int] = {}
        self.peak_bytes = 0

    def reset_peak(self) -> None:
        self.peak_bytes = sum(self._live.values())

    def note(self, call: _Call) -> None:
        if call.site != _ON_EXIT or call.status[0]:
            return
        name, given = call.name.removesuffix(b"_ptsz"), call.arguments
        if name in _FREEING:
            self._live.pop(given[0], None)
        elif given[0]:
            size = _word_at(given[1]) * given[3] if name == _PITCHED else given[1]
            self._live[_word_at(given[0])] = size
            self.peak_bytes = max(self.peak_bytes, sum(self._live.values()))


def measure_memory(build: Callable[[], Work], harness_bytes: int) -> MeasuredMemory:
    """Measures the peak memory of one call of the work that `build` returns.

    `harness_bytes` is what kernelgate itself holds in PyTorch's allocator, and is subtracted.
    """
    torch.cuda.empty_cache()
    reserved, allocations = torch.cuda.memory_reserved(), _DriverAllocations()
    with _recording(allocations) as unavailable:
        work = build()
        work.setup()()  # not measured, since a first call may autotune
        call = work.setup()
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        allocations.reset_peak()
        call()
        torch.cuda.synchronize()
    inside = torch.cuda.max_memory_allocated() - harness_bytes
    outside = max(allocations.peak_bytes - (torch.cuda.max_memory_reserved() - reserved), 0)
    if unavailable:
        memory = Memory(peak_bytes=inside, allocator_bytes=inside, outside_bytes=None)
        return MeasuredMemory(memory=memory, missing=unavailable.of("memory.outside_bytes"))
    memory = Memory(peak_bytes=inside + outside, allocator_bytes=inside, outside_bytes=outside)
    return MeasuredMemory(memory=memory, missing=[])


@contextmanager
def _recording(allocations: _DriverAllocations) -> Iterator[UnavailableError | None]:
    callback = _Callback(lambda user, domain, function, call: allocations.note(call.contents))
    subscriber, name = c_void_p(), c_char_p()
    try:
        cupti = ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")
    except OSError as error:
        yield UnavailableError(f"CUPTI cannot be loaded: {error}", "Install nvidia-cuda-cupti.")
        return
    if status := cupti.cuptiSubscribe(byref(subscriber), callback, None):
        yield UnavailableError(f"CUPTI refused with error {status}", "Run it under no other tool.")
        return
    try:
        for function in range(1, _MOST_FUNCTIONS):
            known = not cupti.cuptiGetCallbackName(_DRIVER_DOMAIN, function, byref(name))
            plain = (name.value or b"").removesuffix(b"_ptsz")
            if known and plain in (*_ALLOCATING, _PITCHED, *_FREEING):
                cupti.cuptiEnableCallback(1, subscriber, _DRIVER_DOMAIN, function)
        yield None
    finally:
        cupti.cuptiUnsubscribe(subscriber)


def _word_at(address: int) -> int:
    return c_uint64.from_address(address).value
