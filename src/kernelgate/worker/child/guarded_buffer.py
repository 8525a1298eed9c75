"""Memory with a band of known bytes on each side, which shows a write outside a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernelgate.problem.strides import span

_BAND_BYTES = 4096

# Huge and finite in every floating-point type: a maximum would pass over NaN.
INPUT_BAND_FILL = 0x7B


class GuardedBuffer:
    """`tensor` has the dtype and device of `like`, and starts `offset` elements past a band."""

    def __init__(
        self,
        label: str,
        like: Tensor,
        strides: Sequence[int],
        fill: int,
        offset: int = 0,
        watch_gaps: bool = False,
    ) -> None:
        self.label, self.fill = label, fill
        elements, size = offset + span(like.shape, strides), like.element_size()
        inner, self._element_bytes = elements * size, None
        if watch_gaps and elements > like.numel():
            steps = (*(step * size for step in strides), 1)
            self._element_bytes = (*like.shape, size), steps, _BAND_BYTES + offset * size
        self._raw = torch.empty(inner + 2 * _BAND_BYTES, dtype=torch.uint8, device=like.device)
        self._raw.fill_(fill)
        # A storage of its own, so that to PyTorch it is a fresh tensor and no view.
        storage = self._raw.untyped_storage()[_BAND_BYTES : _BAND_BYTES + inner]
        self.tensor: Tensor = like.new_empty(0).set_(storage, offset, like.shape, strides)

    def bands(self) -> tuple[Tensor, Tensor]:
        return self._raw[:_BAND_BYTES], self._raw[-_BAND_BYTES:]

    def has_changed_gaps(self) -> bool:
        """The gaps of a view, such as one part of a fused projection, hold others' data."""
        if self._element_bytes is None:
            return False
        changed = self._raw != self.fill
        changed.as_strided(*self._element_bytes).fill_(False)
        return bool(changed.any())


def first_overrun(buffers: Sequence[GuardedBuffer]) -> str | None:
    """Waits for each device once, since on a shared card a wait takes milliseconds."""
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
