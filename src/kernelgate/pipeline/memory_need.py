"""Reserves an evaluation's memory on a shared device, before its workers start."""

import gc
from collections.abc import Sequence
from contextlib import suppress

import torch

from kernelgate.environment import Device
from kernelgate.machine import empty_cache, memory_bytes
from kernelgate.pipeline.completeness import why_not_here
from kernelgate.problem.definition import Case, Problem, Trial
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.tensors import count_bytes
from kernelgate.timing.sharing import reserve
from kernelgate.torch_errors import is_out_of_memory

# Three processes run a model, and the judging one also runs it in float64 and keeps the results.
_PEAKS_IN_AN_EVALUATION = 7
# For the workers, each with its CUDA context and a buffer to flush the L2 cache.
_FIXED_BYTES = {"cuda": 5 << 29, "cpu": 1 << 28}
_SHARE_WHILE_MEASURING = 5
_SMALL_BYTES = 1 << 27


def reserve_memory(problem: Problem, cases: Sequence[Case], seed: int, device: Device) -> None:
    """Calls the reference once for each case, and waits for a multiple of its peak memory."""
    reserve(memory_bytes(device) // _SHARE_WHILE_MEASURING)
    usable = (case for case in cases if not (case.raises or why_not_here(case, device)))
    peaks = [_peak_bytes(problem, Trial(case.name, 0, seed), device) for case in usable]
    free_memory()
    reserve(_FIXED_BYTES[device] + _PEAKS_IN_AN_EVALUATION * max(peaks, default=0))


def free_memory() -> None:
    """Gives back the GPU memory that this process no longer needs."""
    with suppress(RuntimeError):  # a reference may have broken the CUDA context
        if torch.cuda.is_initialized() and torch.cuda.memory_allocated() > _SMALL_BYTES:
            gc.collect()  # models and tracebacks form reference cycles
        empty_cache()


def _peak_bytes(problem: Problem, trial: Trial, device: Device) -> int:
    try:
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        runner = ModelRunner(problem.reference)
        runner.prepare(draw := problem.draw(trial, device))
        result = runner.call(trial.seed_for("call"), problem.cases[trial.case].differentiable)
        if device == "cuda":
            return torch.cuda.max_memory_allocated()
        return draw.nbytes + count_bytes(result.outputs)
    except Exception as error:  # the check meets it again, and reports it
        return memory_bytes(device) if is_out_of_memory(error) else 0
