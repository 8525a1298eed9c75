"""Keeps enough of a timed call's output to check it later: all of it, unless it is large.

A large output is cut into blocks. Of each block, the smallest value, the largest and a random one
are kept. Random ones alone would miss the few values that matter in a sparse output.
"""

import secrets

import torch
from torch import Tensor

from kernelgate.problem.tensors import bits_of, computable, plain

MOST_WHOLE = 1 << 21  # elements
_BLOCKS = 1 << 16
_AT_ONCE = 1 << 25  # elements

# The whole output, or else flat indices and the values there, with a column for each block.
Excerpt = Tensor | tuple[Tensor, Tensor]


def excerpt_of(output: Tensor, whole: bool) -> Excerpt:
    """Returns a copy. It stays on the output's device, unless it is large and `whole`.

    A copy to the host takes far longer, and changes the time of the next call.
    """
    if (is_small := output.numel() <= MOST_WHOLE) or whole:
        place = output.device if is_small else "cpu"
        return plain(output).to(place, memory_format=torch.contiguous_format, copy=True)
    flat, columns, device = _flat(plain(output)), [], output.device
    source, start = torch.Generator(device).manual_seed(secrets.randbits(62)), 0
    for blocks in _blocks(flat):
        (count, width), ordered = blocks.shape, _ordered(blocks)
        chance = torch.randint(width, (count,), generator=source, device=device)
        firsts = torch.arange(start, start := start + count * width, width, device=device)
        columns.append(torch.stack([ordered.argmin(1), ordered.argmax(1), chance]) + firsts)
    places = torch.cat(columns, 1)
    return places, bits_of(flat)[places].view(flat.dtype)


def completed(excerpt: Excerpt, like: Tensor) -> Tensor:
    """Returns the output that is nearest to `like` among all those with this excerpt."""
    if isinstance(excerpt, Tensor):
        return excerpt.to(like.device)
    result = plain(like).clone(memory_format=torch.contiguous_format)
    flat, (places, values) = _flat(result), excerpt
    parts, values = _blocks(flat), values.to(flat.device)
    fits = values.dtype == flat.dtype and places.shape == values.shape == (3, sum(map(len, parts)))
    # The indices come from a worker, and a wrong one on a GPU would end the CUDA context.
    if not fits or places.min() < 0 or places.max() >= len(flat):
        raise ValueError("an output had another size or dtype")
    for blocks, ends in zip(parts, values.split([len(one) for one in parts], 1), strict=True):
        low, high = _ordered(ends)[:2, :, None]
        # A NaN counts as both ends of its block, and says nothing about the other values.
        nearest = _ordered(blocks).where(low != low, _ordered(blocks).clamp(low, high))
        blocks.copy_(nearest)
    bits_of(flat)[places.to(flat.device)] = bits_of(values)
    return result


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)


def _blocks(flat: Tensor) -> list[Tensor]:
    """Returns matrices with a block in each row. There are several, to limit temporary memory."""
    width = -(-len(flat) // _BLOCKS)
    even = len(flat) - len(flat) % width
    rest = [flat[even:][None]] if even < len(flat) else []
    return [*flat[:even].view(-1, width).split(max(_AT_ONCE // width, 1)), *rest]


def _ordered(values: Tensor) -> Tensor:
    """Returns the values in a dtype that has `argmin` and `clamp`."""
    return computable(values) if values.is_floating_point() else values.long()
