"""Holds the uses of PyTorch's private API, so that a new PyTorch needs changes only here.

The exceptions are `ops` and `build.derivatives`, which applications import without the harness.
Importing this module must stay quick, and must not start CUDA.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch._decomp import decomposition_table
from torch._library.custom_ops import CustomOpDef
from torch.autograd.graph import _engine_run_backward
from torch.distributions import Distribution
from torch.overrides import _get_current_function_mode_stack, has_torch_function
from torch.utils import _python_dispatch, _pytree
from torch.utils._device import DeviceContext

OpOverload = torch._ops.OpOverload
# Each call of an operator from Python goes through `__call__` of one of these.
OPERATOR_CLASSES: tuple[Any, ...] = (OpOverload, torch._ops.OpOverloadPacket)
TorchDispatchMode = _python_dispatch.TorchDispatchMode
tree_leaves = _pytree.tree_leaves
decomposition_of = decomposition_table.get  # an operator written with simpler ones
disable_dynamo = _disable_dynamo  # imports Dynamo only when the wrapped function is first called

DYNAMO_MODULE = "torch._dynamo"
COMPILED_PREFIX = "_orig_mod."  # `torch.compile` adds it to the names of a module's parameters
SET_GRAD_ENABLED = "torch._set_grad_enabled"  # its name as a `TorchFunctionMode` sees it
SPIN_FUNCTION = "_sleep"  # the function of `torch.cuda` that `spin_gpu` calls
MODULE_CONTAINERS = ("_parameters", "_buffers", "_modules")  # attributes of every `nn.Module`

# These are the original functions, which `wrap_precision_setters` does not affect.
get_float32_precision = torch._C._get_fp32_precision_getter
set_float32_precision = torch._C._set_fp32_precision_setter
set_legacy_matmul_precision = torch._C._set_float32_matmul_precision
get_legacy_cudnn_tf32 = torch._C._get_cudnn_allow_tf32
set_legacy_cudnn_tf32 = torch._C._set_cudnn_allow_tf32

_OWN_NAMESPACES = {
    *("aten", "prim", "prims", "rngprims", "profiler", "sparse", "inductor", "_native"),
    *("mkl", "mkldnn", "mkldnn_prepacked", "onednn", "quantized", "_quantized", "quantization"),
    *("c10d", "_c10d_functional", "symm_mem", "static_runtime", "torchvision"),
}

# Every way to change the float32 precision from Python calls one of these.
_PRECISION_SETTERS = (
    *("_set_fp32_precision_setter", "_set_float32_matmul_precision"),
    *("_set_cublas_allow_tf32", "_set_cudnn_allow_tf32"),
)


class DispatchModeWithoutDynamo(TorchDispatchMode):
    """A dispatch mode that does not import Dynamo, which takes seconds.

    PyTorch usually imports it to keep it from tracing `__torch_dispatch__`. A mode that may meet
    compiled code derives from `UntracedDispatchMode`.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class UntracedDispatchMode(DispatchModeWithoutDynamo):
    """A mode under which compiled code runs as usual. A subclass defines `_dispatch`."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Keeps torch.compile from falling back to eager, so the checked code is the timed code."""
        return True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if DYNAMO_MODULE in sys.modules:
            return _untraced(self._dispatch, func, args, kwargs or {})
        return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@disable_dynamo
