"""Keeps a copy of each tensor's memory, to find the values that PyTorch did not write."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from kernelgate.problem.tensors import bits_of, computable, digests

# Takes the values that a kernel wrote and those that were there before, and returns others.
Spoiler = Callable[[Tensor, Tensor], Tensor]

_CHUNK = 1 << 24  # elements at a time, which bounds the temporary memory


@dataclass
class _Shadow:
    dtype: torch.dtype
    copy: UntypedStorage | None = None  # None counts every element as changed


class Shadows:
    """The storages that have been seen and are still alive, each with its expected contents."""

    def __init__(self) -> None:
        self._of: WeakKeyDictionary[UntypedStorage, _Shadow] = WeakKeyDictionary()

    def add(self, tensor: Tensor) -> None:
        self._shadow(tensor)

    def tensors(self) -> list[Tensor]:
        """Returns each storage as a flat tensor."""
        return [_flat(storage, shadow.dtype) for storage, shadow in self._of.items()]

    def accept(self, tensor: Tensor) -> None:
        """Takes the tensor's present values as the expected ones."""
        storage, shadow = tensor.untyped_storage(), self._shadow(tensor)
        if shadow.copy is None or shadow.copy.nbytes() != storage.nbytes():
            shadow.copy = _flat(storage, torch.uint8).clone().untyped_storage()
        else:
            bits_of(_span(shadow.copy, tensor)).copy_(bits_of(_span(storage, tensor)))

    def has_changed(self, tensor: Tensor) -> bool:
        """Returns whether an element of the tensor differs from the expected one."""
        if (copy := self._copy(tensor)) is None:
            return True
        now, then = (
            _empty(one, tensor.dtype).set_(
                one, tensor.storage_offset(), tensor.shape, tensor.stride()
            )
            for one in (tensor.untyped_storage(), copy)
        )
        return not torch.equal(bits_of(now), bits_of(then))

    def has_copy(self, tensor: Tensor) -> bool:
        return self._copy(tensor) is not None

    def spoil(self, tensor: Tensor, spoiler: Spoiler) -> None:
        """Replaces the changed elements of a flat tensor with the spoiler's values."""
        copy = self._copy(tensor)
        before = tensor if copy is None else _span(copy, tensor)
        for now, then in zip(_chunks(tensor), _chunks(before), strict=True):
            changed = slice(None) if copy is None else bits_of(now) != bits_of(then)
            spoiled = spoiler(computable(now)[changed], computable(then)[changed])
            bits_of(now)[changed] = bits_of(spoiled.to(now.dtype))

    def _shadow(self, tensor: Tensor) -> _Shadow:
        shadow = self._of.setdefault(tensor.untyped_storage(), _Shadow(tensor.dtype))
        shadow.dtype = tensor.dtype
        return shadow

    def _copy(self, tensor: Tensor) -> UntypedStorage | None:
        copy = self._shadow(tensor).copy
        fits = copy is not None and copy.nbytes() == tensor.untyped_storage().nbytes()
        return copy if fits else None


def whole(tensor: Tensor) -> Tensor:
    """Returns all of the tensor's storage, as a flat tensor."""
    return _flat(tensor.untyped_storage(), tensor.dtype)


def checksum(tensor: Tensor) -> int:
    """Returns a checksum of the tensor's values, in the order of memory."""
    values = _span(tensor.untyped_storage(), tensor)
    # On a CPU it goes through NumPy, after which the storage could no longer be resized.
    return digests({"": values.clone() if values.is_cpu else values})[""]


def is_neutral(tensor: Tensor) -> bool:
    """Returns whether a flat tensor is all zeros or all ones."""
    return any(all(bool((computable(c) == n).all()) for c in _chunks(tensor)) for n in (0, 1))


def fill_if_blank(tensor: Tensor) -> bool:
    """Gives fixed random values to a flat tensor of floats that has only zeros or poison."""
    if not tensor.is_floating_point() or any(
        computable(c).nan_to_num().any() for c in _chunks(tensor)
    ):
        return False
    source = torch.Generator(tensor.device).manual_seed(0)
    for chunk in _chunks(tensor):
        chunk.copy_(torch.randn(len(chunk), generator=source, device=tensor.device))
    return True


def _shrink(written: Tensor, before: Tensor) -> Tensor:
    """Multiplies each float by 0.5 to 1, and restores what a zero replaced. Integers stay."""
    if not written.is_floating_point():
        return written
    source = torch.Generator(written.device).manual_seed(0)
    factors = 1 - torch.rand(len(written), generator=source, device=written.device) / 2
    return torch.where((written == 0) & before.isfinite(), before, written * factors)


def _rotate(written: Tensor, before: Tensor) -> Tensor:
    return written.roll(1)


def _halve(written: Tensor, before: Tensor) -> Tensor:
    """Halves positive integers. Negative ones stay, since they may be sentinels."""
    if written.is_floating_point():
        return written
    values = written.long()
    return torch.where(values > 0, values // 2, values)


# None makes an index larger than the largest that the kernel wrote, or adds a NaN, which would
# survive a multiplication by zero. The mildest comes first, and usually is the only one needed.
SPOILERS: tuple[Spoiler, ...] = (_shrink, _rotate, _halve)


def _empty(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device)


def _flat(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return _empty(storage, dtype).set_(storage, 0, (storage.nbytes() // dtype.itemsize,), (1,))


def _span(storage: UntypedStorage, tensor: Tensor) -> Tensor:
    """Returns the part of `storage` from the tensor's first element to its last."""
    first = tensor.storage_offset()
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return _flat(storage, tensor.dtype)[first : first + last + 1]


def _chunks(flat: Tensor) -> Iterator[Tensor]:
    yield from (torch.view_as_real(flat).flatten() if flat.is_complex() else flat).split(_CHUNK)
