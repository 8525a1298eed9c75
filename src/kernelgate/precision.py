"""Keeps float32 arithmetic in float32, where PyTorch can be told to use TF32 or bfloat16.

PyTorch has old switches and new ones, and refuses to read the old while the two disagree.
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
    holds: int = 0  # the `full_float32` blocks that are running
    turned_on: bool = False


_state = _State()


def uses_tf32() -> bool:
    """Whether any switch allows TF32 or bfloat16 in place of float32."""
    return any(get_float32_precision(*switch) in ("tf32", "bf16") for switch in _OPERATIONS)


def has_used_tf32() -> bool:
    """Whether a switch has been on since `pin_float32`, even if only inside one call."""
    return _state.turned_on or uses_tf32()


def pin_float32() -> None:
    """Turns all switches off. cuDNN's is on by default, which would blur the reference."""
    _wrap_setters()
    _drop_variables()
    _turn_off()
    _state.turned_on = False


@contextmanager
def keeping_precision() -> Iterator[None]:
    """Turns all switches off, and afterwards puts them and their environment variables back."""
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    restore = _suspend()
    try:
        yield
    finally:
        restore()
        os.environ.update(variables)


@contextmanager
def full_float32() -> Iterator[None]:
    """For a spec's own code: TF32 is off inside, and attempts to turn it on have no effect."""
    _wrap_setters()
    _drop_variables()
    restore = _suspend() if uses_tf32() else None
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1
        _drop_variables()
        if restore:
            restore()


def _drop_variables() -> None:
    """The libraries read these at their first use. A 0 only forbids TF32."""
    for name in _VARIABLES:
        if os.environ.get(name, "0") != "0":
            del os.environ[name]


def _turn_off() -> None:
    set_legacy_matmul_precision("highest")
    set_legacy_cudnn_tf32(False)
    _inherit_ieee()


def _inherit_ieee() -> None:
    """Only the top switch is set, so that each one works as usual for a candidate that sets it."""
    for switch in _SWITCHES:
        set_float32_precision(*switch, "ieee" if switch[0] == "generic" else "none")


def _suspend() -> Callable[[], None]:
    """Turns all switches off, and returns what puts them back."""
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
    def wrapped(setter: Callable[..., None]) -> Callable[..., None]:
        def set_unless_held(*arguments: object) -> None:
            if not _state.holds:
                setter(*arguments)
                _state.turned_on = has_used_tf32()

        return set_unless_held

    wrap_precision_setters(wrapped)
