"""A spec's formulas for the bytes and operations of a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from kernelgate.problem.expression import FORM, evaluate, parse
from kernelgate.problem.fields import Section

_LARGEST = 1e30


def _formula(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(FORM)
    parse(str(value))
    return str(value)


Formula = Annotated[str, BeforeValidator(_formula), WithJsonSchema({"type": ["string", "number"]})]


class WorkSection(Section):
    """The least work that any kernel must do in a forward pass.

    A formula may use the case's sizes, and `itemsize` for the bytes in one element.
    """

    bytes: Formula | None = None
    operations: Formula | None = None


@dataclass(frozen=True)
class WorkCounts:
    bytes: int | None = None
    operations: int | None = None


def count(formula: str, values: Mapping[str, int]) -> int:
    if not 0 <= (result := evaluate(formula, values)) <= _LARGEST:
        raise ValueError(f"must come to a number from 0 to {_LARGEST:g}")
    return round(result)
