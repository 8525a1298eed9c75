"""Keeps PyTorch's own CUDA kernels within reach of the routes that leave some calls to them.

The mode's C++ calls such a kernel as an operator of the same name in `kernelgate_original`.
"""

from functools import partial
from operator import attrgetter
from typing import Any

import torch

_NAMES = ("sum.dim_IntList", "native_layer_norm", "_fused_rms_norm", "topk")
_library = torch.library.Library("kernelgate_original", "FRAGMENT")
_kernels: dict[str, Any] = {}


def overload_of(namespace: Any, name: str) -> Any:
    """Returns an operator by its ATen name, which leaves out `.default`."""
    return attrgetter(name if "." in name else f"{name}.default")(namespace)


def keep_originals() -> None:
    """Notes the kernels that PyTorch has now. Call it before the mode replaces them."""
    for name in _NAMES:
        if name not in _kernels:
            aten = overload_of(torch.ops.aten, name)
            _library.define(str(aten._schema).removeprefix("aten::"))
            _library.impl(name, partial(call_original, name), "CompositeExplicitAutograd")
        _kernels[name] = torch.library.get_kernel(f"aten::{name}", "CUDA")


def call_original(name: str, *args: Any, **kwargs: Any) -> Any:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    return _kernels[name].call_boxed(keys, *args, **kwargs)
