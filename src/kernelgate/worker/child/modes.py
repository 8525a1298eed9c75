"""Runs the candidate as `cuda_graph` and `compiles` promise that it can be run."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FunctionType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate._torch_compat import OpOverload, TorchDispatchMode
from kernelgate.build import cache
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.model_runner import BoundCall, ModelRunner
from kernelgate.problem.strides import copy_into, has_strides
from kernelgate.problem.tensors import computable, digests, map_tensors, tensors_in
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Status, VerdictError
from kernelgate.spec.given_inputs import is_free


def captured(runner: ModelRunner, problem: Problem) -> BoundCall:
    """Captures the call while its inputs hold other values. The returned call replays the graph."""
    bound, inputs = runner.bind(), tensors_in(runner.inputs)
    own = [one.clone() for one in inputs]
    other = values_for_capture(problem, runner.draw, runner.has_setup)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.no_grad(), torch.cuda.stream(side):
        _load(inputs, other)
        bound()  # the first call may compile, tune and wait
        _load(inputs, other)
        with _refusing_waits():
            bound()
        _load(inputs, other)
        torch.cuda.synchronize()
        with _capturing(graph):
            result = bound()
    torch.cuda.synchronize()
    _load(inputs, own)
    runner.restore_buffers()

    def replay(*arguments: Any) -> Any:
        graph.replay()
        return result

    return replace(bound, function=replay)


def values_for_capture(problem: Problem, draw: TrialData, has_setup: bool) -> list[Tensor]:
    """Returns values for each input tensor, from another draw at the same sizes if possible."""
    own = tensors_in(draw.inputs)
    variation = replace(draw.trial.variation, name=f"{draw.trial.variation.name} capture")
    second = problem.draw(replace(draw.trial, variation=variation), draw.device).inputs
    drawn = tensors_in(second)
    if [one.shape for one in drawn] != [one.shape for one in own]:
        drawn = own
    # A plan holds only for its indices. So may a number such as the longest sequence's length.
    numbers = {name: one for name, one in draw.inputs.items() if isinstance(one, int | float)}
    keeps_indices = has_setup or any(second[name] != one for name, one in numbers.items())

    def choose(ours: Tensor, other: Tensor) -> Tensor:
        if keeps_indices and not ours.is_floating_point():
            return ours.clone()
        same = digests({"": ours}) == digests({"": other})  # the caller gave fixed tensors
        return other / 2 if same and is_free(other) else other.clone()

    return list(map(choose, own, drawn))


def _load(inputs: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, one in zip(inputs, values, strict=True):
        if has_strides(tensor):
            copy_into(tensor, one)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait for the GPU then raises at its own line. In a capture it would break the stream."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # an empty graph shows as wrong values
        graph.capture_begin()
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            with suppress(RuntimeError):  # only a capture that succeeds frees the generator again
                (empty := torch.cuda.CUDAGraph()).capture_begin()
                empty.capture_end()
            raise
        graph.capture_end()


@contextmanager
def compiled_whole(runner: ModelRunner, wrt: Sequence[str]) -> Iterator[BoundCall]:
    """Checks the custom operators, and yields the call under `torch.compile(fullgraph=True)`.

    The block compiles it, so it gets the time limit of a build.
    """
    cache.observer.compiling(True)
    try:
        runner.restore_inputs()
        _check_custom_operators(runner.bind(wrt))
        runner.restore_inputs()
        runner.restore_buffers()
        bound = runner.bind(wrt)
        inner = bound.function

        def call(*arguments: Any) -> Any:
            return inner(*arguments)

        # Dynamo limits the versions of each code object, so every trial gets one of its own.
        own = FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
        options: dict[str, Any] = {
            "fallback_random": True
        }  # it then draws the reference's random numbers
        yield replace(
            bound, function=torch.compile(own, fullgraph=True, dynamic=False, options=options)
        )
    finally:
        cache.observer.compiling(False)


class _CustomCalls(TorchDispatchMode):
    """Keeps the arguments of the first call of each operator that is not PyTorch's own."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: dict[Any, tuple[Any, Any]] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        custom = isinstance(func, OpOverload) and func.namespace not in ("aten", "prims")
        if custom and func not in self.found:
            self.found[func] = map_tensors(_copy, (tuple(args), kwargs or {}))
        return func(*args, **(kwargs or {}))


class _CallsWithAutograd(TorchFunctionMode):
    """Notes the operators that autograd records.

    One that is called only inside an `autograd.Function` needs no backward formula of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self.found: set[Any] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.is_grad_enabled():
            self.found.add(func.overloadpacket if isinstance(func, OpOverload) else func)
        return func(*args, **(kwargs or {}))


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@contextmanager
def _allclose_for_float8() -> Iterator[None]:
    """opcheck finds changed arguments with `torch.allclose`, which cannot take float8."""
    usual = torch.allclose

    def allclose(a: Tensor, b: Tensor, *args: Any, **kwargs: Any) -> bool:
        return usual(computable(a), computable(b), *args, **kwargs)

    with patch.object(torch, "allclose", allclose):
        yield


def _check_custom_operators(bound: BoundCall) -> None:
    recorded, calls = _CallsWithAutograd(), _CustomCalls()
    with torch.set_grad_enabled(bool(bound.leaves)), recorded, calls:
        bound()
    for operator, (args, kwargs) in calls.found.items():
        if operator.overloadpacket not in recorded.found:
            args, kwargs = map_tensors(Tensor.detach, (args, kwargs))
        with torch.enable_grad(), _allclose_for_float8():
            results = torch.library.opcheck(operator, args, kwargs, raise_exception=False)
        for test, error in results.items():
            if isinstance(error, Exception):
                cause = describe(error).partition("\n")[0][:500]
                message = f"{operator} fails {test} of torch.library.opcheck: {cause}"
                raise VerdictError.of(Status.INCORRECT, "opcheck", message)
