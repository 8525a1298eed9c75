"""Keeps a call from disturbing the process that makes it, which may be training a model."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy
import torch

_turn = threading.Lock()


@contextmanager
def taking_turn() -> Iterator[None]:
    """Trials seed the global generators and turn TF32 off, so both are put back afterwards.

    Two calls at once would draw from each other's seeds, and spoil each other's times.
    """
    with _turn, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(numpy.random.set_state, numpy.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:  # reading the state would start CUDA
            undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        # PyTorch refuses to read these once its newer `fp32_precision` switches have been set.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            cudnn = torch.backends.cudnn
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        yield
