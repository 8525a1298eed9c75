"""Calls a candidate on inputs that it must refuse, for a case with `raises`."""

import torch

from kernelgate.build.diagnostics import CompileError
from kernelgate.errors import MachineError
from kernelgate.machine import synchronize
from kernelgate.problem.arguments import ArgumentError
from kernelgate.problem.definition import TrialData
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.tracebacks import describe
from kernelgate.torch_errors import is_bad_address, is_out_of_memory, lacks_gpu
from kernelgate.worker.protocol import Raised


def call_to_raise(runner: ModelRunner, draw: TrialData) -> Raised:
    """Returns what the constructor, `setup` or the call raised. A crash is raised as usual."""
    raised = Raised(names=[], text="")
    try:
        runner.prepare(draw)
        with torch.no_grad():
            runner.bind()()
    except (ArgumentError, CompileError, ImportError, MachineError):
        raise
    except Exception as error:
        needs_gpu = draw.device == "cpu" and lacks_gpu(error)
        if needs_gpu or is_bad_address(error) or is_out_of_memory(error):
            raise
        raised = Raised(names=[kind.__name__ for kind in type(error).__mro__], text=describe(error))
    synchronize(draw.device)  # an error on the GPU is a crash too
    return raised
