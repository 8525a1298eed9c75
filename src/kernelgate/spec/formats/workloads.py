"""Finds and reads the workloads of a definition, and works out their shapes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError, unknown
from kernelgate.problem.expression import extent, names_in
from kernelgate.spec.formats.json_file import parse_json, read_text, validated
from kernelgate.spec.formats.schema import Definition, Trace, Workload

_MAX_WORKLOADS = 10_000


@dataclass(frozen=True)
class Line:
    """One workload, with all its sizes known."""

    workload: Workload
    where: str
    is_trace: bool  # it has flashinfer-bench's form
    sizes: dict[str, int]
    shapes: dict[str, tuple[int, ...]]  # of the inputs and the outputs


def data_set_of(path: Path) -> Path | None:
    """Returns the folder of the flashinfer-bench data set that holds this definition."""
    parents = Path(os.path.normpath(path.absolute())).parents
    return next((one.parent for one in parents if one.name == "definitions"), None)


def read_workloads(path: Path, definition: Definition) -> dict[str, Line]:
    """Returns the workloads of the definition at `path`, by the names of their cases."""
    lines: dict[str, Line] = {}
    for file in (files := _files(path, definition.name)):
        for number, text in enumerate(read_text(file).split("\n"), 1):
            if not text.strip():
                continue
            value, where = parse_json(text, file, number), f"{file}:{number}"
            if is_trace := isinstance(value, dict) and "workload" in value:
                trace = validated(Trace, value, where)
                if trace.definition != definition.name:
                    cause = f"it is for `{trace.definition:.250}`, not `{definition.name}`"
                    raise InputError(f"{where}: definition: {cause}")
            workload = trace.workload if is_trace else validated(Workload, value, where)
            if len(lines) == _MAX_WORKLOADS:
                raise InputError(f"{where}: there may be at most {_MAX_WORKLOADS:,} workloads")
            name = re.sub(r"[^\w-]", "_", workload.uuid, flags=re.ASCII)[:80]
            while name in lines:
                name += f"-{number}"
            _check_inputs(definition, workload, where)
            sizes = _sizes(path, definition, workload, where)
            lines[name] = Line(workload, where, is_trace, sizes, _shapes(path, definition, sizes))
    if not lines:
        raise InputError.at(files[0], None, "it has no workload")
    return lines


def _files(path: Path, name: str) -> list[Path]:
    if (beside := path.with_name("workload.jsonl")).is_file():
        return [beside]
    listed = (root / "workloads").rglob("*.jsonl") if (root := data_set_of(path)) else ()
    if found := sorted(one for one in listed if one.stem == name and one.is_file()):
        return found
    cause = (
        f"no workloads were found: neither {beside}, nor {name}.jsonl in a data set's workloads/"
    )
    raise InputError.at(path, None, cause)


def _check_inputs(definition: Definition, workload: Workload, where: str) -> None:
    for name, given in workload.inputs.items():
        if name not in definition.inputs:
            raise InputError(f"{where}: inputs: {unknown('input', name[:60], definition.inputs)}")
        if given.type == "custom" and not definition.custom_inputs_entrypoint:
            cause = "it is `custom`, but the definition has no `custom_inputs_entrypoint`"
            raise InputError(f"{where}: inputs.{name}: {cause}")


def _sizes(path: Path, definition: Definition, workload: Workload, where: str) -> dict[str, int]:
    sizes, axes = {}, definition.axes
    for name in (name for name in workload.axes if name not in axes):
        raise InputError(f"{where}: axes: {unknown('axis', name[:60], axes)}")
    for name, axis in axes.items():
        if axis.type == "const":
            sizes[name] = axis.value or 0
        elif axis.type == "var":
            if name not in workload.axes:
                raise InputError(f"{where}: axes.{name}: this field is missing")
            sizes[name] = workload.axes[name]
    for name in (name for name, axis in axes.items() if axis.type == "expr"):
        sizes[name] = _extent(str(axes[name].expression), sizes, f"{path}: axes.{name}.expression")
    return sizes


def _shapes(
    path: Path, definition: Definition, sizes: dict[str, int]
) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(_extent(one, sizes, f"{path}: {key}.{name}.shape") for one in own.shape or ())
        for key, operands in (("inputs", definition.inputs), ("outputs", definition.outputs))
        for name, own in operands.items()
    }


def _extent(text: str | int, sizes: dict[str, int], where: str) -> int:
    try:
        for name in names_in(text, sizes) if isinstance(text, str) else ():
            if name not in sizes:
                raise ValueError(unknown("axis", name, sizes))
        return extent(text, sizes)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
