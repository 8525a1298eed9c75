"""Limits the memory and the compiling of a call that is not promised.

A correct kernel may need memory that is quadratic in a size. At a far larger size it must get an
error, and not fill the machine.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from kernelgate.environment import Device
from kernelgate.machine import memory_bytes
from kernelgate.worker.child.autotuning import compiling_little

# A call may take this much more than the worker holds already, and some copies of its inputs.
_MOST_BYTES, _COPIES = 1 << 31, 8
_THREAD_STACK_BYTES = 1 << 24


@contextmanager
def limited(device: Device, input_bytes: int) -> Iterator[None]:
    limit = _gpu_limit if device == "cuda" else _host_limit
    with limit(_MOST_BYTES + _COPIES * input_bytes), compiling_little():
        yield


@contextmanager
def _gpu_limit(more_bytes: int) -> Iterator[None]:
    before = torch.cuda.get_per_process_memory_fraction()
    share = (torch.cuda.memory_reserved() + more_bytes) / memory_bytes("cuda")
    torch.cuda.set_per_process_memory_fraction(min(share, before))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before)


@contextmanager
def _host_limit(more_bytes: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError, ValueError):  # a confined worker may not be allowed either
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        most = held + more_bytes + _THREAD_STACK_BYTES * (os.cpu_count() or 1)
        if soft == resource.RLIM_INFINITY or most < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    try:
        yield
    finally:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
