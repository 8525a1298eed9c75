"""Reads JSON of limited size and depth into a model, with errors that name the field."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kernelgate.errors import InputError
from kernelgate.reading import decode, read_up_to, without_duplicate_keys

MAX_BYTES, MAX_DEPTH = 16 << 20, 32
_SHOWN = 10

ModelT = TypeVar("ModelT", bound=BaseModel)


def read_text(path: Path) -> str:
    if len(data := read_up_to(path, MAX_BYTES)) > MAX_BYTES:
        raise InputError.at(path, None, f"it may have at most {MAX_BYTES >> 20} MiB")
    return decode(data).replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """`line` is given if the text is one line of the file."""
    too_deep = InputError.at(path, line, f"nested more than {MAX_DEPTH} levels deep")
    try:
        value = json.loads(text, object_pairs_hook=without_duplicate_keys)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        cause = f"not JSON at column {error.colno}: {error.msg}"
        raise InputError.at(path, line or error.lineno, cause) from None
    except ValueError as error:
        raise InputError.at(path, line, str(error)) from None
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (one for one in level if isinstance(one, dict | list))
        level = [x for one in containers for x in (one.values() if isinstance(one, dict) else one)]
    if any(isinstance(one, dict | list) for one in level):
        raise too_deep
    return value


def validated(model: type[ModelT], value: Any, where: str) -> ModelT:
    """Returns `value` as a `model`. Each line of an error starts with `where` and the field."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        lines = []
        for one in error.errors()[:_SHOWN]:
            cause = one["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if one["type"] == "missing":
                cause = "this field is missing"
            elif one["type"] in ("model_type", "dict_type"):
                cause = f"must be an object, not {one['input']!r:.60}"
            elif one["type"] == "string_pattern_mismatch":
                cause = f"must be one line of text, not {one['input']!r:.60}"
            elif one["type"] != "value_error":
                cause += f" (it is {one['input']!r:.60})"
            field = ".".join(f"{part!s:.60}" for part in one["loc"])
            lines.append(": ".join(filter(None, [where, field, cause])))
        raise InputError("\n".join(lines)) from None


def read_json(model: type[ModelT], path: Path) -> ModelT:
    return validated(model, parse_json(read_text(path), path), str(path))