def _untraced(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@contextmanager
def without_compiling() -> Iterator[None]:
    """Runs compiled functions eagerly, so that a mode sees into them."""
    loaded = DYNAMO_MODULE in sys.modules
    with torch.compiler.set_stance("force_eager") if loaded else nullcontext():
        yield


def named_arguments(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns all arguments of a call that a dispatch mode sees, the default ones too."""
    defaults = {one.name: one.default_value for one in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def wrap_precision_setters(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Replaces each function that sets the float32 precision with `wrap(function)`."""
    for name in _PRECISION_SETTERS:
        setattr(torch._C, name, wrap(getattr(torch._C, name)))
    # This property stored the original setter when PyTorch was imported.
    vars(type(torch.backends.cudnn))["allow_tf32"].setter = torch._C._set_cudnn_allow_tf32


def has_run_inductor() -> bool:
    """Whether torch.compile has loaded its default compiler."""
    return "torch._inductor.compile_fx" in sys.modules


def is_warming_compiled_graph() -> bool:
    """Whether torch.compile is running code once, before it captures that code as a CUDA graph.

    It then takes memory from the graph's pool, and raises if anything else keeps that memory.
    """
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if not (trees and torch._C._is_key_in_tls("tree_manager_containers")):
        return False
    manager = trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    return manager is not None and torch.cuda.current_stream() == manager.stream


def on_setting_cudnn_benchmark(notice: Callable[[bool], None]) -> None:
    """Calls `notice` with each new value of `torch.backends.cudnn.benchmark`."""
    usual = torch._C._set_cudnn_benchmark

    def setter(value: bool) -> None:
        usual(value)
        notice(value)

    torch._C._set_cudnn_benchmark = setter  # type: ignore[assignment]
    vars(type(torch.backends.cudnn))["benchmark"].setter = setter


def spin_gpu(cycles: int) -> None:
    """Queues a kernel that keeps the current stream busy for this many clock cycles."""
    torch.cuda._sleep(cycles)


def backend_dispatch_keys(on_gpu: bool) -> torch.DispatchKeySet:
    """Returns the keys with which `redispatch` goes straight to the CUDA or CPU kernel."""
    keys = torch._C.DispatchKey
    return torch._C.DispatchKeySet(keys.CUDA if on_gpu else keys.CPU)


def has_active_mode() -> bool:
    """Returns whether a function or dispatch mode is active, other than a default device's."""
    modes = [m for m in _get_current_function_mode_stack() if type(m) is not DeviceContext]
    return bool(modes or torch._C._len_torch_dispatch_stack())


def version_of(tensor: torch.Tensor) -> int:
    """Returns the counter that each in-place operation on the tensor increases."""
    return tensor._version


def operator_name(function: Any) -> str | None:
    """Returns `namespace::name` for an operator, one of its overloads, or a `custom_op`."""
    if isinstance(function, CustomOpDef):
        function = function._opoverload
    if isinstance(function, OpOverload):
        function = function.overloadpacket
    return function._qualified_op_name if isinstance(function, OPERATOR_CLASSES) else None


def is_pytorchs_operator(function: Any) -> bool:
    """Returns false for an operator that an extension or `torch.library` has added."""
    return (operator_name(function) or "aten").partition("::")[0] in _OWN_NAMESPACES


def operator_signatures(function: Any) -> Iterator[inspect.Signature]:
    """Yields a signature for each overload of an operator or of a built-in function of PyTorch."""
    name = operator_name(function)
    if inspect.isbuiltin(function) and (function.__module__ or "").partition(".")[0] == "torch":
        name = f"aten::{function.__name__}"
    kind = inspect.Parameter
    for schema in torch._C._jit_get_schemas_for_operator(name) if name else ():
        with suppress(ValueError):  # an argument may be named like a keyword of Python
            yield inspect.Signature(
                [
                    kind(
                        "input" if one.name == "self" else one.name,
                        kind.KEYWORD_ONLY if one.kwarg_only else kind.POSITIONAL_OR_KEYWORD,
                        default=one.default_value if one.has_default_value() else kind.empty,
                    )
                    for one in schema.arguments
                ]
            )


def distributions_validate_arguments() -> bool:
    return Distribution._validate_args


@contextmanager
def without_recompile_limit() -> Iterator[None]:
    """Lets a compiled function meet many shapes, where Dynamo would fall back to eager or raise.

    The new versions would count against the limit afterwards, so Dynamo's caches are then cleared.
    """
    if (dynamo := sys.modules.get(DYNAMO_MODULE)) is None:
        yield
        return
    counts = dynamo.utils.counters["stats"]
    before = counts["unique_graphs"]
    try:
        with dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20):
            yield
    finally:
        if counts["unique_graphs"] > before:
            dynamo.reset()


def seed_cuda(seed: int) -> None:
    """Seeds every GPU. `torch.cuda.manual_seed_all` is slow before CUDA has started.

    That function formats the whole Python stack each time it queues a seed.
    """

    def seed_each() -> None:
        for generator in torch.cuda.default_generators:
            generator.manual_seed(seed)

    if torch.cuda.is_initialized():
        seed_each()
    else:
        torch.cuda._lazy_seed_tracker.queue_seed_all(seed_each, [])


@contextmanager
def keeping_queued_cuda_seed() -> Iterator[None]:
    """Afterwards restores the seed that PyTorch has queued for when CUDA starts.

    PyTorch remembers only the last seed. If CUDA starts inside, the restored seed is applied.
    """
    tracker, was_started = torch.cuda._lazy_seed_tracker, torch.cuda.is_initialized()
    saved = dict(vars(tracker))
    try:
        yield
    finally:
        vars(tracker).update(saved)
        if torch.cuda.is_initialized() and not was_started:
            with suppress(torch.AcceleratorError):  # an error inside has ended the context
                torch.cuda.seed_all()
                for seed, _ in filter(None, tracker.get_calls()):
                    seed()


def gradients_of(
    outputs: tuple[torch.Tensor, ...],
    inputs: tuple[torch.Tensor, ...],
    cotangents: tuple[torch.Tensor, ...],
    keep_graph: bool,
) -> Sequence[torch.Tensor | None]:
    """`torch.autograd.grad` with `allow_unused`. That imports SymPy, which takes half a second."""
    unusual = any(
        one.is_nested or one.shape != own.shape
        for one, own in zip(outputs, cotangents, strict=True)
    )
    if unusual or has_torch_function(outputs + inputs):
        return torch.autograd.grad(outputs, inputs, cotangents, keep_graph, allow_unused=True)
    found: Sequence[torch.Tensor | None] = _engine_run_backward(
        outputs, cotangents, keep_graph, False, inputs, True, accumulate_grad=False
    )
    return found
