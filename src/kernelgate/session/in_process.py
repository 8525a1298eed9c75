"""Runs a task in the caller's process, for Python callables and for `debug`."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch

from kernelgate.errors import MachineError
from kernelgate.machine import is_context_lost
from kernelgate.problem.symbol import InMemory
from kernelgate.session.caller_state import keeping_caller_state
from kernelgate.session.dispatch import run_task
from kernelgate.session.options import ACCEPTED, parse_options
from kernelgate.settings import precision
from kernelgate.spec.callables import CallableLoader
from kernelgate.spec.keywords import KEYWORDS


def run_here(
    task: str, problem: Any, candidate: Any, given: Mapping[str, Any], call: str | None
) -> Any:
    """`given` has the options of the call. For a reference function it has a spec's options too."""
    with keeping_caller_state():
        if not callable(problem):
            candidate = InMemory.of(candidate) if callable(candidate) else candidate
            return run_task(task, problem, candidate, parse_options(given, ACCEPTED[task]), call)
        of_spec = {k: v for k, v in given.items() if k in KEYWORDS and v is not None}
        of_call = {name: value for name, value in given.items() if name not in KEYWORDS}
        options = parse_options(of_call, (*ACCEPTED[task], *KEYWORDS))
        dtype = options.dtype and precision(options.dtype)
        if is_context_lost(
            "cuda" if torch.cuda.is_initialized() and options.device != "cpu" else "cpu"
        ):
            raise MachineError("an earlier error has ended this process's CUDA context")
        loader = CallableLoader(problem, of_spec, options.device, dtype)
        candidate = loader.candidate(candidate) if callable(candidate) else candidate
        options = options.model_copy(update={"device": loader.device})
        with torch.cuda.device(loader.gpu) if loader.gpu else nullcontext():
            return run_task(task, loader.problem(), candidate, options, call)
