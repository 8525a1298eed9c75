"""Defines the ways to fill a tensor. To add one, write a class and a field of `Generator`."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import model_validator

from kernelgate.problem.fields import Amount, Dtype, Extent, Finite, Number, Section, Whole


class Normal(Section):
    mean: Finite = 0
    std: Amount = 1

    def fill(self, out: torch.Tensor) -> None:
        out.normal_(self.mean, self.std)


class Uniform(Section):
    low: Finite = 0
    high: Finite = 1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`, which is never drawn")
        return self

    def fill(self, out: torch.Tensor) -> None:
        out.uniform_(self.low, self.high)


class Randint(Uniform):
    low: Whole = 0
    high: Whole

    def fill(self, out: torch.Tensor) -> None:
        out.random_(self.low, self.high)


class Generator(Section):
    """How a tensor's values are drawn. Give exactly one of these keys."""

    normal: Normal | None = None
    uniform: Uniform | None = None
    randint: Randint | None = None
    constant: Number | None = None
    python: str | None = None
    """A function of the reference's file, or `file.py:function`."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name_takes_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return data | {key: {} for key in ("normal", "uniform") if data.get(key, 0) is None}

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in Generator.model_fields) != 1:
            raise ValueError(f"needs exactly one of {', '.join(Generator.model_fields)}")
        return self

    def draw(self, shape: Sequence[int], dtype: torch.dtype, device: str) -> torch.Tensor:
        out = torch.empty(tuple(shape), dtype=dtype, device=device)
        if random := self.normal or self.uniform or self.randint:
            random.fill(out)
        elif self.constant is not None:
            whole = self.constant in (0, 1) if dtype is torch.bool else self.constant % 1 == 0
            if not (whole or dtype.is_floating_point or dtype.is_complex):
                raise ValueError(f"{dtype} cannot hold the constant {self.constant:g}")
            out.fill_(self.constant)
        return out


class Input(Generator):
    shape: tuple[Extent, ...]
    dtype: Dtype | None = None
    transposed: bool = False
    """Stored with its last two axes swapped, as `weight.T` is."""

    @model_validator(mode="after")
    def _has_two_axes_to_swap(self) -> Self:
        if self.transposed and len(self.shape) < 2:
            raise ValueError("`transposed` needs a shape of two or more axes")
        return self
