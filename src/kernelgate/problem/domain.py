"""Describes the inputs that a kernel must accept, and how a trial is varied to test them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from kernelgate.problem.fields import is_float8
from kernelgate.problem.special_values import Pattern
from kernelgate.problem.tensors import converted

# The point in the values' range that `both_signs` moves to zero. At exactly the middle, a long sum
# would cancel to rounding noise.
_NEW_ZERO = 0.45

# exp(128) overflows float32, which catches a softmax that does not subtract the maximum.
USUAL_SCALES = (1 / 128, 128.0)

# The layouts that an input may have. The last two are padded, as one part of a larger tensor is.
View = Literal["strided", "transposed", "misaligned", "padded_rows", "padded_outer"]
USUAL_VIEWS: tuple[View, ...] = ("strided", "transposed", "misaligned")
# Two more, which only probes ask for. `sliced` has a gap after every axis, of another width in each
# input. `wide` has a first stride so large that offsets pass 2^31.
ProbeView = Literal[View, "sliced", "wide"]
# Ways to run a kernel other than by a plain call.
Mode = Literal["cuda_graph", "compiles"]
# Other backward passes: with output gradients that are views, or checked for changes, or a second.
Backward = Literal["strided", "expanded", "watched", "twice"]
# The keys of `domain` that each make one kind of probe a promise, or turn it off.
InputKind = Literal[
    "zero_rows",
    "outliers",
    "large_offset",
    "large_values",
    "ties",
    "tiny_values",
    "minus_inf",
    "plus_inf",
    "nan",
    "repeated_indices",
    "sentinels",
]
BackwardKind = Literal["gradient_views", "kept_gradients", "second_backward", "some_gradients"]
Kind = Literal[
    InputKind,
    BackwardKind,
    "empty_batch",
    "other_arguments",
    "edge_arguments",
    "edge_integers",
    "large_sizes",
    "other_sizes",
    "other_dtypes",
    "other_axes",
    "equal_inputs",
    "wide_strides",
    "unset_outputs",
    "later_calls",
    "updated_state",
]


@dataclass(frozen=True)
class FreeSize:
    """A group of sizes that must change together, and their range. All are multiples of `step`."""

    names: tuple[str, ...]
    smallest: int
    largest: int
    step: int = 1


@dataclass(frozen=True)
class Domain:
    """The inputs that a kernel must accept. Unless `declared`, sizes are guessed from shapes."""

    declared: bool
    sizes: tuple[FreeSize, ...]
    scales: Mapping[str, tuple[float, ...]]  # by input
    views: Mapping[str, tuple[View, ...]]  # by input
    promised_views: bool  # otherwise a failure on such a view is only a warning
    any_stream: bool
    may_refuse_views: bool = False  # an exception on a view that is not promised is no fault
    constants: bool = False  # some parameter is initialised to a single value
    signs: bool = False  # the inputs of `scales` may also take the other sign
    unpromised_values: tuple[str, ...] = ()  # other signs and scales of these give only a warning
    modes: tuple[Mode, ...] = ()
    kinds: Mapping[Kind, bool | tuple[str, ...]] = field(default_factory=dict)  # as written
    any_values: tuple[str, ...] = ()  # the inputs with no known structure, which get special values
    # The inputs of whole numbers that may repeat, each with the ends of its range if that is known.
    indices: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The offsets that may hold an empty sequence, each with whether its generator can draw one.
    offsets: Mapping[str, bool] = field(default_factory=dict)
    varied_arguments: tuple[str, ...] = ()  # the inputs that are no tensors, and differ by case
    plain_integers: tuple[str, ...] = ()  # the inputs of `randint` whose range no size bounds
    alike: tuple[tuple[str, str], ...] = ()  # pairs of inputs that are drawn in the same way
    fixed_sizes: tuple[FreeSize, ...] = ()  # the sizes without jitter, each with its one value
    # Whether the inputs can be drawn with these sizes in place of the case's.
    can_draw: Callable[[Mapping[str, int]], bool] = lambda sizes: True


@dataclass(frozen=True)
class Change:
    """Scales an input's values. With `both_signs`, values of one sign are first shifted to both.

    Zeros stay zero and equal values stay equal, so a matrix stays triangular or symmetric. A
    `pattern` is applied instead, if there is one.
    """

    factor: float = 1
    both_signs: bool = False
    pattern: Pattern | None = None
    omitted: bool = False  # the input is None
    replacement: int | float | str | tuple[int, ...] | None = None  # for an input that is no tensor

    def applied_to(self, values: Tensor) -> Tensor:
        if self.pattern:
            return self.pattern.applied_to(values)
        if is_float8(values.dtype):
            return converted(self.applied_to(values.float()), values.dtype)
        if self.both_signs and values.numel():
            low, high = values.aminmax()
            if low >= 0 or high <= 0:
                moved = (values - low.lerp(high, _NEW_ZERO)).mul_(2 * self.factor)
                return moved.masked_fill_(values == 0, 0)
        return values * self.factor

    def applied_to_argument(self, value: Any) -> Any:
        """Flips a flag, and scales a number. A whole number stays whole."""
        if self.omitted or self.replacement is not None:
            return self.replacement
        return not value if isinstance(value, bool) else type(value)(value * self.factor)


@dataclass(frozen=True)
class Form:
    """Gives a drawn input another dtype, or one axis fewer."""

    dtype: torch.dtype | None = None
    dropped_axis: int | None = None

    def applied_to(self, values: Tensor) -> Tensor:
        if self.dropped_axis is not None:
            values = values.select(self.dropped_axis, 0).clone()
        return values.to(self.dtype or values.dtype)


@dataclass(frozen=True)
class Variation:
    """A change to a trial's sizes, input values or constant parameters, or to how it is called.

    A variation with a name keeps the trial's weights, and draws its own inputs.
    """

    name: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Change] = field(default_factory=dict)
    # `alike` gives equal constant parameters the same new values, so their names need not match
    # between models. `apart` gives each its own values.
    new_constants: Literal["alike", "apart"] | None = None
    backward: Backward | None = None
    later_calls: bool = False  # the model runs on other values before the result is used
    forms: Mapping[str, Form] = field(default_factory=dict)
    copies: Mapping[str, str] = field(default_factory=dict)  # inputs that take another's values
    # The spec's tolerance was not chosen for these sizes or dtypes, so only a large error counts.
    loose: bool = False
    # The sizes are far from the case's, so the tolerance adapts as it does to other values.
    far: bool = False

    def with_forms(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {**inputs, **{name: inputs[own].clone() for name, own in self.copies.items()}}
        return inputs | {name: form.applied_to(inputs[name]) for name, form in self.forms.items()}

    @property
    def changes_dtypes(self) -> bool:
        return any(form.dtype for form in self.forms.values())

    @property
    def omitted(self) -> list[str]:
        return [name for name, change in self.values.items() if change.omitted]

    @property
    def patterns(self) -> set[str]:
        return {change.pattern.name for change in self.values.values() if change.pattern}


def constant_key(tensor: Tensor) -> tuple[float, int] | None:
    """Returns the value and the element count of a tensor that holds one value, or else None.

    This identifies a constant parameter in a model that has renamed or reshaped it.
    """
    if not tensor.is_floating_point() or not tensor.numel() or tensor.layout != torch.strided:
        return None
    if is_float8(tensor.dtype):  # quantised data is not varied
        return None
    low, high = tensor.detach().aminmax()
    return (float(low), tensor.numel()) if low == high else None
