"""Reports the calls that leave PyTorch: to extensions, custom operators, Triton, Numba, ctypes."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch

from kernelgate._torch_compat import (
    OPERATOR_CLASSES,
    is_pytorchs_operator,
    operator_name,
    without_compiling,
)
from kernelgate.worker.child.kernel_use.observer import Observer

_WITHOUT_KERNELS = sys.stdlib_module_names | {"", "torch", "numpy", "scipy", "triton"}
_TRITON = {
    "triton.runtime.jit": "JITFunction",
    "triton.runtime.interpreter": "InterpretedFunction",
}
_NUMBA = {"numba.core.registry": "CPUDispatcher", "numba.np.ufunc.dufunc": "DUFunc"}
# These give a tensor's memory a second name, so that a write by PyTorch may look like a kernel's.
_ALIASING = ("frombuffer", "asarray", "_from_dlpack", "_to_dlpack", "_to_dlpack_versioned")

Around = Callable[[Any, Callable[[], Any]], Any]  # takes `self`, and makes the call


@contextmanager
def reporting_to(observer: Observer) -> Iterator[None]:
    """Tells the observer of each launch. Code that PyTorch's compilers made does not count."""

    def native(function: object, call: Callable[[], Any]) -> Any:
        return observer.launch(call, caller=sys._getframe(2))

    def operator(function: object, call: Callable[[], Any]) -> Any:
        if (operator_name(function) or "").startswith("_native::"):
            return observer.run_native_operator(call)
        return call() if is_pytorchs_operator(function) else observer.launch(call)

    with ExitStack() as undo:
        wrap = partial(_wrap, undo)
        for owner in ctypes._CFuncPtr.__subclasses__():  # type: ignore[attr-defined]
            wrap(owner, "__call__", native)
        for module in _NUMBA.keys() & sys.modules.keys():
            wrap(getattr(sys.modules[module], _NUMBA[module]), "__call__", native)
        for owner in OPERATOR_CLASSES:
            wrap(owner, "__call__", operator)
        for module in _TRITON.keys() & sys.modules.keys():
            owner = getattr(sys.modules[module], _TRITON[module])
            wrap(owner, "run", lambda _, call: observer.launch_triton(call))
        for script in (torch.ScriptFunction, torch.ScriptMethod):
            wrap(script, "__call__", lambda _, call: observer.run_torchscript(call))
        undo.enter_context(without_compiling())
        undo.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(partial(_on_call, observer))
        yield


@contextmanager
def without_cuda_graphs(observer: Observer) -> Iterator[None]:
    """Runs the code of a graph when it would be captured, where the observer can see it.

    A replay then does nothing, and so leaves the results of that run in place.
    """
    graph, captured = torch.cuda.CUDAGraph, []
    real_replay = graph.replay

    def capture_begin(self: Any, *args: object, **kwargs: object) -> None:
        captured.append(self)
        observer.begin_capture()

    def replay(self: Any) -> None:
        if self not in captured:
            observer.untrusted = "it replays a CUDA graph that outlives the model"
            real_replay(self)
        elif observer.launched and not observer.wrote:
            observer.unclear = "its kernel wrote nothing new when its CUDA graph was captured"

    with ExitStack() as undo:
        _replace(undo, graph, "capture_begin", capture_begin)
        _replace(undo, graph, "capture_end", lambda self: observer.end_capture())
        _replace(undo, graph, "replay", replay)
        yield


def _on_call(observer: Observer, frame: FrameType, event: str, function: Any) -> None:
    """A profile function. Python calls it before and after each call of a C function."""
    if not event.startswith("c_") or observer.paused or observer.in_native_operator:
        return
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, torch.Tensor):
        if event == "c_call" and name in ("numpy", "tolist"):
            observer.read_by_host(owner, shared=name == "numpy")
    elif name in _ALIASING and str(function.__module__).startswith("torch"):
        if observer.device == "cpu":
            observer.untrusted = f"it shares memory through torch's `{name.lstrip('_')}`"
    elif (function.__module__ or "").partition(".")[0] not in _WITHOUT_KERNELS:
        if event == "c_call":
            observer.begin_launch(frame)
        else:
            observer.end_launch(returned=event == "c_return", native=True)


def _wrap(undo: ExitStack, owner: type, name: str, around: Around) -> None:
    original = getattr(owner, name)

    def wrapper(self: object, /, *args: object, **kwargs: object) -> Any:
        return around(self, partial(original, self, *args, **kwargs))

    _replace(undo, owner, name, wrapper)


def _replace(undo: ExitStack, owner: type, name: str, function: object) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, function)
