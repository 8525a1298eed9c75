"""Times a function on the caller's own tensors, for the `kernel_benchmark` fixture."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kernelgate.environment import Device
from kernelgate.machine import choose_device
from kernelgate.problem.tensors import count_bytes, tensors_in
from kernelgate.record import Benchmark, Contender
from kernelgate.spec.given_inputs import extents_of
from kernelgate.timing.callables import time_calls
from kernelgate.timing.gpu_lock import gpu_lock


def time_functions(
    functions: Mapping[Contender, Callable[..., Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    device: str,
) -> tuple[Any, Benchmark, Device]:
    """Returns what the candidate's first call returned, the times, and the device of the clock.

    With `auto`, that is the GPU if an argument or the result is there. A call with no tensors,
    such as a closure, is timed on the GPU if this process has started CUDA.
    """
    calls = {name: partial(function, *args, **kwargs) for name, function in functions.items()}
    result = calls["candidate"]()
    inputs = {f"input{index}": value for index, value in enumerate(args)} | dict(kwargs)
    tensors = tensors_in([inputs, result])
    gpus = [tensor.device for tensor in tensors if tensor.is_cuda]
    if device == "auto":
        device = "cuda" if gpus or (not tensors and torch.cuda.is_initialized()) else "cpu"
    chosen = choose_device(device)
    with torch.cuda.device(gpus[0]) if gpus else nullcontext(), gpu_lock(chosen):
        benchmark = time_calls(calls, chosen)
    timed = {"sizes": extents_of(inputs), "moved_bytes": count_bytes(tensors), "dtype": None}
    return result, benchmark.model_copy(update=timed), chosen
