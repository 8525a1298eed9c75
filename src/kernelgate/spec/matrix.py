"""Expands each `matrix` into a case for every combination of its values."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from kernelgate.problem.fields import Dtype, SizeOrExpression, short_dtype_name
from kernelgate.record import MatrixPoint
from kernelgate.spec.document import Document, Place
from kernelgate.spec.generators import AnyInput, Input
from kernelgate.spec.inherited import expressions, scalars
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.values import Argument, Scalar, size_names

MOST_COMBINATIONS = 10_000
_MOST_CASES = 50_000
TWO_DTYPES = "`dtype` is both the case's and an argument. Write a case for each dtype instead"

_VALUES: dict[str, TypeAdapter[Any]] = {
    "dtype": TypeAdapter(Dtype),
    "sizes": TypeAdapter(SizeOrExpression),
    "inputs": TypeAdapter(AnyInput),
    "init": TypeAdapter(Argument),
}


class Combination(CaseSection):
    """One case of a matrix."""

    point: MatrixPoint


class MatrixValueError(Exception):
    def __init__(self, place: Place, error: ValidationError) -> None:
        self._place, self._error = place, error

    def errors(self) -> list[ErrorDetails]:
        return [one | {"loc": (*self._place, *one["loc"])} for one in self._error.errors()]


@dataclass(frozen=True)
class _Choice:
    """One value of one key of a matrix. It goes into `section` of the case."""

    section: str
    key: str
    value: Any

    @property
    def shown(self) -> int | str:
        if self.section == "sizes" and isinstance(self.value, int):
            return self.value
        return short_dtype_name(self.value) if self.section == "dtype" else _text(self.value)


def point_of(case: CaseSection) -> MatrixPoint | None:
    return case.point if isinstance(case, Combination) else None


def keys_in(written: str) -> list[str]:
    """Splits a key of a matrix, in which commas join the names that vary together."""
    return [key.strip() for key in written.split(",")]


def expand(document: Document, spec: Spec) -> dict[str, CaseSection]:
    """Returns the spec's cases, and tells `document` which case each new one comes from."""
    counts = {name: math.prod(map(len, case.matrix.values())) for name, case in spec.cases.items()}
    for name in (name for name, count in counts.items() if count > MOST_COMBINATIONS):
        cause = f"it has {counts[name]:,} combinations, and the limit is {MOST_COMBINATIONS:,}"
        raise document.error(("cases", name, "matrix"), cause)
    if (total := sum(counts.values())) > _MOST_CASES:
        raise document.error(("cases",), f"there are {total:,}, and the limit is {_MOST_CASES:,}")
    cases: dict[str, CaseSection] = {}
    for name, case in spec.cases.items():
        if not case.matrix:
            cases[name] = case
        for label, one in _combinations(document, spec, name) if case.matrix else ():
            if label in cases or label in spec.cases:
                cause = f"two cases would be named {label}; is a value there twice?"
                raise document.error(("cases", name, "matrix"), cause)
            cases[label], document.origins[label] = one, name
    return cases


def _combinations(document: Document, spec: Spec, name: str) -> Iterator[tuple[str, Combination]]:
    case = spec.cases[name]
    axes = [list(_axis(document, spec, name, keys)) for keys in case.matrix]
    keys = [choice.key for axis in axes for choice in axis[0]]
    for key in (key for key in keys if keys.count(key) > 1):
        raise document.error(("cases", name, "matrix"), f"`{key}` is there twice")
    for chosen in product(*axes):
        choices = [one for row in chosen for one in row]
        fields: dict[str, Any] = dict(case) | {"matrix": {}}
        for one in choices:
            own = one.section == "dtype"
            fields[one.section] = one.value if own else fields[one.section] | {one.key: one.value}
        point = MatrixPoint(name=name, values={one.key: one.shown for one in choices})
        yield (
            _label(point),
            Combination.model_construct(case.model_fields_set, **fields, point=point),
        )


def _axis(document: Document, spec: Spec, name: str, written: str) -> Iterator[list[_Choice]]:
    """Yields the choices for one key of a matrix, or for several that are joined by commas."""
    case, keys = spec.cases[name], keys_in(written)
    at: Place = ("cases", name, "matrix", written)
    sections = {key: _section(spec, case, key) for key in keys}
    if "dtype" in keys and "dtype" in (*spec.inputs, *spec.init, *case.init):
        raise document.error(at, TWO_DTYPES)
    for key, section in sections.items():
        if case.dtype if section == "dtype" else key in getattr(case, section):
            raise document.error(at, f"the case also sets `{key}` outside its matrix")
    for index, row in enumerate(case.matrix[written]):
        values = row if len(keys) > 1 else [row]
        if not isinstance(values, list | tuple) or len(values) != len(keys):
            raise document.error((*at, index), f"must be a list of {len(keys)} values")
        try:
            yield [
                _Choice(section, key, _VALUES[section].validate_python(_like(spec, key, value)))
                for (key, section), value in zip(sections.items(), values, strict=False)
            ]
        except ValidationError as error:
            raise MatrixValueError((*at, index), error) from None


def _section(spec: Spec, case: CaseSection, key: str) -> str:
    """A key is the dtype, or else a size, or else an input or a key of `init`."""
    if key == "dtype":
        return key
    texts = [text for _, text in expressions(spec, case)]
    is_size = key in case.sizes or key in size_names(texts, {key: 0})
    arguments = {"inputs": spec.inputs, "init": spec.init | case.init}
    return next((s for s, names in arguments.items() if key in names and not is_size), "sizes")


def _like(spec: Spec, key: str, value: Any) -> Any:
    """Takes a word as text or as a dtype, if the spec's own value for the key is one."""
    usual = (spec.init | scalars(spec, CaseSection.model_construct())).get(key)
    if key == "dtype" or not (isinstance(value, str) and isinstance(usual, dict)):
        return value
    marked = dict.fromkeys(usual, value)
    return {"value": marked} if key in spec.inputs else marked


def _label(point: MatrixPoint) -> str:
    """The name does not depend on the order of keys or values, and pytest's `-k` can match it."""
    values: Mapping[str, int | str] = point.values
    parts = [f"{key}_{values[key]}" for key in sorted(values) if key != "dtype"]
    return "-".join([point.name, *parts, *([str(values["dtype"])] if "dtype" in values else [])])


def _text(value: Any) -> str:
    if isinstance(value, Input):
        keys = value.model_dump(exclude_defaults=True, exclude={"shape"})
        drawn = [
            f"{key}_{_text(own)}".rstrip("_")
            for key, own in keys.items()
            if own != {} or key != "normal"
        ]
        return "_".join([_text(value.shape) or "tensor", *drawn])
    if isinstance(value, Scalar):
        return _text(value.value)
    if isinstance(value, dict) and "dtype" in value:
        return short_dtype_name(value["dtype"])
    if isinstance(value, dict) and "literal" in value:
        return _text(value["literal"])
    if isinstance(value, dict):
        return "_".join(
            f"{_text(key)}_{_text(item)}" for key, item in sorted(value.items(), key=str)
        )
    if isinstance(value, list | tuple):
        return "x".join(map(_text, value))
    if isinstance(value, bool | None):
        return str(value).lower()
    plain = str(getattr(value, "__name__", value)).replace("*", "x").replace(" ", "")
    return re.sub(r"[^\w.+/-]+", "_", plain.replace("/", "_over_"))[:60]
