"""Decides how far an output may be from the true value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import field_validator

from kernelgate.problem.expression import number
from kernelgate.problem.fields import AmountOrExpression, Dtype, Section, Size, dtype_name

_DEFAULTS = {"float64": 1e-9, "complex128": 1e-9, "float32": 1e-4, "complex64": 1e-4}
_NARROW_DEFAULT = 1e-2


def is_integer(dtype: torch.dtype) -> bool:
    """Returns whether the dtype is an integer type or bool."""
    return not (dtype.is_floating_point or dtype.is_complex)


@dataclass(frozen=True)
class Allowance:
    """The tolerance that applies to one output or gradient."""

    atol: float
    rtol: float
    reference_error: bool
    scaled: bool = False  # atol grows with the truth's root mean square, where that is above 1
    capped: bool = True  # atol is limited to a share of the largest true value
    # The share of elements that may differ where rounding errors move the reference as far.
    unstable: float = 0
    only_defined: bool = False  # an element that is NaN or overflows in the reference is left out
    atol_follows_size: bool = False  # atol shrinks with the truth's root mean square below 1
    default_atol: bool = False  # the user wrote no atol
    unwritten: bool = False  # the user wrote no bound, and no `allow_reference_error`
    exact: bool = False  # the user wrote that no error is allowed
    reference_factor: float = 2  # errors up to this multiple of the reference's own error pass
    steps: int | None = None  # an element this many representable values away passes too
    relative_rms: float | None = None
    elementwise: bool = True  # false if `relative_rms` has replaced atol and rtol


class Bounds(Section):
    atol: AmountOrExpression | None = None
    rtol: AmountOrExpression | None = None
    relative_rms: AmountOrExpression | None = None
    """A bound on the error's root mean square, divided by the truth's."""
    steps: Size | None = None
    """How many representable values an element may be from the rounded truth."""

    @property
    def bounds_elements(self) -> bool:
        return (self.atol, self.rtol, self.steps) != (None, None, None)

    @property
    def allows_error(self) -> bool:
        return bool(self.atol or self.rtol or self.relative_rms or self.steps)


class BoundsByDtype(Bounds):
    dtypes: dict[Dtype, Bounds] = {}  # noqa: RUF012 (pydantic copies it)

    @field_validator("dtypes", mode="before")
    @classmethod
    def _each_once(cls, given: Any) -> Any:
        names = [dtype_name(key) for key in given] if isinstance(given, dict) else []
        for name in (name for name in dict.fromkeys(names) if names.count(name) > 1):
            raise ValueError(f"{name} is given twice, in two spellings")
        return given

    @field_validator("dtypes")
    @classmethod
    def _none_for_bool(cls, given: dict[str, Bounds]) -> dict[str, Bounds]:
        if (bounds := given.get("bool")) and bounds.allows_error:
            raise ValueError("a bool is either equal or wrong, so it takes no tolerance")
        return given


class Tolerance(BoundsByDtype):
    """An element passes if its error is at most atol + rtol |truth|. Specific settings win."""

    outputs: dict[str, BoundsByDtype] = {}  # noqa: RUF012
    """By the name of an output, or of a gradient as grad_NAME."""
    gradients: BoundsByDtype = BoundsByDtype()
    allow_reference_error: bool = False
    """Also accept errors up to twice the reference's own largest error in the same precision."""

    def sections(self) -> Iterator[tuple[tuple[str, ...], BoundsByDtype]]:
        """Yields each part that holds bounds, with its keys."""
        yield (), self
        yield ("gradients",), self.gradients
        yield from ((("outputs", name), own) for name, own in self.outputs.items())


@dataclass(frozen=True)
class TrialTolerance:
    """The tolerances of one trial. `written` has the case's, if any, and then the spec's.

    Baselines get at least the default tolerance, since a spec's is often tuned to its candidate.
    """

    written: Sequence[Tolerance]
    sizes: Mapping[str, int] = field(default_factory=dict)
    for_baseline: bool = False

    @property
    def allow_reference_error(self) -> bool:
        return self.for_baseline or bool(self._written_about_the_reference)

    @property
    def _written_about_the_reference(self) -> bool | None:
        key = "allow_reference_error"
        own = (one.allow_reference_error for one in self.written if key in one.model_fields_set)
        return next(own, None)

    def of_output(self, name: str, dtype: torch.dtype) -> Allowance:
        return self._resolve(name, dtype, is_gradient=False)

    def of_gradient(self, name: str, dtype: torch.dtype) -> Allowance:
        """`name` is that of the input or the parameter."""
        return self._resolve(f"grad_{name}", dtype, is_gradient=True)

    def _resolve(self, name: str, dtype: torch.dtype, is_gradient: bool) -> Allowance:
        kind = str(dtype).removeprefix("torch.")
        default = 0.0 if is_integer(dtype) else _DEFAULTS.get(kind, _NARROW_DEFAULT)
        layers = list(self._layers(name, dtype, is_gradient))
        norm = next((i for i, one in enumerate(layers) if one.relative_rms is not None), None)
        # `relative_rms` hides the bounds on elements that are less specific than it is.
        first = next((i for i, one in enumerate(layers) if one.bounds_elements), None)
        elementwise = norm is None or (first is not None and first <= norm)
        steps = layers[first].steps if elementwise and first is not None else None

        def value(key: str, among: Sequence[Bounds], otherwise: float) -> float:
            found = (own for one in among if (own := getattr(one, key)) is not None)
            return float(number(next(found, otherwise), self.sizes))

        # So does `steps`, and it has no default atol and rtol beside it.
        among = [] if not elementwise or first is None else layers[first:]
        among, usual = (among, default) if steps is None else (among[:1], 0.0)
        atol, rtol = value("atol", among, usual), value("rtol", among, usual)
        allowance = Allowance(
            *(atol, rtol, self.allow_reference_error, is_gradient),
            steps=steps,
            relative_rms=None if norm is None else value("relative_rms", layers, 0),
            elementwise=elementwise,
            default_atol=bool(usual) and elementwise and all(one.atol is None for one in among),
            unwritten=first is None and norm is None and self._written_about_the_reference is None,
            exact=first is not None and not (atol or rtol or steps),
        )
        if is_integer(dtype) and steps is not None:
            allowance = replace(allowance, atol=max(atol, steps), steps=None)
        if not self.for_baseline:
            return allowance
        atol, rtol = max(allowance.atol, default), max(rtol, default)
        return replace(allowance, atol=atol, rtol=rtol, reference_factor=8, default_atol=False)

    def _layers(self, name: str, dtype: torch.dtype, is_gradient: bool) -> Iterator[Bounds]:
        """Yields the bounds that apply, the most specific first."""
        kind = str(dtype).removeprefix("torch.")
        for general in self.written if dtype is not torch.bool else ():
            for own in (general.outputs.get(name), is_gradient and general.gradients, general):
                if own and kind in own.dtypes:
                    yield own.dtypes[kind]
                if own and is_integer(dtype):  # so that indices stay exact
                    atol = None if own is general else own.atol
                    yield Bounds.model_construct(atol=atol, steps=own.steps)
                elif own:
                    yield own
