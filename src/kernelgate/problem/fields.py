"""Defines the types of a spec's values, and the spellings that each accepts."""

import re
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

Suite = Literal["pr", "nightly"]
BUILT_IN_BASELINES = ("eager", "compile")

_DTYPE_SPELLINGS = {
    "float64": ("fp64", "f64", "double"),
    "float32": ("fp32", "f32", "float"),
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float8_e4m3fn": ("fp8", "e4m3", "fp8_e4m3", "float8_e4m3"),
    "float8_e5m2": ("e5m2", "fp8_e5m2"),
    "float8_e4m3fnuz": (),
    "float8_e5m2fnuz": (),
    "int64": ("i64", "long"),
    "int32": ("i32", "int"),
    "int16": ("i16",),
    "int8": ("i8",),
    "uint8": ("u8",),
    "bool": (),
}
_TEXT = r"[^\0\ud800-\udfff]*"
_DTYPES = {spelt: name for name, others in _DTYPE_SPELLINGS.items() for spelt in (name, *others)}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def dtype_name(value: Any) -> str:
    if name := _DTYPES.get(str(value).lower().removeprefix("torch.")):
        return name
    raise ValueError(f"unknown dtype `{value}`; use one of {', '.join(_DTYPE_SPELLINGS)}")


def short_dtype_name(name: str) -> str:
    """Returns a name such as fp16, which unlike float16 is no part of another dtype's name."""
    return _DTYPE_SPELLINGS[name][0] if "float" in name and "float8" not in name else name


def is_float8(dtype: torch.dtype) -> bool:
    """Such a tensor holds quantised data. PyTorch can convert it, but has no arithmetic for it."""
    return dtype.is_floating_point and dtype.itemsize == 1


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _extent(value: Any) -> Any:
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 20 else value
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0 or value % 1:
        raise ValueError(
            f"must be an expression, a size's name or a whole number, not {value!r:.60}"
        )
    return int(value)


def _or_expression(numbers: TypeAdapter[Any], value: Any) -> Any:
    """Keeps text that is no number as an expression, which is checked against each case's sizes."""
    try:
        float(value if isinstance(value, str) else 0)
    except ValueError:
        return value
    return numbers.validate_python(value)


def _names(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, bool):
        return names
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return tuple(names)
    raise ValueError(f"must be true, false, a name or a list of them, not {value!r:.60}")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _command(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not re.fullmatch(_TEXT, value):
        raise ValueError(f"must be a shell command such as `make -C ..`, not {value!r:.60}")
    return value.strip()


def _by_baseline(value: Any) -> Any:
    return value if isinstance(value, dict) else {"eager": value}


def _times(value: Any) -> Any:
    """Accepts a ratio that is written as `1.5x`."""
    return value.rstrip("xX\N{MULTIPLICATION SIGN}") if isinstance(value, str) else value


def _label(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,39}", value, re.ASCII):
        raise ValueError("a name is a letter and up to 39 more letters, digits or underscores")
    return value


Dtype = Annotated[str, BeforeValidator(dtype_name), WithJsonSchema({"enum": list(_DTYPES)})]
Number = Annotated[float, BeforeValidator(_no_bool)]
Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_bool)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_no_bool)]
Whole = Annotated[int, Field(ge=-(2**53), le=2**53), BeforeValidator(_no_bool)]
Size = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_no_bool)]
TrialCount = Annotated[int, Field(ge=1, le=1000), BeforeValidator(_no_bool)]


def _with_expressions(numbers: Any) -> PlainValidator:
    check = partial(_or_expression, TypeAdapter(numbers))
    return PlainValidator(check, json_schema_input_type=numbers | str)


NumberOrExpression = Annotated[float | str, _with_expressions(Number)]
FiniteOrExpression = Annotated[float | str, _with_expressions(Finite)]
AmountOrExpression = Annotated[float | str, _with_expressions(Amount)]
WholeOrExpression = Annotated[int | str, _with_expressions(Whole)]
SizeOrExpression = Annotated[int | str, _with_expressions(Size)]
Extent = Annotated[str | int, BeforeValidator(_extent)]
Names = Annotated[bool | str | tuple[str, ...], BeforeValidator(_names)]
NameList = Annotated[
    tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=str | tuple[str, ...])
]
ShellCommand = Annotated[str, BeforeValidator(_command)]
Label = Annotated[str, AfterValidator(_label)]
Floors = Annotated[
    dict[str, Annotated[Amount, BeforeValidator(_times)]],
    BeforeValidator(_by_baseline, json_schema_input_type=float | dict[str, float]),
]
