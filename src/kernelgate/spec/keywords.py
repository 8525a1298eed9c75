"""Turns the keyword arguments of `assert_correct` into a `Spec`, which validates them."""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelgate.errors import InputError
from kernelgate.problem.arguments import parameters_of
from kernelgate.problem.tolerance import Tolerance
from kernelgate.spec.document import Document, Place
from kernelgate.spec.generators import Generator
from kernelgate.spec.inherited import sizes_of
from kernelgate.spec.matrix import keys_in
from kernelgate.spec.schema import DomainSection, Properties, Spec
from kernelgate.spec.validation import validate
from kernelgate.spec.values import size_names

CASE = "default"

_JITTER = 0.25
_TOP = (
    *("init", "outputs", "in_place", "may_overwrite", "trials"),
    *("baselines", "work", "min_speedup"),
)
_OF_CASE = ("raises", "requires")
_FUNCTIONS = ("setup", "judge")  # the loader keeps these, and the spec only knows that they exist
# A key of one of these sections may also be given by itself, as in `rtol=1e-3`.
_SECTIONS = {
    "tolerance": [key for key in Tolerance.model_fields if key not in _TOP],
    "domain": list(DomainSection.model_fields),
    "properties": list(Properties.model_fields),
}
KEYWORDS = (
    *("inputs", "sizes", "jitter", "matrix", *_TOP, *_OF_CASE, *_FUNCTIONS, *_SECTIONS),
    *(key for keys in _SECTIONS.values() for key in keys),
)


class Keywords(Document):
    """Names a bad option by its keyword, where a file would give a line."""

    def where(self, place: Place) -> str:
        shown = place[2:] if place[:1] == ("cases",) else place
        return f"{'.'.join(map(str, shown)) or 'the options'}:"


