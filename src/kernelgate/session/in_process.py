"""Runs a task in the caller's process, for Python callables and for `debug`."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch

from kernelgate.errors import MachineError
from kernelgate.machine import choose_device, is_context_lost
from kernelgate.problem.symbol import InMemory
from kernelgate.session.caller_state import keeping_caller_state
from kernelgate.session.dispatch import run_task
from kernelgate.session.options import ACCEPTED, parse_options
from kernelgate.settings import precision
from kernelgate.spec.callables import load_callables
from kernelgate.spec.keywords import KEYWORDS


def run_here(
    task: str, problem: Any, candidate: Any, given: Mapping[str, Any], call: str | None
) -> Any:
    """`given` has the options of the call. For a reference function it has a spec's options too."""
    given, gpu = dict(given), None
    if found := re.fullmatch(r"cuda:(\d+)", str(given.get("device"))):  # as from `x.device`
        given["device"], gpu = "cuda", int(found[1])
    of_spec = {k: given.pop(k) for k in list(given) if k in KEYWORDS and callable(problem)}
    options = parse_options(given, (*ACCEPTED[task], *(KEYWORDS if callable(problem) else ())))
    if options.device != "cpu" and torch.cuda.is_initialized() and is_context_lost("cuda"):
        raise MachineError("an earlier error has ended this process's CUDA context")
    with keeping_caller_state(), ExitStack() as stack:
        if gpu is not None and choose_device("cuda"):
            stack.enter_context(torch.cuda.device(gpu))
        if callable(problem):
            chosen = {name: value for name, value in of_spec.items() if value is not None}
            dtype = options.dtype and precision(options.dtype)
            problem, candidate, own = load_callables(
                problem, candidate, chosen, options.device, dtype
            )
            options = options.model_copy(update={"device": problem.device})
            if own and gpu is None:
                stack.enter_context(torch.cuda.device(own))
        elif callable(candidate):
            candidate = InMemory.of(candidate)
        return run_task(task, problem, candidate, options, call)
