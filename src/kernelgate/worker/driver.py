"""Calls functions of the CUDA driver that PyTorch does not expose."""

import ctypes
from functools import cache

from kernelgate.errors import MachineError


class DriverError(RuntimeError):
    pass


def call_driver(name: str, *args: object) -> None:
    if not hasattr(_library(), name):
        raise MachineError(f"this driver has no {name}. kernelgate needs driver 555 or newer.")
    if status := getattr(_library(), name)(*args):
        raise DriverError(f"{name} failed with CUDA error {status}")


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
