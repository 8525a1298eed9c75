"""Stops PyTorch from using TF32 or bfloat16 for float32 arithmetic.

PyTorch has two sets of switches for this, a legacy one and a new one. Reading a legacy switch
raises an error while the two sets disagree.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch

from kernelgate._torch_compat import (
    get_float32_precision,
    get_legacy_cudnn_tf32,
    set_float32_precision,
    set_legacy_cudnn_tf32,
    set_legacy_matmul_precision,
    wrap_precision_setters,
)

TF32 = "tf32"  # the code of the warning for a candidate that turns it on

_OPERATIONS = [(b, op) for b in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]
_SWITCHES = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all"), *_OPERATIONS]
_VARIABLES = (
    *("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"),
    *("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE", "MKL_BLAS_COMPUTE_MODE"),
)


@dataclass
class _State:
    holds: int = 0  # how many `unchanged_precision` blocks are running
    turned_on: bool = False


_state = _State()


def uses_tf32() -> bool:
    """Returns whether any switch allows TF32 or bfloat16 in place of float32."""
    return any(get_float32_precision(*switch) in ("tf32", "bf16") for switch in _OPERATIONS)


def has_used_tf32() -> bool:
    """Returns whether a switch has been on at any time since `pin_float32`."""
    return _state.turned_on or uses_tf32()


def pin_float32() -> None:
    """Turns all switches off. cuDNN's is on by default, and would make the reference less exact."""
    _wrap_setters()
    _drop_variables()
    _turn_off()
    _state.turned_on = False


@contextmanager
def keeping_precision() -> Iterator[None]:
    """Turns all switches off, and afterwards restores them and their environment variables."""
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    restore = _suspend()
    try:
        yield
    finally:
        restore()
        os.environ.update(variables)


@contextmanager
def full_float32() -> Iterator[None]:
    """Runs a spec's own code with TF32 off. Attempts to turn it on inside have no effect."""
    _drop_variables()
    restore = _suspend() if uses_tf32() else None
    try:
        with unchanged_precision():
            yield
    finally:
        if restore:
            restore()


@contextmanager
def unchanged_precision() -> Iterator[None]:
    """Runs code with the switches as they are. Attempts to set them inside have no effect."""
    _wrap_setters()
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1
        _drop_variables()


def _drop_variables() -> None:
    """Removes the environment variables that allow lower precision.

    The libraries read them when first used. A value of 0 stays, since it only forbids TF32.
    """
    for name in _VARIABLES:
        if os.environ.get(name, "0") != "0":
            del os.environ[name]


def _turn_off() -> None:
    set_legacy_matmul_precision("highest")
    set_legacy_cudnn_tf32(False)
    _inherit_ieee()


def _inherit_ieee() -> None:
    """Sets the top-level switch to IEEE float32, and makes the others inherit from it.

    Because the others are left unset, each still works as usual if a candidate sets it.
    """
    for switch in _SWITCHES:
        set_float32_precision(*switch, "ieee" if switch[0] == "generic" else "none")


def _suspend() -> Callable[[], None]:
    """Turns all switches off, and returns a function that restores them."""
    new = [(*switch, get_float32_precision(*switch)) for switch in _SWITCHES]
    _inherit_ieee()
    old_matmul = torch.get_float32_matmul_precision()
    try:
        old_cudnn = get_legacy_cudnn_tf32()
    except RuntimeError:  # it disagrees with the new switches, which are off
        old_cudnn = True
    _turn_off()

    def restore() -> None:
        set_legacy_matmul_precision(old_matmul)
        set_legacy_cudnn_tf32(old_cudnn)
        _inherit_ieee()
        for backend, operation, value in new:
            if get_float32_precision(backend, operation) != value:
                set_float32_precision(backend, operation, value)

    return restore


@cache
def _wrap_setters() -> None:
    """Makes PyTorch's setters record any use of TF32, and obey `unchanged_precision`."""

    def wrapped(setter: Callable[..., None]) -> Callable[..., None]:
        def set_unless_held(*arguments: object) -> None:
            if not _state.holds:
                setter(*arguments)
                _state.turned_on = has_used_tf32()

        return set_unless_held

    wrap_precision_setters(wrapped)
