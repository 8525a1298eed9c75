"""Describes the inputs that a kernel must accept, and how a trial is varied to test them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

# The point in the values' range that `both_signs` moves to zero. At exactly the middle, a long sum
# would cancel to rounding noise.
_NEW_ZERO = 0.45

# exp(128) overflows float32, which catches a softmax that does not subtract the maximum.
USUAL_SCALES = (1 / 128, 128.0)


@dataclass(frozen=True)
class FreeSize:
    """A group of sizes that must change together, and their range."""

    names: tuple[str, ...]
    smallest: int
    largest: int


@dataclass(frozen=True)
class Domain:
    """The inputs that a kernel must accept. Unless `declared`, sizes are guessed from shapes."""

    declared: bool
    sizes: tuple[FreeSize, ...]
    scales: Mapping[str, tuple[float, ...]]  # by input
    views: tuple[str, ...]  # the inputs that may be strided or misaligned
    promised_views: bool  # otherwise a failure on such a view is only a warning
    any_stream: bool
    constants: bool = False  # some parameter is initialised to a single value
    signs: bool = False  # the inputs of `scales` may also take the other sign
    unpromised_values: tuple[str, ...] = ()  # other signs and scales of these give only a warning


@dataclass(frozen=True)
class Change:
    """Scales an input's values. With `both_signs`, values of one sign are first shifted to both.

    Zeros stay zero and equal values stay equal, so a matrix stays triangular or symmetric.
    """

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
    """A change to a trial's sizes, input values or constant parameters.

    A variation with a name keeps the trial's weights, and draws its own inputs.
    """

    name: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Change] = field(default_factory=dict)
    # `alike` gives equal constant parameters the same new values, so their names need not match
    # between models. `apart` gives each its own values.
    new_constants: Literal["alike", "apart"] | None = None


def constant_key(tensor: Tensor) -> tuple[float, int] | None:
    """Returns the value and the element count of a tensor that holds one value, or else None.

    This identifies a constant parameter in a model that has renamed or reshaped it.
    """
    if not tensor.is_floating_point() or not tensor.numel() or tensor.layout != torch.strided:
        return None
    low, high = tensor.detach().aminmax()
    return (float(low), tensor.numel()) if low == high else None
