"""Detects out-of-bounds writes with a guard band of known bytes on each side of a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernelgate.problem.strides import span

_BAND_BYTES = 4096

# The bytes around an input, which spoil a result that reads them. Each kind hides from some kernel:
# a maximum can ignore NaN, and a product with zero ignores a large number.
INPUT_BAND_FILLS = {"large": 0x7B, "nan": 0xFF, "zero": 0}


class GuardedBuffer:
    """A tensor between two bands that are filled with the byte `fill`.

    `tensor` has the shape, dtype and device of `like`, and starts `offset` elements after the first
    band.
    """

    def __init__(
        self,
        label: str,
        like: Tensor,
        strides: Sequence[int],
        fill: int,
        offset: int = 0,
        watch_gaps: bool = False,
        slack_bytes: int = 0,
    ) -> None:
        self.label, self.fill = label, fill
        elements, size = offset + span(like.shape, strides), like.element_size()
        inner, self._element_bytes = elements * size, None
        if watch_gaps and elements > like.numel():
            steps = (*(step * size for step in strides), 1)
            self._element_bytes = (*like.shape, size), steps, _BAND_BYTES + offset * size
        used = inner + 2 * _BAND_BYTES
        self._raw = torch.empty(used + slack_bytes, dtype=torch.uint8, device=like.device)[:used]
        self._raw.fill_(fill)
        # With a storage of its own, PyTorch treats it as a new tensor and not as a view.
        storage = self._raw.untyped_storage()[_BAND_BYTES : _BAND_BYTES + inner]
        self.tensor: Tensor = like.new_empty(0).set_(storage, offset, like.shape, strides)

    def refill(self, fill: int) -> None:
        """Gives the bands another byte. That overwrites the tensor too."""
        if fill != self.fill:
            self.fill = fill
            self._raw.fill_(fill)

    def bands(self) -> tuple[Tensor, Tensor]:
        return self._raw[:_BAND_BYTES], self._raw[-_BAND_BYTES:]

    def has_changed_gaps(self) -> bool:
        """Returns whether anything was written between the elements of a strided tensor.

        In real use, as with one slice of a fused projection, those gaps hold other tensors' data.
        """
        if self._element_bytes is None:
            return False
        changed = self._raw != self.fill
        changed.as_strided(*self._element_bytes).fill_(False)
        return bool(changed.any())


def first_overrun(buffers: Sequence[GuardedBuffer]) -> str | None:
    """Describes the first out-of-bounds write that it finds, or returns None.

    All bands of a device are copied together, since each wait takes milliseconds on a shared GPU.
    """
    for device in dict.fromkeys(buffer.tensor.device for buffer in buffers):
        there = [buffer for buffer in buffers if buffer.tensor.device == device]
        bands = torch.stack([band for buffer in there for band in buffer.bands()]).cpu()
        for buffer, pair in zip(there, bands.split(2), strict=True):
            before, after = (pair.numpy() != buffer.fill).any(1)
            if before or after:
                return f"{'past the end' if after else 'before the start'} of {buffer.label}"
            if buffer.has_changed_gaps():
                return f"between the elements of {buffer.label}"
    return None
