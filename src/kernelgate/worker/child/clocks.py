"""Times calls: on a GPU with CUDA events and a cold L2 cache, or on a CPU by the wall clock."""

import ctypes
import statistics
import time
from collections.abc import Callable
from typing import Protocol

import torch

from kernelgate._torch_compat import spin_gpu
from kernelgate.worker.child.work import Work
from kernelgate.worker.driver import call_driver

_WARM_UPS = {False: (5, 0.05), True: (3, 0.008)}  # the fewest calls and seconds, by `again`
_HOLD_MARGIN_US, _LONGEST_HOLD_US = 200, 50_000
_CYCLES_PER_US = 2000
_ATTEMPTS = 3


class Clock(Protocol):
    def warm(self, work: Work, again: bool = False) -> float:
        """Warms the work up, and returns the median host time of a call in µs."""

    def sample(self, work: Work, count: int) -> list[float]:
        """Returns the time of each of `count` calls, in µs."""


class CpuClock:
    def warm(self, work: Work, again: bool = False) -> float:
        return _warm(work, lambda: None, *_WARM_UPS[again])

    def sample(self, work: Work, count: int) -> list[float]:
        return [_host_us(work.setup(), work.keep) for _ in range(count + 1)][1:]


class CudaClock:
    """Measures the GPU time of a call, without the host's launch overhead.

    A spinning kernel keeps the GPU busy while the host queues the call. The two events apply to the
    whole CUDA context: no stream starts before the first, and the second waits for all.
    """

    def __init__(self) -> None:
        self._flush = l2_flush()
        self._context = _Context()
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._end.record()  # an event has no handle before its first use
        self._hold_us, self._waits_for_device = 0.0, False

    def warm(self, work: Work, again: bool = False) -> float:
        host_us = _warm(work, torch.cuda.synchronize, *_WARM_UPS[again])
        self._hold_us = min(1.5 * host_us + _HOLD_MARGIN_US, _LONGEST_HOLD_US)
        self._waits_for_device = not any(self._once(work, 4**n)[1] for n in range(_ATTEMPTS))
        return host_us

    def sample(self, work: Work, count: int) -> list[float]:
        # The first call is dropped, since it pays for the GPU's switch from another process.
        return [self._held(work) for _ in range(count + 1)][1:]

    def _held(self, work: Work) -> float:
        """Times one call. It retries with a longer spin if the GPU had to wait for the host."""
        for attempt in range(_ATTEMPTS):
            elapsed_us, held = self._once(work, 4**attempt)
            if held or self._waits_for_device:
                break
        return elapsed_us

    def _once(self, work: Work, stretch: int) -> tuple[float, bool]:
        """Returns one call's time in µs, and whether the spin lasted until it was all queued."""
        call = work.setup()
        torch.cuda.synchronize()
        self._flush()
        spin_gpu(int(self._hold_us * stretch * _CYCLES_PER_US))
        self._start.record()
        self._context.wait(self._start)
        kept = call()
        self._context.record(self._end)
        held = not self._start.query()
        work.keep(kept)
        torch.cuda.synchronize()
        del kept
        return self._start.elapsed_time(self._end) * 1e3, held


def l2_flush() -> Callable[[], object]:
    """Returns a function that evicts the L2 cache's contents by reading a large buffer.

    It never writes, since the next kernel would then pay for evicting the dirty lines.
    """
    return torch.ones(torch.cuda.get_device_properties().L2_cache_size * 5 // 8, device="cuda").sum


def repeat(call: Callable[[], object], count: int) -> float:
    """Makes `count` calls, and returns the seconds until the GPU has finished them."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return time.perf_counter() - started


class _Context:
    """Records and waits for events across all streams of the current CUDA context."""

    def __init__(self) -> None:
        self._handle = ctypes.c_void_p()
        call_driver("cuCtxGetCurrent", ctypes.byref(self._handle))

    def wait(self, event: torch.cuda.Event) -> None:
        call_driver("cuCtxWaitEvent", self._handle, ctypes.c_void_p(event.cuda_event))

    def record(self, event: torch.cuda.Event) -> None:
        call_driver("cuCtxRecordEvent", self._handle, ctypes.c_void_p(event.cuda_event))


def _warm(work: Work, finish: Callable[[], None], calls: int, seconds: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < calls or time.perf_counter() < deadline:
        call = work.setup()
        finish()
        times.append(_host_us(call, lambda result: None))
    finish()
    return statistics.median(times)


def _host_us(call: Callable[[], object], keep: Callable[[object], None]) -> float:
    started = time.perf_counter_ns()
    result = call()
    elapsed_us = (time.perf_counter_ns() - started) / 1e3
    keep(result)
    return elapsed_us
