"""Links counters of kernel launches into a CUDA library, and reads them once it is loaded."""

import ctypes
import os
import re
from pathlib import Path

FILE = "kernelgate_launch_counts.cpp"
SOURCE = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8")
COMPILE_FLAGS = ("-std=c++11", "-O2", "-fPIC", "-fvisibility=hidden")
_WRAPPED = re.findall(r"^(?:WRAP_\w+\(|void __wrap_)(\w+)", SOURCE, re.MULTILINE)
LINK_FLAGS = tuple(f"-Wl,--wrap={name}" for name in _WRAPPED)


class Kernel(ctypes.Structure):
    """A kernel's mangled `name`, and its `launches` so far. The fields stay up to date."""

    _fields_ = [("next", ctypes.c_void_p), ("name", ctypes.c_char_p), ("launches", ctypes.c_uint64)]


def kernels_of(library: Path) -> list[Kernel] | None:
    """Returns the library's kernels, or None if this process has not loaded it."""
    try:
        first = ctypes.CDLL(str(library), mode=os.RTLD_NOLOAD).kernelgate_kernels
    except OSError:
        return None
    first.restype = ctypes.c_void_p
    kernels, address = list[Kernel](), first()
    while address:
        kernels.append(Kernel.from_address(address))
        address = kernels[-1].next
    return kernels[::-1]
