"""Links counters of kernel launches into a CUDA library, and reads them once it is loaded."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

FILE = "kernelgate_launch_counts.cpp"
SOURCE = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
COMPILE_FLAGS = ("-std=c++11", "-O2", "-fPIC", "-fvisibility=hidden")
_WRAPPED = re.findall(r"(?:^WRAP_\w+\(|void __wrap_)(\w+)", SOURCE, re.MULTILINE)
LINK_FLAGS = tuple(f"-Wl,--wrap={name}" for name in _WRAPPED)


class _Kernel(ctypes.Structure):
    _fields_ = [("next", ctypes.c_void_p), ("name", ctypes.c_char_p), ("launches", ctypes.c_uint64)]


class Counters:
    """The counters of one loaded library. `names` are the mangled names of its kernels."""

    def __init__(self, library: str) -> None:
        loaded = ctypes.CDLL(library, mode=os.RTLD_NOLOAD)
        self.switch, first = loaded.kernelgate_count, loaded.kernelgate_kernels
        self.switch.argtypes, first.restype = [ctypes.c_bool], ctypes.c_void_p
        self._kernels, address = list[_Kernel](), first()
        while address:
            self._kernels.append(_Kernel.from_address(address))
            address = self._kernels[-1].next
        self.names: list[str] = [kernel.name.decode(errors="replace") for kernel in self._kernels]

    def read(self) -> list[int]:
        """Returns the launches that were counted so far, in the order of `names`."""
        return [kernel.launches for kernel in self._kernels]


libraries: dict[str, Counters] = {}  # those that this process has loaded, by the key of their build
_counting = False


def register(key: str, library: str) -> None:
    """Notes a library that has just been loaded, if it has counters."""
    with suppress(OSError, AttributeError):
        libraries.setdefault(key, Counters(library)).switch(_counting)


def count(on: bool) -> None:
    """Turns the counters of all libraries on or off, including those that are loaded later."""
    global _counting
    _counting = on
    for counters in list(libraries.values()):
        counters.switch(on)
