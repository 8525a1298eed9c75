"""Defines the ways to fill a tensor. To add one, write a class and a field of `Generator`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import BeforeValidator, Discriminator, Tag, ValidationError, model_validator

from kernelgate.problem.expression import number
from kernelgate.problem.fields import (
    AmountOrExpression,
    Dtype,
    Extent,
    FiniteOrExpression,
    NumberOrExpression,
    Section,
    SizeOrExpression,
    WholeOrExpression,
    is_float8,
)
from kernelgate.problem.tensors import converted
from kernelgate.spec.document import Place
from kernelgate.spec.values import Scalar, ShortForm


class Distribution(Section):
    def at(self, sizes: Mapping[str, int], shape: Sequence[int]) -> Self:
        """Evaluates its expressions. Raises `ValueError` if it cannot be drawn."""
        if not any(isinstance(value, str) for _, value in self):
            return self
        try:
            return self.model_validate({k: v and number(v, sizes) for k, v in self})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            raise ValueError(f"{''.join(f'`{key}` ' for key in first['loc'])}{cause}") from None

    def fill(self, out: torch.Tensor) -> None:
        raise NotImplementedError


class Normal(Distribution):
    mean: FiniteOrExpression = 0
    std: AmountOrExpression = 1

    def fill(self, out: torch.Tensor) -> None:
        out.normal_(float(self.mean), float(self.std))


class Uniform(Distribution):
    low: FiniteOrExpression = 0
    high: FiniteOrExpression = 1

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.low, self.high
        if not (isinstance(low, str) or isinstance(high, str)) and low >= high:
            raise ValueError("`low` must be below `high`, which is never drawn")
        return self

    def fill(self, out: torch.Tensor) -> None:
        out.uniform_(float(self.low), float(self.high))


class Randint(Uniform):
    low: WholeOrExpression = 0
    high: WholeOrExpression
    distinct: bool = False
    """No number is drawn twice, as for the slots of a cache."""

    def at(self, sizes: Mapping[str, int], shape: Sequence[int]) -> Self:
        own, count = super().at(sizes, shape), torch.Size(shape).numel()
        if own.distinct and count > (available := int(own.high) - int(own.low)):
            raise ValueError(f"{count} distinct numbers cannot be drawn from {available}")
        return own

    def fill(self, out: torch.Tensor) -> None:
        out.random_(low := int(self.low), high := int(self.high))
        if self.distinct:
            out.copy_(_distinct(out.numel(), high - low).view(out.shape) + low)


class Offsets(Distribution):
    """The starts of sequences that lie end to end: 0, then ascending, and last the total."""

    total: SizeOrExpression
    shortest: SizeOrExpression = 1
    """The least length of a sequence. 0 allows empty ones."""

    def at(self, sizes: Mapping[str, int], shape: Sequence[int]) -> Self:
        own = super().at(sizes, shape)
        if len(shape) != 1 or shape[0] < (2 if own.total else 1):
            raise ValueError("`offsets` needs a shape of one more than the sequences: [seqs + 1]")
        if (shape[0] - 1) * int(own.shortest) > int(own.total):
            raise ValueError(
                f"a total of {own.total} is too little for {shape[0] - 1} sequences of at least "
                f"{own.shortest}; `shortest: 0` allows empty ones"
            )
        return own

    def fill(self, out: torch.Tensor) -> None:
        count, total, shortest = len(out) - 1, int(self.total), int(self.shortest)
        out.new_empty(1).random_(total, total + 1)  # raises if the dtype cannot hold the total
        cuts = torch.randint(total - count * shortest + 1, (count + 1,), device="cpu").sort().values
        starts = cuts + shortest * torch.arange(count + 1, device="cpu")
        starts[0], starts[-1] = 0, total
        out.copy_(starts)


def _distinct(count: int, among: int) -> torch.Tensor:
    """Returns different numbers below `among`, in time and memory that depend only on `count`."""
    ascending = torch.randint(among - count + 1, (count,), device="cpu").sort().values
    return (ascending + torch.arange(count, device="cpu"))[torch.randperm(count, device="cpu")]


class Generator(Section):
    """How a tensor's values are drawn. Give exactly one of these keys."""

    normal: Normal | None = None
    uniform: Uniform | None = None
    randint: Randint | None = None
    offsets: Offsets | None = None
    constant: NumberOrExpression | None = None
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

    @property
    def distribution(self) -> Distribution | None:
        return self.normal or self.uniform or self.randint or self.offsets

    def expressions(self, place: Place = ()) -> Iterator[tuple[Place, str]]:
        if isinstance(self.constant, str):
            yield (*place, "constant"), self.constant
        if own := self.distribution:
            at = (*place, type(own).__name__.lower())
            yield from (((*at, key), value) for key, value in own if isinstance(value, str))

    def at(self, sizes: Mapping[str, int], shape: Sequence[int]) -> Distribution | float | None:
        """Returns the distribution or the constant for these sizes. Raises `ValueError`."""
        if self.distribution:
            return self.distribution.at(sizes, shape)
        return None if self.constant is None else number(self.constant, sizes)

    def draw(
        self, shape: Sequence[int], dtype: torch.dtype, device: str, sizes: Mapping[str, int]
    ) -> torch.Tensor:
        drawn_in = torch.float32 if is_float8(dtype) else dtype
        out = torch.empty(tuple(shape), dtype=drawn_in, device=device)
        if isinstance(own := self.at(sizes, shape), Distribution):
            own.fill(out)
        elif own is not None:
            whole = own in (0, 1) if dtype is torch.bool else own % 1 == 0
            if not (whole or dtype.is_floating_point or dtype.is_complex):
                raise ValueError(f"{dtype} cannot hold the constant {own:g}")
            out.fill_(own)
        return converted(out, dtype)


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


def _with_value_key(given: Any) -> Any:
    """Lets `eps: 1e-6` stand for `eps: {value: 1e-6}`."""
    is_section = isinstance(given, dict) and list(given) != ["literal"]
    return given if is_section or isinstance(given, Section) else {"value": given}


def _kind(given: Any) -> str:
    is_value = isinstance(given, Scalar) or (isinstance(given, dict) and "value" in given)
    return "[value]" if is_value else "[tensor]"


AnyInput = Annotated[
    Annotated[Input, Tag("[tensor]")] | Annotated[Scalar, Tag("[value]")],
    Discriminator(_kind),
    BeforeValidator(_with_value_key, json_schema_input_type=Input | Scalar | ShortForm),
]
