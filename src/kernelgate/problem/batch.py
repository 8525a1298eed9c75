"""A batch: the axes of the inputs that count its rows, and other batches made of those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.problem.strides import laid_out_as, overlaps, transposed
from kernelgate.problem.tensors import bits_of

_CHUNK = 1 << 24


@dataclass(frozen=True)
class Batch:
    size: str
    axes: Mapping[str, int]  # by input
    transposed: frozenset[str]  # which the strides of a single row would not show

    def select(self, inputs: Mapping[str, Any], rows: Sequence[int]) -> list[Any]:
        """The arguments for a batch of these rows, in the layout that they had."""
        chosen = dict(inputs)
        for name, axis in self.axes.items():
            tensor = inputs[name].detach()
            picked = tensor.index_select(axis, torch.tensor(rows, device=tensor.device))
            # Rows that overlap, as sliding windows do, cannot hold their values in another order.
            windows = tensor.stride(axis) and overlaps(tensor, axis)
            chosen[name] = picked if windows else laid_out_as(tensor, picked)
            if name in self.transposed:
                chosen[name] = transposed(chosen[name])
        return list(chosen.values())


def row_digests(tensor: Tensor, axis: int, device: str) -> list[int]:
    """A checksum of the bits of each row along `axis`, which two rows share only if they do."""
    bits = _words_of(tensor).to(device).movedim(axis, 0)
    width = bits[:1].numel()
    # Random weights: under regular ones, errors of one bit up and one bit down can cancel.
    source = torch.Generator(device).manual_seed(0)
    weights = torch.randint(1 << 62, (width,), generator=source, device=device) * 2 + 1
    chunks = bits.split(max(_CHUNK // max(width, 1), 1))
    return torch.cat(
        [(rows.reshape(len(rows), width) * weights).sum(1) for rows in chunks]
    ).tolist()


def _words_of(tensor: Tensor) -> Tensor:
    """Its bits in at most 32 at a time, so that a 64-bit checksum has room for each of them."""
    bits = bits_of(tensor)
    return bits.unsqueeze(-1).view(torch.int32) if bits.element_size() > 4 else bits
