"""Turns batch-invariant mode on and off. The mode replaces some of PyTorch's CUDA kernels.

It changes PyTorch's dispatcher, so it applies to the whole process, including autograd's threads.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kernelgate.ops._routes import routes

_lock = threading.Lock()
_library: torch.library.Library | None = None
# The state requested by the process and by each open `with` block. The newest entry wins. Blocks in
# different threads or tasks can end in any order, so a block cannot just restore the old state.
_requests: dict[object, bool] = {"process": False}


def is_batch_invariant_mode_enabled() -> bool:
    return _library is not None


def enable_batch_invariant_mode() -> None:
    """Routes products, softmax, log_softmax and mean of CUDA tensors to kernelgate's kernels."""
    with _changing_requests():
        _requests[next(reversed(_requests))] = True


def disable_batch_invariant_mode() -> None:
    """Gives PyTorch its kernels back, however often the mode was enabled."""
    with _changing_requests():
        _requests[next(reversed(_requests))] = False


@contextmanager
def set_batch_invariant_mode(enabled: bool = True) -> Iterator[None]:
    """Turns the mode on or off for a block, and then back to what it was."""
    block = object()
    try:
        with _changing_requests():
            _requests[block] = enabled
        yield
    finally:
        with _changing_requests():
            _requests.pop(block, None)


@contextmanager
def _changing_requests() -> Iterator[None]:
    global _library
    with _lock:
        yield
        if next(reversed(_requests.values())):
            _library = _library or _register()
        elif _library:
            _library._destroy()
            _library = None


def _register() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, route in routes().items():
                library.impl(name, route, "CUDA", allow_override=True)
    except BaseException:
        library._destroy()
        raise
    return library
