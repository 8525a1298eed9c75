"""Turns batch-invariant mode on and off. The mode replaces some of PyTorch's CUDA kernels.

It changes PyTorch's dispatcher, so it applies to the whole process, including autograd's threads.

Entering the mode builds nothing. A route in C++ starts as a Python function, whose first call loads
its folder of kernels. From then on, that folder registers its own routes over the Python ones.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from kernelgate.ops._originals import keep_originals
from kernelgate.ops._routes import COMPILED, call_compiled, operator_of, routes
from kernelgate.ops._sdpa import add_attention_route, restore_mask_function

_lock = threading.Lock()
_library: torch.library.Library | None = None
# The state requested by the process and by each open `with` block. The newest entry wins. Blocks in
# different threads or tasks can end in any order, so a block cannot just restore the old state.
_requests: dict[object, bool] = {"process": False}
_loaded_folders: set[str] = set()


def is_batch_invariant_mode_enabled() -> bool:
    """Returns whether batch-invariant mode is on in this process.

    Example:
        >>> with ops.set_batch_invariant_mode():
        ...     ops.is_batch_invariant_mode_enabled()
        True
    """
    return _library is not None


def enable_batch_invariant_mode() -> None:
    """Turns batch-invariant mode on. `set_batch_invariant_mode` describes the mode.

    Inside a `set_batch_invariant_mode` block, the change lasts until that block ends.

    Example:
        >>> ops.enable_batch_invariant_mode()
        >>> ops.is_batch_invariant_mode_enabled()
        True
        >>> ops.disable_batch_invariant_mode()
    """
    with _changing_requests():
        _requests[next(reversed(_requests))] = True


def disable_batch_invariant_mode() -> None:
    """Turns batch-invariant mode off, however many times it was enabled.

    Inside a `set_batch_invariant_mode` block, the change lasts until that block ends.

    Example:
        >>> ops.disable_batch_invariant_mode()
        >>> ops.is_batch_invariant_mode_enabled()
        False
    """
    with _changing_requests():
        _requests[next(reversed(_requests))] = False


@contextmanager
def set_batch_invariant_mode(enabled: bool = True) -> Iterator[None]:
    """Turns batch-invariant mode on or off for a `with` block, and restores it afterwards.

    In the mode, PyTorch's matrix products, softmax, log_softmax, mean, sum, layer_norm, rms_norm
    and scaled_dot_product_attention of CUDA tensors run kernelgate's kernels, in all threads.
    Blocks may be nested.

    Args:
        enabled: Whether the mode is on inside the block.

    Raises:
        RuntimeError: From a call in the mode that has no batch-invariant kernel, such as a
            float64 product. Put that call inside `set_batch_invariant_mode(False)`.

    Example:
        >>> layer, x = torch.nn.Linear(64, 32).cuda(), torch.randn(8, 64, device="cuda")
        >>> with ops.set_batch_invariant_mode():
        ...     torch.equal(layer(x)[:1], layer(x[:1]))
        True
    """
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
            _unregister(_library)
            _library = None
            restore_mask_function()


def _register() -> torch.library.Library:
    keep_originals()
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, route in routes().items():
                library.impl(name, route, "CUDA", allow_override=True)
            for name in COMPILED:
                library.impl(name, partial(_first_call, name), "CUDA", allow_override=True)
            _set_compiled_routes(_loaded_folders, True)
            add_attention_route(library)
    except BaseException:
        _unregister(library)
        raise
    return library


def _unregister(library: torch.library.Library) -> None:
    _set_compiled_routes(_loaded_folders, False)
    library._destroy()


def _first_call(name: str, *args: Any, **kwargs: Any) -> Any:
    folder = COMPILED[name]
    operator_of(folder, name)  # a build may take minutes, so it runs outside the lock
    with _lock:
        if folder not in _loaded_folders:
            _loaded_folders.add(folder)
            _set_compiled_routes({folder}, _library is not None)
    return call_compiled(name, *args, **kwargs)


def _set_compiled_routes(folders: set[str], on: bool) -> None:
    # Straight to the kernel: a tracer or a fake mode around the caller must not see this call.
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    for folder in folders:
        operator_of(folder, "set_routes").redispatch(keys, on)
