"""Names the reference's outputs, and checks the spec's `outputs` and `tolerance` against them."""

from collections import Counter
from collections.abc import Sequence

import torch

from kernelgate.errors import unknown
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Kind, Layout
from kernelgate.problem.tensors import tensors_in
from kernelgate.problem.tolerance import is_integer


def name_outputs(problem: Problem, reference: CallResult, draw: TrialData) -> list[str]:
    """Returns the outputs' names. Raises `InputError` if the spec does not match the outputs."""
    if not reference.outputs and all(tensor.numel() for tensor in tensors_in(draw.inputs)):
        raise problem.error(("reference",), "the reference returns no tensor to compare with")
    returned = _returned_names(problem, reference.layout)
    uses = Counter([*returned, *draw.in_place])
    names = [name if uses[name] == 1 else f"output{i}" for i, name in enumerate(returned)]
    names += draw.in_place
    dtypes = dict(zip(names, (output.dtype for output in reference.outputs), strict=True))
    _check_tolerance(problem, dtypes)
    return names


def _returned_names(problem: Problem, layout: Layout) -> list[str]:
    """Names an output by its dict key or field name. `outputs` names the others, in order."""
    paths = {leaf.index: path for path, leaf in layout.leaves("tensor", "number")}
    own = {index: _own_name(path) for index, path in paths.items()}
    declared, count = problem.outputs, len(paths)
    if not declared:
        return [own[i] or ("output" if count == 1 else f"output{i}") for i in range(count)]
    if len(declared) != count:
        cause = f"`outputs` names {len(declared)}, and the reference gives {count}"
        raise problem.error(("outputs",), cause)
    last = {index: name.rpartition(".")[2] for index, name in own.items()}
    uses = Counter(last.values())
    names = {i: name for i, name in last.items() if name in declared and uses[name] == 1}
    names |= {index: name for index, name in own.items() if name in declared}
    unnamed = [index for index in paths if index not in names]
    spare = [name for name in declared if name not in names.values()]
    if unnamed != sorted(unnamed):  # the dict is not written in the order of its sorted keys
        keys = [name for name in own.values() if name]
        raise problem.error(
            ("outputs",),
            f"a dict's outputs are named by its keys: {unknown('key', spare[0], keys)}",
        )
    names |= zip(unnamed, spare, strict=False)
    return [names[index] for index in range(count)]


def _own_name(path: Sequence[tuple[Kind, str]]) -> str:
    """Returns a name such as `stats.mean` or `output1.mean`, or "" if the path has only tuples."""
    if all(kind == "tuple" for kind, _ in path):
        return ""
    name = ".".join(key.strip("'") for _, key in path)
    return f"output{name}" if path[0][0] == "tuple" else name


def _check_tolerance(problem: Problem, dtypes: dict[str, torch.dtype]) -> None:
    tolerance = problem.tolerance
    for name, bounds in tolerance.outputs.items():
        place = ("tolerance", "outputs", name)
        if dtypes.get(name) is torch.bool and (bounds.atol or bounds.rtol):
            raise problem.error(place, f"`{name}` is bool, so it is either equal or wrong")
        if name not in dtypes and name not in problem.in_place:
            raise problem.error(place, unknown("output", name, dtypes) + " (`outputs` names them)")
    allowed = [tolerance.of_output(name, dtype).atol for name, dtype in dtypes.items()]
    only_integers = bool(dtypes) and all(map(is_integer, dtypes.values()))
    # An `atol` of 1 or more was meant to let integers differ, which it does not do. Any other
    # general tolerance on integer outputs is harmless, and gets a warning in `spec.unused`.
    if (tolerance.atol or 0) >= 1 and only_integers and not any(allowed):
        cause = "it is for floating-point outputs, but all are integers. Set their tolerance"
        raise problem.error(("tolerance", "atol"), f"{cause} under `outputs` or `dtypes`")
