"""The arguments that are not tensors: numbers, expressions, None, lists, dtypes and text."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from kernelgate.problem.expression import evaluate, names_in
from kernelgate.problem.fields import Dtype, Section, dtype_name, torch_dtype
from kernelgate.spec.document import Place


def _argument(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_argument(item) for item in value]
    if isinstance(value, dict) and list(value) == ["dtype"]:
        return {"dtype": dtype_name(value["dtype"])}
    if isinstance(value, dict) and list(value) != ["literal"]:
        raise ValueError("a mapping is passed as {literal: {...}}, and a dtype as {dtype: NAME}")
    return value


class DtypeArgument(Section):
    dtype: Dtype


class LiteralArgument(Section):
    literal: Any
    """It is passed as it is written."""


# These two tell the JSON Schema what an argument may be. The first needs no key `value`.
ShortForm = float | bool | str | list[Any] | LiteralArgument | None
Argument = Annotated[
    Any, BeforeValidator(_argument, json_schema_input_type=ShortForm | DtypeArgument)
]


class Scalar(Section):
    value: Argument
    """A number, an expression, true, false, null, a list, {dtype: NAME} or {literal: text}."""


def with_sizes(value: Any, sizes: Mapping[str, int]) -> Any:
    """Returns an argument as it is passed. Raises `ValueError` for a bad expression."""
    if isinstance(value, list | tuple):
        return tuple(with_sizes(item, sizes) for item in value)
    if isinstance(value, dict):
        return torch_dtype(value["dtype"]) if "dtype" in value else value["literal"]
    return evaluate(value, sizes) if isinstance(value, str) else value


def expressions_in(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Yields the expressions in a shape or an argument, each with its place."""
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from expressions_in(item, (*place, index))


def size_names(value: Any, sizes: Mapping[str, object]) -> set[str]:
    """Returns the sizes that a shape or an argument depends on, also through derived `sizes`."""
    found, left = set[str](), [text for _, text in expressions_in(value)]
    while left:
        with suppress(ValueError):
            for name in set(names_in(left.pop(), sizes)) - found:
                found.add(name)
                left += [text for _, text in expressions_in(sizes.get(name))]
    return found


def hint_for_text(text: str) -> str:
    """Says how to pass a word that was taken for a size's name."""
    with suppress(ValueError):
        return f" (a dtype is passed as {{dtype: {dtype_name(text)}}})"
    return " (None is written null)" if text == "None" else " (text is passed as {literal: text})"
