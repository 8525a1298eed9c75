"""Finds the settings of a spec that have no effect.

A setting is an error if it promises a check that would not be made. The others get a warning.
"""

from collections.abc import Iterator, Mapping, Set

from torch import Tensor

from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.tensors import main_dtype
from kernelgate.problem.tolerance import BoundsByDtype, is_integer
from kernelgate.problem.work import names_in
from kernelgate.record import Finding
from kernelgate.spec.document import Complaint, Document, Place
from kernelgate.spec.inherited import baselines, input_dtype, size_names, work_formulas, work_values
from kernelgate.spec.schema import Spec


def refused_for_draw(
    spec: Spec, name: str, state: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
) -> Iterator[Complaint]:
    """Yields the errors that show only once the tensors of the case `name` have been drawn."""
    case = spec.cases[name]
    dtype, sharing = case.dtype or spec.dtype, [c for c in spec.cases.values() if not c.dtype]
    taken = any(
        input_dtype(spec, one, tensor) == dtype
        for one in ([case] if case.dtype else sharing)
        for tensor in filter(None, (spec.inputs | one.inputs).values())
    )
    in_state, in_inputs = (any(t.is_floating_point() for t in d.values()) for d in (state, inputs))
    if dtype and in_inputs and not (taken or in_state):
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


def unused_settings(document: Document, spec: Spec, output_dtypes: Set[str]) -> list[Finding]:
    """Returns the warnings. `output_dtypes` are those of the checked outputs and gradients."""
    found = [*_rivals(spec), *_sizes(spec), *_tolerances(spec, output_dtypes)]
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


def _sizes(spec: Spec) -> Iterator[Complaint]:
    """Yields the sizes that no case uses. Cases may share sizes through a YAML anchor."""
    used: set[str] = set()
    for case in spec.cases.values():
        inputs = list(filter(None, (spec.inputs | case.inputs).values()))
        if any(one and one.python for one in [*inputs, *(spec.state | case.state).values()]):
            used |= case.sizes.keys()
        holders = [*(one.shape for one in inputs), *(spec.init | case.init).values()]
        used |= {size for _, size in size_names(holders, ())}
        used |= {size for text in work_formulas(spec, case).values() for size in names_in(text)}
    for name, case in spec.cases.items():
        for size in (size for size in case.sizes if size not in used):
            used.add(size)
            yield ("cases", name, "sizes", size), "no shape and no `init` names this size"


def _tolerances(spec: Spec, output_dtypes: Set[str]) -> Iterator[Complaint]:
    """Yields the tolerances that apply to no output.

    The dtypes of inputs count as possible output dtypes, since some cases may not have run.
    """
    tolerance, known = spec.tolerance, set(output_dtypes)
    for case in spec.cases.values():
        inputs = filter(None, (spec.inputs | case.inputs).values())
        named = [case.dtype or spec.dtype, *(input_dtype(spec, case, one) for one in inputs)]
        known |= {dtype for dtype in named if dtype and torch_dtype(dtype).is_floating_point}
    # An `atol` of 1 or more that integer outputs ignore is refused in `correctness.naming`, as its
    # author expects them to be allowed to differ. Any other general tolerance only gets a warning.
    if all(is_integer(torch_dtype(dtype)) for dtype in output_dtypes):
        for key in (key for key in ("atol", "rtol") if getattr(tolerance, key)):
            yield ("tolerance", key), "integers take a tolerance only under `outputs` or `dtypes`"
    sections: dict[Place, BoundsByDtype] = {
        ("tolerance",): tolerance,
        ("tolerance", "gradients"): tolerance.gradients,
        **{("tolerance", "outputs", name): own for name, own in tolerance.outputs.items()},
    }
    for place, section in sections.items():
        for dtype in (dtype for dtype in section.dtypes if dtype not in known):
            yield (*place, "dtypes", dtype), f"no output is {dtype}"
    if tolerance.allow_reference_error and spec.properties.stochastic:
        yield ("tolerance", "allow_reference_error"), "the reference's random values differ"
