"""Reads one tensor from a safetensors file: a header's length, a JSON header, and the bytes."""

import math
from pathlib import Path

import numpy
import torch
from pydantic import BaseModel

from kernelgate.errors import InputError, unknown
from kernelgate.problem.fields import Size
from kernelgate.spec.formats.json_file import MAX_BYTES, parse_json, validated

_CODES = {
    "float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "int64": "I64", "int32": "I32",
    "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL",
}  # fmt: skip


class _Entry(BaseModel):
    dtype: str
    shape: tuple[Size, ...]
    data_offsets: tuple[Size, Size]


def read_tensor(path: Path, key: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Raises `InputError` unless the file has a tensor `key` of this shape and dtype."""
    with path.open("rb") as file:
        if (length := int.from_bytes(start := file.read(8), "little")) > MAX_BYTES:
            hint = ". Run `git lfs pull`" if start == b"version " else ""
            raise InputError.at(path, None, f"not a safetensors file{hint}")
        header = parse_json(file.read(length).decode(errors="replace"), path)
    if key not in (keys := header if isinstance(header, dict) else {}):
        raise InputError.at(path, None, unknown("tensor", key, keys))
    entry = validated(_Entry, header[key], f"{path}: {key}")
    code = _CODES.get(str(dtype).removeprefix("torch."))
    if (entry.dtype, entry.shape) != (code, shape):
        cause = f"{key} is {entry.dtype} {list(entry.shape)}, not {code} {list(shape)}"
        raise InputError.at(path, None, cause)
    (first, end), size = entry.data_offsets, math.prod(shape) * dtype.itemsize
    if end - first != size or 8 + length + end > path.stat().st_size:
        raise InputError.at(path, None, f"{key}: the file does not hold its {size} bytes")
    if not size:
        return torch.zeros(shape, dtype=dtype)
    data = numpy.fromfile(path, numpy.uint8, size, offset=8 + length + first)
    return torch.from_numpy(data).view(dtype).reshape(shape)
