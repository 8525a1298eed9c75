"""Finds the settings of a spec that have no effect.

A setting is an error if it promises a check that would not be made. The others get a warning.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from kernelgate.problem.expression import names_in
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.symbol import file_of
from kernelgate.problem.tensors import main_dtype
from kernelgate.problem.tolerance import is_integer
from kernelgate.record import Finding, OutputCheck
from kernelgate.spec.document import Complaint, Document, Place
from kernelgate.spec.inherited import (
    baselines,
    expressions,
    input_dtype,
    tensors,
    work_formulas,
    work_values,
)
from kernelgate.spec.schema import Spec
from kernelgate.spec.sources import Sources
from kernelgate.spec.values import size_names


def refused_for_draw(
    spec: Spec, name: str, state: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
) -> Iterator[Complaint]:
    """Yields the errors that show only once the tensors of the case `name` have been drawn."""
    case = spec.cases[name]
    dtype, sharing = case.dtype or spec.dtype, (c for c in spec.cases.values() if not c.dtype)
    takers = (
        input_dtype(spec, one, tensor) == dtype
        for one in ([case] if case.dtype else sharing)
        for tensor in tensors(spec, one).values()
    )
    in_state, in_inputs = (any(t.is_floating_point() for t in d.values()) for d in (state, inputs))
    if dtype and in_inputs and not (in_state or any(takers)):
        cause = (
            "it has no effect, since each input names another dtype and the model has no weights"
        )
        yield ("cases", name, "dtype") if case.dtype else ("dtype",), cause
    itemsize = main_dtype([tensor.dtype for tensor in inputs.values()]).itemsize
    for key, formula in work_formulas(spec, case).items() if case.benchmark else ():
        counted = "itemsize" in names_in(formula) and "itemsize" not in case.sizes
        if counted and work_values(spec, case)["itemsize"] != itemsize:
            at: Place = ("cases", name, "work", key) if getattr(case.work, key) else ("work", key)
            yield at, f"`itemsize` cannot follow the dtype of a generator; write {itemsize} for it"


def unused_settings(
    document: Document, spec: Spec, sources: Sources, checked: Sequence[OutputCheck]
) -> list[Finding]:
    """Returns the warnings. `checked` has the outputs and gradients that were compared."""
    unused = (*_rivals(spec), *_sizes(spec, sources), *_tolerances(spec, checked))
    found = dict.fromkeys((document.written(place), cause) for place, cause in unused)
    return [
        Finding(
            code="unused_setting",
            message=f"{'.'.join(map(str, place))}: it has no effect, since {cause}",
            severity="warning",
            file=str(document.path),
            line=document.line(place),
        )
        for place, cause in found
    ]


def _rivals(spec: Spec) -> Iterator[Complaint]:
    timed = {
        name for case in spec.cases.values() if case.benchmark for name in baselines(spec, case)
    }
    for name in spec.rivals:
        if name not in timed:
            yield ("rivals", name), "no timed case has it among its `baselines`"


def _sizes(spec: Spec, sources: Sources) -> Iterator[Complaint]:
    """Yields the sizes that no case uses. Cases may share sizes through a YAML anchor."""
    used, functions = set[str](), {spec.setup, spec.judge}
    for case in spec.cases.values():
        generators = [*tensors(spec, case).values(), *(spec.state | case.state).values()]
        functions |= {one.python for one in generators if one}
        used |= size_names([text for _, text in expressions(spec, case)], case.sizes)
        used |= {size for text in work_formulas(spec, case).values() for size in names_in(text)}
    # A function may ask for a size by name. A set-up is not imported here, so the text is searched.
    for file in {file_of(sources.symbol(text, ())) for text in functions if text}:
        if file is None:
            return
        used |= set(re.findall(r"\w+", file.read_text(errors="replace")))
    for name, case in spec.cases.items():
        for size in (size for size in case.sizes if size not in used):
            used.add(size)
            yield ("cases", name, "sizes", size), "no expression names this size"


def _tolerances(spec: Spec, checked: Sequence[OutputCheck]) -> Iterator[Complaint]:
    """Yields the tolerances that apply to no output.

    The dtypes of inputs count as possible output dtypes, since some cases may not have run.
    """
    output_dtypes, names = {str(one.dtype) for one in checked}, {one.name for one in checked}
    known, written = set(output_dtypes), {Place(("tolerance",)): spec.tolerance}
    for label, case in spec.cases.items():
        written |= {("cases", label, "tolerance"): case.tolerance} if case.tolerance else {}
        inputs = tensors(spec, case).values()
        named = [case.dtype or spec.dtype, *(input_dtype(spec, case, one) for one in inputs)]
        known |= {dtype for dtype in named if dtype and torch_dtype(dtype).is_floating_point}
    only_integers = bool(checked) and all(is_integer(torch_dtype(dtype)) for dtype in output_dtypes)
    for at, tolerance in written.items():
        # An `atol` of 1 or more that integer outputs ignore is refused in `correctness.naming`, as
        # its author expects them to be allowed to differ. The others only get a warning.
        for key in ("atol", "rtol", "relative_rms") if only_integers else ():
            if getattr(tolerance, key):
                yield (*at, key), "a general tolerance does not apply to integers"
        for keys, section in tolerance.sections():
            for dtype in (dtype for dtype in section.dtypes if dtype not in known):
                yield (*at, *keys, "dtypes", dtype), f"no output is {dtype}"
        if not checked and (tolerance.allows_error or tolerance.bounds_elements):
            yield at, "the judge never calls `close`"
        for name in tolerance.outputs.keys() - names if spec.judge else ():
            if not name.startswith("grad_"):  # gradients are compared without the judge
                cause = f"the judge compares no `{name}`; pass the name to `close`"
                yield (*at, "outputs", name), cause
        if tolerance.allow_reference_error and spec.properties.stochastic:
            yield (*at, "allow_reference_error"), "the reference's random values differ"
