"""Builds new batches from the rows of a batch, to check batch invariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.problem.strides import laid_out_as, overlaps, transposed
from kernelgate.problem.tensors import bits_of
from kernelgate.threads import one_thread_if_small

_CPU_CHUNK, _GPU_CHUNK = 1 << 17, 1 << 24  # elements. On a CPU, the products stay in the cache


@dataclass(frozen=True)
class Batch:
    """A size that counts the rows of a batch, and the axis that it has in each input."""

    size: str
    axes: Mapping[str, int]  # by input
    transposed: frozenset[str]  # these inputs are named because one row's strides cannot show it
    step: int = 1  # the number of rows must be a multiple of this

    def select(self, inputs: Mapping[str, Any], rows: Sequence[int]) -> list[Any]:
        """Returns the arguments for a batch of these rows, in their original memory layout."""
        chosen = dict(inputs)
        for name, axis in self.axes.items():
            chosen[name] = slices_of(inputs[name], axis, rows, name in self.transposed)
        return list(chosen.values())


def slices_of(tensor: Tensor, axis: int, indices: Sequence[int], swapped: bool) -> Tensor:
    """Returns a copy of these slices in the tensor's layout. `swapped` says it is transposed."""
    tensor = tensor.detach()
    picked = tensor.index_select(axis, torch.tensor(indices, device=tensor.device))
    # Overlapping rows, such as sliding windows, cannot keep that layout when reordered.
    windows = tensor.stride(axis) and overlaps(tensor, axis)
    picked = picked if windows else laid_out_as(tensor, picked)
    return transposed(picked) if swapped else picked


def row_digests(tensor: Tensor, axis: int, device: str) -> list[int]:
    """Returns a checksum of the bits of each row along `axis`."""
    bits = _words_of(tensor).to(device).movedim(axis, 0)
    width = bits[:1].numel()
    # The weights are random, because with regular ones two opposite one-bit errors can cancel.
    source = torch.Generator(device).manual_seed(0)
    weights = torch.randint(1 << 62, (width,), generator=source, device=device) * 2 + 1
    chunks = bits.split(max((_GPU_CHUNK if bits.is_cuda else _CPU_CHUNK) // max(width, 1), 1))
    with one_thread_if_small(_CPU_CHUNK):
        sums = [(rows.reshape(len(rows), width) * weights).sum(1) for rows in chunks]
    return torch.cat(sums).tolist()


def _words_of(tensor: Tensor) -> Tensor:
    """Returns the bits as integers of at most 32 bits, so that a 64-bit checksum loses none."""
    bits = bits_of(tensor)
    return bits.unsqueeze(-1).view(torch.int32) if bits.element_size() > 4 else bits
