"""Detects that a problem file has changed PyTorch's functions or global settings."""

import torch

from kernelgate.worker.child.tamper import without_pytorch_wrappers


class TorchState:
    """A snapshot of PyTorch's functions and global settings.

    After a change, this process must not evaluate another problem: its reference would run with the
    change, and its workers without.
    """

    def __init__(self) -> None:
        self._settings, self._functions = _global_settings(), _functions()

    def has_changed(self) -> bool:
        kept = self._functions.items() <= _functions().items()
        return not kept or _global_settings() != self._settings


def _functions() -> dict[tuple[int, str], int]:
    """Returns the ids of the functions that a problem file might replace. Imports may add more."""
    return {
        (id(owner), name): id(without_pytorch_wrappers(value))
        for owner in (torch, torch.Tensor, torch.nn, torch.nn.functional)
        for name, value in vars(owner).items()
        if callable(value)
    }


def _global_settings() -> list[object]:
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_num_threads(),
        torch.backends.cudnn.enabled,
        torch.backends.cudnn.benchmark,
        torch.backends.cudnn.deterministic,
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction,
        *(
            getattr(torch.backends.cuda, f"{name}_sdp_enabled")()
            for name in ("flash", "mem_efficient", "math", "cudnn")
        ),
    ]
