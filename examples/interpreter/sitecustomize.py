"""Adds two things to Triton's interpreter that compiled kernels have and Liger-Kernel relies on.

Python imports this file at start-up if its folder is on PYTHONPATH, so it also reaches the workers.
It does nothing unless TRITON_INTERPRET is 1, and never changes a library's kernels.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def _add_libdevice() -> None:
    """In the interpreter, libdevice's functions return None."""
    import numpy as np
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import TensorHandle

    def elementwise(function: Any) -> Any:
        return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.handle.dtype), x.type)

    libdevice.rsqrt = elementwise(lambda x: 1 / np.sqrt(x))
    libdevice.tanh = elementwise(np.tanh)


def _pass_floats_as_tensors() -> None:
    """The interpreter leaves a float argument as it is. A compiled kernel gets a float32 scalar."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    usual = interpreter._implicit_cvt

    def convert(argument: Any) -> Any:
        if not isinstance(argument, float):
            return usual(argument)
        handle = interpreter.TensorHandle(np.array([argument], dtype=np.float32), tl.float32)
        return tl.tensor(handle, tl.float32)

    interpreter._implicit_cvt = convert


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_libdevice()
        _pass_floats_as_tensors()


class _Finder:
    """Waits for the import of Triton, so that processes which never need it do not load it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "triton" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if os.environ.get("TRITON_INTERPRET") == "1":
    sys.meta_path.insert(0, _Finder())
