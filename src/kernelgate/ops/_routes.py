"""Implements ATen operators with the batch-invariant kernels.

The dispatcher calls them below autograd, so PyTorch's own gradient formulas still apply. The
most frequent ones are written in C++, in the kernels' bindings, and their other forms call those.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch import Tensor

from kernelgate.ops._originals import call_original, overload_of

Route = Callable[..., Tensor]

_MOST_EXPERTS = 4096

# The routes in C++: the folder of kernels that has each, by ATen name.
COMPILED = {
    "mm": "matmul",
    "bmm": "matmul",
    "_softmax": "log_softmax",
    "_log_softmax": "log_softmax",
    "mean.dim": "mean",
    "sum.dim_IntList": "mean",
    "native_layer_norm": "layer_norm",
    "_fused_rms_norm": "layer_norm",
}
# Matrix products that have no batch-invariant kernel. They raise an error in the mode.
_REFUSED = (
    "_scaled_mm",
    "_scaled_mm_v2",
    "_scaled_grouped_mm",
    "_scaled_grouped_mm_v2",
)


@cache
def operator_of(folder: str, name: str) -> Any:
    """Returns an operator of a folder of kernels, which is built first if it has to be."""
    return overload_of(import_module(f"kernelgate.bundled.{folder}.model").kernels, name)


def call_compiled(name: str, *args: Any, **kwargs: Any) -> Any:
    return operator_of(COMPILED[name], name)(*args, **kwargs)


def routes() -> dict[str, Callable[..., object]]:
    """Returns the routes in Python, by ATen name. PyTorch sends `mv` to `addmv_`."""
    table: dict[str, Route] = {"dot": _dot, "vdot": _dot, "_grouped_mm": _grouped_mm}
    table["mean.out"] = partial(_reduce_into, "mean.dim")
    table["sum.IntList_out"] = partial(_reduce_into, "sum.dim_IntList")
    for name in ("mm", "bmm", "_softmax", "_log_softmax"):
        table[f"{name}.out"] = partial(_into, partial(call_compiled, name))
    with_out: dict[str, Route] = {
        "addmm": _addmm,
        "baddbmm": partial(_product, 3),
        "addmv": _addmv,
        "addbmm": _addbmm,
        "_addmm_activation": _addmm_activation,
    }
    for name, route in with_out.items():
        table |= {name: route, f"{name}.out": partial(_into, route)}
    for name in ("addmm", "baddbmm", "addmv", "addbmm"):
        table[f"{name}_"] = partial(_in_place, table[name])
    plain = {"mm": partial(_product, 2, None), "bmm": partial(_product, 3, None)}
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        table[f"{name}.dtype"] = route = partial(_in_dtype, (table | plain)[name])
        table[f"{name}.dtype_out"] = partial(_into, route)
    for name in filter(partial(hasattr, torch.ops.aten), _REFUSED):
        for form in getattr(torch.ops.aten, name).overloads():
            table[f"{name}.{form}".removesuffix(".default")] = partial(_refuse, name)
    return {**table, "topk": _topk}


def _refuse(what: str, *_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        f"batch-invariant mode has no {what}. "
        "Put this call inside `with set_batch_invariant_mode(False):`"
    )


def _product(
    rank: int,
    added: Tensor | None,
    a: Tensor,
    b: Tensor,
    beta: float = 1,
    alpha: float = 1,
    widen: bool = False,
) -> Tensor:
    fused = added is not None and beta == 1 and alpha != 0 and added.shape == b.shape[-1:]
    fused = fused and not widen
    product = operator_of("matmul", "routed")
    result: Tensor = product(rank, a, b, added if fused else None, alpha, widen)
    if alpha == 0:  # as in BLAS, NaN in a term with a zero factor is ignored
        result.zero_()
    if added is None or fused:
        return result
    if added.dtype not in (a.dtype, result.dtype):
        raise RuntimeError(f"matmul: the added tensor must have dtype {a.dtype}, not {added.dtype}")
    added = added.expand(result.shape)
    # A fused bias is added to the rounded product too, so the bits are the same.
    return result.add_(added, alpha=float(beta)) if beta else result


def _addmm(added: Tensor, a: Tensor, b: Tensor, **options: Any) -> Tensor:
    """Takes the shortest way for a linear layer. The dispatcher leaves out default arguments."""
    if options or added.shape != b.shape[-1:]:
        return _product(2, added, a, b, **options)
    result: Tensor = operator_of("matmul", "linear")(a, b, added)
    return result


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return _product(2, None, a[None], b[..., None]).view(())


def _addmv(added: Tensor, matrix: Tensor, vector: Tensor, **scales: Any) -> Tensor:
    return _product(2, added[..., None], matrix, vector[..., None], **scales).squeeze(1)


def _addbmm(added: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
    if a.dim() != 3 or b.dim() != 3 or len(a) != len(b):
        shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
        raise RuntimeError(f"addbmm: a and b must be batches of one size, not of shapes {shapes}")
    return _product(2, added, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


def _addmm_activation(*tensors: Tensor, use_gelu: bool = False, **scales: Any) -> Tensor:
    added, a, b = tensors
    result = _product(2, added, a, b, **scales)
    return torch.nn.functional.gelu(result, approximate="tanh") if use_gelu else result.relu_()


def _grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    if bias is not None or out_dtype not in (None, a.dtype):
        raise RuntimeError("grouped_matmul: as in PyTorch, there is no bias and no other out_dtype")
    if offs is None:
        return _product(3, None, a, b)
    grouped: Route = operator_of("matmul", "grouped")
    # Groups of columns are the transposed product's groups of rows.
    return grouped(b.mT, a.mT, offs).T.contiguous() if a.dim() == 3 else grouped(a, b, offs)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, *rest: bool) -> Any:
    """Of equal scores, the expert with the lowest index wins, whatever the number of tokens."""
    if not (x.dim() and x.is_floating_point() and 0 <= k <= x.size(dim) <= _MOST_EXPERTS):
        return call_original("topk", x, k, dim, largest, *rest)
    ordered = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(one.narrow_copy(dim, 0, k) for one in ordered)


def _reduce_into(name: str, *args: Any, out: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return _into(call_compiled, name, *args, out=out, dtype=dtype or out.dtype)


def _in_dtype(route: Route, *args: Any, **scales: float) -> Tensor:
    """Runs `route` in `out_dtype`, the last argument. A float32 result is the unrounded sum."""
    *tensors, dtype = args
    if dtype not in (torch.float32, tensors[-1].dtype):
        raise RuntimeError(f"matmul: out_dtype must be the operands' or float32, not {dtype}")
    return route(*tensors, widen=dtype != tensors[-1].dtype, **scales)


def _into(route: Route, *args: Any, out: Tensor, **kwargs: Any) -> Tensor:
    result = route(*args, **kwargs)
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}"
        )
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _in_place(route: Route, added: Tensor, *args: Any, **scales: float) -> Tensor:
    return added.copy_(route(added, *args, **scales))
