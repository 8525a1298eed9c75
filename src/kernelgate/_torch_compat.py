"""Every use of PyTorch's private API, so that a new version of PyTorch breaks one file at most."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_cuda(seed: int) -> None:
    """As `torch.cuda.manual_seed_all`, which formats the whole stack if CUDA has not started."""

    def seed_each() -> None:
        for generator in torch.cuda.default_generators:
            generator.manual_seed(seed)

    if torch.cuda.is_initialized():
        seed_each()
    else:
        torch.cuda._lazy_seed_tracker.queue_seed_all(seed_each, [])


@contextmanager
def keeping_queued_cuda_seed() -> Iterator[None]:
    """Until CUDA starts, PyTorch only remembers the last seed. This puts that seed back."""
    tracker, was_started = torch.cuda._lazy_seed_tracker, torch.cuda.is_initialized()
    saved = dict(vars(tracker))
    try:
        yield
    finally:
        vars(tracker).update(saved)
        if torch.cuda.is_initialized() and not was_started:
            torch.cuda.seed_all()
            for seed, _ in filter(None, tracker.get_calls()):
                seed()
