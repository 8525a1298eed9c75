"""Decides how far an output may be from the true value."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import field_validator

from kernelgate.problem.fields import Amount, Dtype, Section, dtype_name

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
    outliers: float = 0  # the share of elements that may be wrong, if they are finite
    reference_factor: float = 2  # errors up to this multiple of the reference's own error pass


class Bounds(Section):
    atol: Amount | None = None
    rtol: Amount | None = None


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
        if (bounds := given.get("bool")) and (bounds.atol or bounds.rtol):
            raise ValueError("a bool is either equal or wrong, so it takes no tolerance")
        return given

    def layers(self, dtype: str) -> list[Bounds]:
        return [self.dtypes.get(dtype, _NO_BOUNDS), self]


_NO_BOUNDS = BoundsByDtype()


class Tolerance(BoundsByDtype):
    """An element passes if its error is at most atol + rtol |truth|. Specific settings win."""

    outputs: dict[str, BoundsByDtype] = {}  # noqa: RUF012
    gradients: BoundsByDtype = BoundsByDtype()
    allow_reference_error: bool = False
    """Also accept errors up to twice the reference's own largest error in the same precision."""

    def of_output(self, name: str, dtype: torch.dtype) -> Allowance:
        return self._resolve(self.outputs.get(name, _NO_BOUNDS), dtype, scaled=False)

    def of_gradient(self, dtype: torch.dtype) -> Allowance:
        return self._resolve(self.gradients, dtype, scaled=True)

    def _resolve(self, own: BoundsByDtype, dtype: torch.dtype, scaled: bool) -> Allowance:
        name = str(dtype).removeprefix("torch.")
        layers = own.layers(name) + self.layers(name)
        default = _DEFAULTS.get(name, _NARROW_DEFAULT)
        if is_integer(dtype):  # the general tolerance does not apply, so indices stay exact
            layers, default = layers[:-1], 0.0
        atol = next((layer.atol for layer in layers if layer.atol is not None), default)
        rtol = next((layer.rtol for layer in layers if layer.rtol is not None), default)
        return Allowance(atol, rtol, self.allow_reference_error, scaled)


class BaselineTolerance(Tolerance):
    """A looser tolerance for baselines, since a spec's own is often tuned to its candidate."""

    def _resolve(self, own: BoundsByDtype, dtype: torch.dtype, scaled: bool) -> Allowance:
        stated = super()._resolve(own, dtype, scaled)
        usual = Tolerance()._resolve(BoundsByDtype(), dtype, scaled)
        atol, rtol = max(stated.atol, usual.atol), max(stated.rtol, usual.rtol)
        return replace(stated, atol=atol, rtol=rtol, reference_error=True, reference_factor=8)
