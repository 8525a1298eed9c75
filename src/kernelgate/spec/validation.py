"""Validates a document as a `Spec`, with errors that give the line and the cause."""

import difflib
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kernelgate.errors import InputError
from kernelgate.problem.expression import COMMA_HINT
from kernelgate.problem.fields import Section
from kernelgate.problem.tolerance import Tolerance
from kernelgate.spec.cross_checks import cross_check
from kernelgate.spec.document import Complaint, Document
from kernelgate.spec.matrix import MatrixValueError, expand
from kernelgate.spec.schema import CaseSection, DomainSection, Properties, Spec

_SHOWN = 10
_MARKERS = ("[key]", "[tensor]", "[value]")  # these parts of an error's place are no keys
_OWNERS: dict[str, type[Section]] = {
    "at the top of the spec": Spec,
    "in a case": CaseSection,
    "under `domain`": DomainSection,
    "under `properties`": Properties,
    "under `tolerance`": Tolerance,
}


def validate(document: Document, cross_checked: bool = False) -> Spec:
    """Returns the spec, with a case for each combination of a `matrix`.

    `cross_checked` says that another process has checked each case, which takes most of the time.
    """
    try:
        spec = _completed(document, Spec.model_validate(document.value))
    except (ValidationError, MatrixValueError) as error:
        complaints = _explain_all(error.errors())
    else:
        complaints = [] if cross_checked else list(islice(cross_check(spec), 5 * _SHOWN))
    if complaints:
        complaints.sort(key=lambda complaint: document.line(complaint[0]))
        lines = dict.fromkeys(f"{document.where(place)} {cause}" for place, cause in complaints)
        raise InputError("\n".join(islice(lines, _SHOWN)))
    return spec


def _completed(document: Document, spec: Spec) -> Spec:
    cases = {
        name: case.model_copy(update={"benchmark": False})
        if case.raises and "benchmark" not in case.model_fields_set
        else case
        for name, case in expand(document, spec).items()
    }
    return spec.model_copy(update={"cases": cases, "candidate": spec.candidate or spec.setup})


def _explain_all(errors: list[ErrorDetails]) -> list[Complaint]:
    # A wrong version explains all other errors, so only it is shown. A list is also reported as
    # too short when its items are invalid, so that error is shown only if there is no other.
    version = [e for e in errors if e["loc"] == ("version",) and e["type"] != "missing"]
    causes = [error for error in errors if error["type"] != "too_short"]
    return [_explain(error) for error in (version or causes or errors)[: 5 * _SHOWN]]


def _explain(error: ErrorDetails) -> Complaint:
    place, kind = tuple(part for part in error["loc"] if part not in _MARKERS), error["type"]
    given = repr(error["input"])[:60] if error["input"] is not None else "empty"
    if hint := _sweep_hint(place, error["input"]):
        return place, hint
    if kind == "missing" and error["loc"][-2:] == ("[tensor]", "shape"):
        return place[:-1], "the key `shape` is missing. What is no tensor is passed as {value: ...}"
    if kind == "missing":
        return place[:-1], f"the key `{place[-1]}` is missing"
    if place == ("version",):
        return place, f"this kernelgate reads version 1, not {given}"
    if kind == "extra_forbidden" and place[-2:-1] == ("work",):
        return place, f"unknown key `{place[-1]}`; use `bytes` or `operations`"
    if kind == "extra_forbidden" and str(place[-1]).endswith(")"):
        return place[:-1], f"unknown key `{place[-1]}`; {COMMA_HINT}"
    if kind == "extra_forbidden":
        close = difflib.get_close_matches(str(place[-1]).lower(), _keys(Section), n=1)
        hint = f"; did you mean `{close[0]}`?" if close and close[0] != place[-1] else ""
        return place, f"unknown key `{place[-1]}`{_misplaced(str(place[-1])) or hint}"
    if kind in ("model_type", "dict_type"):
        return place, f"must be a mapping of keys to values, not {given}"
    if kind == "tuple_type":
        return place, f"must be a list such as [a, b], not {given}"
    if kind == "too_short":
        return place, "must not be empty"
    if kind == "value_error":
        return place, error["msg"].removeprefix("Value error, ")
    return place, f"{error['msg'].replace('Input should', 'must')} (it is {given})"


def _misplaced(key: str) -> str:
    owners = [name for name, section in _OWNERS.items() if key in section.model_fields]
    return f"; it belongs {' or '.join(owners)}" if owners else ""


def _keys(section: type[Section]) -> list[str]:
    return [*section.model_fields, *(k for sub in section.__subclasses__() for k in _keys(sub))]


def _sweep_hint(place: tuple[str | int, ...], given: Any) -> str:
    """Shows the form of a matrix to someone who wrote a list for a size or a dtype."""
    is_swept = place[-2:-1] == ("sizes",) or place[-1:] == ("dtype",)
    if not (is_swept and isinstance(given, list)) or "inputs" in place:
        return ""
    values = ", ".join(map(str, given))[:60]
    return f"must be one value. To try several, give the case `matrix: {{{place[-1]}: [{values}]}}`"
