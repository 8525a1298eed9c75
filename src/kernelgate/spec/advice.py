"""Guesses which key of a spec made its reference fail, and gives the form that works."""

import re
from contextlib import suppress

from kernelgate.problem.fields import dtype_name
from kernelgate.spec.inherited import scalars
from kernelgate.spec.schema import Spec


def advice(spec: Spec, label: str, error: str) -> str | None:
    case = spec.cases[label]
    if re.search(r"not implemented for 'Float8|Promotion for Float8", error):
        return "PyTorch has no arithmetic for float8: convert such an input first, with `.float()`"
    if re.search(r"takes .* positional arguments? but", error):
        names = ", ".join(spec.inputs)
        return f"Every key of `inputs` is passed, so it needs the parameters ({names})"
    for name, value in (spec.init | case.init | scalars(spec, case)).items():
        with suppress(ValueError, KeyError, TypeError):
            dtype = dtype_name(value["literal"])
            return f"`{name}` is passed as text; a dtype is written {{dtype: {dtype}}}"
    return None
