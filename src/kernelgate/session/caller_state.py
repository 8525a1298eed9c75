"""Saves what a run in the caller's process changes, and puts it back afterwards."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy
import torch

from kernelgate._torch_compat import keeping_queued_cuda_seed, without_recompile_limit
from kernelgate.build import inline
from kernelgate.precision import keeping_precision

_lock = threading.RLock()  # the state belongs to the process, so two threads must take turns


@contextmanager
def keeping_caller_state() -> Iterator[None]:
    """Covers the random generators, the TF32 switches, autograd's mode and `load_inline`."""
    with (
        _lock,
        _keeping_generators(),
        keeping_precision(),
        without_recompile_limit(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        try:
            yield
        finally:
            inline.give_back()


@contextmanager
def _keeping_generators() -> Iterator[None]:
    python, array = random.getstate(), numpy.random.get_state()
    states = [
        (one, one.get_state()) for one in (torch.default_generator, *torch.cuda.default_generators)
    ]
    try:
        with keeping_queued_cuda_seed():
            yield
    finally:
        random.setstate(python)
        numpy.random.set_state(array)
        with suppress(torch.AcceleratorError):  # the candidate has ended the CUDA context
            for generator, state in states:
                generator.set_state(state)
