"""The things that get timed: a forward pass, a backward pass, and a plain copy as the yardstick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate.machine import Device, memory_bytes
from kernelgate.spec.subject import Subject, gradients
from kernelgate.spec.tensors import count_bytes, flatten

_COPY_BYTES = 1 << 30


@dataclass(frozen=True)
class Work:
    """`setup` runs before each call and is not timed. It returns the call."""

    setup: Callable[[], Callable[[], object]]
    moved_bytes: int  # each argument read once and each result written once


def forward_work(subject: Subject, model: Callable[..., Any]) -> Work:
    inputs = tuple(subject.inputs.values())
    subject.leaves(())

    def setup() -> Callable[[], object]:
        torch.set_grad_enabled(False)
        return lambda: model(*inputs)

    return Work(setup, subject.draw.nbytes + count_bytes(flatten(setup()())))


def backward_work(subject: Subject, model: Callable[..., Any], wrt: Sequence[str]) -> Work:
    inputs, leaves = tuple(subject.inputs.values()), subject.leaves(wrt)
    torch.set_grad_enabled(True)
    cotangents = subject.cotangents(flatten(model(*inputs)))

    def setup() -> Callable[[], object]:
        outputs = flatten(model(*inputs))
        return lambda: gradients(outputs, cotangents, leaves)

    return Work(setup, subject.draw.nbytes + count_bytes([*cotangents, *leaves.values()]))


def copy_work(device: Device) -> Work:
    source = torch.rand(min(_COPY_BYTES, memory_bytes(device) // 64) // 4, device=device)
    target = torch.empty_like(source)
    return Work(lambda: lambda: target.copy_(source), 2 * source.nbytes)
