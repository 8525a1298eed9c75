"""The switch that puts the batch-invariant kernels in the place of PyTorch's own.

It changes PyTorch's dispatcher, and so holds for the whole process: autograd's threads need that.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kernelgate.ops._routes import routes

_lock = threading.Lock()
_library: torch.library.Library | None = None


def is_batch_invariant_mode_enabled() -> bool:
    return _library is not None


def enable_batch_invariant_mode() -> None:
    """Routes products, softmax, log_softmax and mean of CUDA tensors to kernelgate's kernels."""
    global _library
    with _lock, warnings.catch_warnings():
        if _library is not None:
            return
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library = torch.library.Library("aten", "IMPL")
        try:
            for name, route in routes().items():
                library.impl(name, route, "CUDA", allow_override=True)
        except BaseException:
            library._destroy()
            raise
        _library = library


def disable_batch_invariant_mode() -> None:
    """Gives PyTorch its kernels back, however often the mode was enabled."""
    global _library
    with _lock:
        if _library is not None:
            _library._destroy()
        _library = None


@contextmanager
def set_batch_invariant_mode(enabled: bool = True) -> Iterator[None]:
    """Turns the mode on or off for a block, and then back to what it was."""
    before = is_batch_invariant_mode_enabled()
    try:
        _switch(enabled)
        yield
    finally:
        _switch(before)


def _switch(enabled: bool) -> None:
    (enable_batch_invariant_mode if enabled else disable_batch_invariant_mode)()
