"""Runs the checks of a small trial on one thread.

PyTorch's OpenMP threads spin while they wait for each other. On a busy machine each small
operation then takes milliseconds. The candidate keeps all its threads, so that its races show.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

SMALL_TRIAL_BYTES = 1 << 22

_usual = threading.local()


def one_thread_if_small(input_bytes: int) -> AbstractContextManager[None]:
    return _using(1) if input_bytes <= SMALL_TRIAL_BYTES else nullcontext()


def usual_threads() -> AbstractContextManager[None]:
    """Suspends `one_thread_if_small`."""
    return _using(_usual.count) if hasattr(_usual, "count") else nullcontext()


@contextmanager
def _using(count: int) -> Iterator[None]:
    """`torch.set_num_threads` is slow and affects every thread, so this asks OpenMP itself."""
    before, outermost = torch.get_num_threads(), not hasattr(_usual, "count")
    if outermost:
        _usual.count = before
    _openmp().omp_set_num_threads(count)
    try:
        yield
    finally:
        _openmp().omp_set_num_threads(before)
        if outermost:
            del _usual.count


@cache
def _openmp() -> ctypes.CDLL:
    """The copy of OpenMP that PyTorch is linked to."""
    return ctypes.CDLL(f"{torch.__path__[0]}/lib/libtorch_cpu.so")