def section(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The keys of a section, whether they are given inside it or by themselves."""
    inside = _mapping(options, name)
    alone = {key: options[key] for key in _SECTIONS[name] if key in options}
    for key in alone.keys() & inside.keys():
        raise InputError(f"{key} is given twice: by itself, and in {name}")
    return {**inside, **alone}


def declares_inputs(given: object) -> bool:
    """Whether `inputs` describes its tensors as a YAML spec does."""
    values = given.values() if isinstance(given, Mapping) else ()
    return any(_describes_tensor(value) for value in values)


def first_combination(options: Mapping[str, Any]) -> tuple[dict[str, int], dict[str, Any]]:
    """Returns the sizes of the first case, and its other values from `matrix`."""
    columns, sizes = _columns(options), _written_sizes(options)
    sizes |= {key: columns[key][0] for key in _swept_sizes(options)}
    try:
        return sizes_of(sizes), {key: own[0] for key, own in columns.items() if key not in sizes}
    except ValueError as error:
        raise InputError(f"sizes: {error}") from None


def spec_of(
    options: Mapping[str, Any],
    shapes: Mapping[str, Sequence[str]] | None = None,
    gradients: Sequence[str] = (),
) -> tuple[Keywords, Spec]:
    """`shapes` has each input's size names, unless `inputs` declares them.

    `gradients` are the inputs that require one.
    """
    sizes, jitter, columns = _written_sizes(options), options.get("jitter", {}), _columns(options)
    sections = {name: section(options, name) for name in _SECTIONS}
    free = [name for name, size in sizes.items() if not isinstance(size, str)]
    free += _swept_sizes(options)
    own = jitter if isinstance(jitter, Mapping) else dict.fromkeys(free, jitter)
    properties = sections["properties"]
    properties.setdefault("differentiable", gradients)
    if isinstance(properties["differentiable"], str):
        properties["differentiable"] = [properties["differentiable"]]
    if isinstance(checks := properties.get("stochastic"), Mapping):
        properties["stochastic"] = dict.fromkeys(checks, "")  # the loader keeps the functions
    for name in (name for name in _FUNCTIONS if not callable(options.get(name, callable))):
        raise InputError(f"{name}: must be a function, not {options[name]!r:.60}")
    # With no tolerance of the user's, a candidate that is as exact as the reference must pass.
    sections["tolerance"] = sections["tolerance"] or {"allow_reference_error": True}
    given, matrix = options.get("inputs"), dict(_mapping(options, "matrix"))
    if shapes is None:
        inputs = {name: _declared(value) for name, value in _mapping(options, "inputs").items()}
    else:
        # The matrix's other keys count as inputs here. The loader gives them their meaning.
        others = [key for key in columns if key not in (*free, "dtype", *_mapping(options, "init"))]
        inputs = {name: {"shape": shape, "constant": 0} for name, shape in shapes.items()}
        inputs = {name: one for name, one in inputs.items() if name not in columns}
        inputs |= {key: {"literal": None} for key in others}
        matrix = {keys: _as_literals(keys, rows, others) for keys, rows in matrix.items()}
    case = {"sizes": sizes, "matrix": matrix, **{k: options[k] for k in _OF_CASE if k in options}}
    value = {
        "version": 1,
        "reference": "",
        "inputs": inputs,
        "trials": 5 if callable(given) or shapes is None else 1,
        "baselines": ["eager"],
        "jitter": {**dict.fromkeys(free, _JITTER), **own},
        "cases": {CASE: case},
        **sections,
        **{key: options[key] for key in _TOP if key in options},
        **{key: key for key in _FUNCTIONS if key in options},
    }
    document = Keywords(Path(), value)
    return document, validate(document)


def _mapping(options: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    if not isinstance(given := options.get(name, {}), Mapping):
        raise InputError(f"{name}: must be a dict, not {given!r:.60}")
    return given


def _written_sizes(options: Mapping[str, Any]) -> dict[str, int | str]:
    given = options.get("sizes", {})
    try:
        return {
            n: size if isinstance(size, str) else operator.index(size) for n, size in given.items()
        }
    except (AttributeError, TypeError):
        hint = ". To try several, use `matrix`" if isinstance(given, Mapping) else ""
        raise InputError(
            f"sizes: must be a dict of whole numbers, not {given!r:.60}{hint}"
        ) from None


def _columns(options: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """Returns the values of each key of `matrix`, also of keys that are joined by commas."""
    columns: dict[str, Sequence[Any]] = {}
    for written, rows in _mapping(options, "matrix").items():
        keys = keys_in(str(written))
        try:
            if isinstance(rows, str) or not len(rows):
                raise TypeError
            own = zip(*rows, strict=True) if len(keys) > 1 else [list(rows)]
            columns.update(zip(keys, own, strict=True))
        except (TypeError, ValueError):
            each = f" of {len(keys)} values each" * (len(keys) > 1)
            raise InputError(f"matrix.{written}: must be a list{each}, not {rows!r:.60}") from None
    return columns


def _swept_sizes(options: Mapping[str, Any]) -> list[str]:
    """Returns the keys of `matrix` that hold whole numbers, and that something takes as a size."""
    given, columns = options.get("inputs"), _columns(options)
    texts = [*_texts(options.get("init")), *_texts(options.get("sizes"))]
    texts += _texts(given) if declares_inputs(given) else []
    asked = parameters_of(given) if callable(given) else {}
    takes_any = any(one.kind is one.VAR_KEYWORD for one in asked.values())
    arguments = {*_mapping(options, "init"), *(given if isinstance(given, Mapping) else ())}
    named = {*asked, *size_names(texts, dict.fromkeys(columns, 0))}
    return [
        key
        for key, own in columns.items()
        if all(type(value) is int and value >= 0 for value in own)
        if key in named or (key not in arguments and (takes_any or declares_inputs(given)))
    ]


def _texts(value: object) -> list[str]:
    items = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(items, list | tuple):
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _as_literals(written: str, rows: Sequence[Any], literal: Sequence[str]) -> list[Any]:
    keys = keys_in(written)
    marked = [
        [
            {"literal": value} if key in literal else value
            for key, value in zip(keys, row, strict=True)
        ]
        for row in (rows if len(keys) > 1 else zip(rows, strict=True))
    ]
    return marked if len(keys) > 1 else [value for (value,) in marked]


def _describes_tensor(value: object) -> bool:
    kinds = Generator.model_fields
    return isinstance(value, dict) and "shape" in value and not kinds.keys().isdisjoint(value)


def _declared(value: Any) -> Any:
    """Among declared inputs, any Python object but a dict is passed as it is."""
    return value if isinstance(value, dict) else {"literal": value}
