"""Turns the keyword arguments of `assert_correct` into a `Spec`, which validates them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelgate.errors import InputError
from kernelgate.problem.tolerance import Tolerance
from kernelgate.spec.document import Document, Place
from kernelgate.spec.schema import DomainSection, Properties, Spec
from kernelgate.spec.validation import validate

CASE = "default"

_JITTER = 0.25
_TOP = ("init", "outputs", "in_place", "trials", "baselines", "work", "min_speedup")
# A key of one of these sections may also be given by itself, as in `rtol=1e-3`.
_SECTIONS = {
    "tolerance": [key for key in Tolerance.model_fields if key not in _TOP],
    "domain": list(DomainSection.model_fields),
    "properties": list(Properties.model_fields),
}
KEYWORDS = (
    *("inputs", "sizes", "jitter", *_TOP, *_SECTIONS),
    *(key for keys in _SECTIONS.values() for key in keys),
)


class Keywords(Document):
    """Names a bad option by its keyword, where a file would give a line."""

    def where(self, place: Place) -> str:
        shown = place[2:] if place[:1] == ("cases",) else place
        return f"{'.'.join(map(str, shown)) or 'the options'}:"


def section(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The keys of a section, whether they are given inside it or by themselves."""
    inside = options.get(name, {})
    if not isinstance(inside, Mapping):
        raise InputError(f"{name}: must be a dict, not {inside!r:.60}")
    alone = {key: options[key] for key in _SECTIONS[name] if key in options}
    for key in alone.keys() & inside.keys():
        raise InputError(f"{key} is given twice: by itself, and in {name}")
    return {**inside, **alone}


def spec_of(
    options: Mapping[str, Any], shapes: Mapping[str, Sequence[str]], gradients: Sequence[str]
) -> tuple[Keywords, Spec]:
    """`shapes` has each input's size names. `gradients` are the inputs that require one."""
    sizes, jitter = options.get("sizes", {}), options.get("jitter", {})
    sections = {name: section(options, name) for name in _SECTIONS}
    if isinstance(sizes, Mapping):
        own = jitter if isinstance(jitter, Mapping) else dict.fromkeys(sizes, jitter)
        jitter = {**dict.fromkeys(sizes, _JITTER), **own}
    properties = sections["properties"]
    properties.setdefault("differentiable", gradients)
    if isinstance(properties["differentiable"], str):
        properties["differentiable"] = [properties["differentiable"]]
    if isinstance(checks := properties.get("stochastic"), Mapping):
        properties["stochastic"] = dict.fromkeys(checks, "")  # the loader keeps the functions
    # With no tolerance of the user's, a candidate that is as exact as the reference must pass.
    sections["tolerance"] = sections["tolerance"] or {"allow_reference_error": True}
    value = {
        "version": 1,
        "reference": "",
        "inputs": {name: {"shape": shape, "constant": 0} for name, shape in shapes.items()},
        "trials": 5 if callable(options.get("inputs")) else 1,
        "baselines": ["eager"],
        "jitter": jitter,
        "cases": {CASE: {"sizes": sizes}},
        **sections,
        **{key: options[key] for key in _TOP if key in options},
    }
    document = Keywords(Path(), value)
    return document, validate(document)
