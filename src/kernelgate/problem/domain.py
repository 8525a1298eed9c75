"""What a kernel must take beyond a case's plain trials, and the ways in which a trial is varied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

# A little off the middle, or a long sum would cancel to rounding noise.
_NEW_ZERO = 0.45

# exp(128) overflows float32, as a softmax that subtracts no maximum finds.
USUAL_SCALES = (1 / 128, 128.0)


@dataclass(frozen=True)
class FreeSize:
    """Sizes that move together."""

    names: tuple[str, ...]
    smallest: int
    largest: int


@dataclass(frozen=True)
class Domain:
    """The inputs that a kernel must take. Sizes that are not `declared` are guessed from shapes."""

    declared: bool
    sizes: tuple[FreeSize, ...]
    scales: Mapping[str, tuple[float, ...]]  # by input
    views: tuple[str, ...]  # the inputs that may be strided or misaligned
    promised_views: bool  # otherwise a failure on such a view is only a warning
    any_stream: bool
    constants: bool = False  # some parameter starts at one value throughout
    signs: bool = False  # the inputs of `scales` may also take the other sign
    unpromised_values: tuple[str, ...] = ()  # other signs and scales of these give only a warning


@dataclass(frozen=True)
class Change:
    """Keeps zeros, and keeps equal values equal: a matrix stays triangular or symmetric."""

    factor: float = 1
    both_signs: bool = False

    def applied_to(self, values: Tensor) -> Tensor:
        if self.both_signs and values.numel():
            low, high = values.aminmax()
            if low >= 0 or high <= 0:
                moved = (values - low.lerp(high, _NEW_ZERO)).mul_(2 * self.factor)
                return moved.masked_fill_(values == 0, 0)
        if values.is_floating_point() and values.element_size() == 1:  # float8 has no arithmetic
            values = values.float()
        return values * self.factor


@dataclass(frozen=True)
class Variation:
    """Variations with a name share the weights of their trial, and each has inputs of its own."""

    name: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Change] = field(default_factory=dict)
    # `alike` gives equal constants equal values, so that they need not be told apart by name.
    new_constants: Literal["alike", "apart"] | None = None


def constant_key(tensor: Tensor) -> tuple[float, int] | None:
    """Its one value and its size, by which it is known under any name and in any shape."""
    if not tensor.is_floating_point() or not tensor.numel() or tensor.layout != torch.strided:
        return None
    low, high = tensor.detach().aminmax()
    return (float(low), tensor.numel()) if low == high else None
