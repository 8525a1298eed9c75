"""Names the reference's outputs, and checks the spec's `outputs` and `tolerance` against them."""

from collections import Counter
from collections.abc import Sequence

import torch

from kernelgate.errors import unknown
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.expression import number
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Kind, Layout
from kernelgate.problem.tensors import tensors_in
from kernelgate.problem.tolerance import Tolerance, is_integer


def name_outputs(problem: Problem, reference: CallResult, draw: TrialData) -> list[str]:
    """Returns the outputs' names. Raises `InputError` if the spec does not match the outputs."""
    if not reference.outputs and all(tensor.numel() for tensor in tensors_in(draw.inputs)):
        raise problem.error(("reference",), "the reference returns no tensor to compare with")
    returned = _returned_names(problem, reference.layout)
    uses = Counter([*returned, *draw.in_place])
    names = [name if uses[name] == 1 else f"output{i}" for i, name in enumerate(returned)]
    names += draw.in_place
    dtypes = dict(zip(names, (output.dtype for output in reference.outputs), strict=True))
    case = problem.cases[draw.trial.case]
    gradients = {f"grad_{name}" for name in case.differentiable}
    if case.tolerance:
        _check_tolerance(problem, draw, case.tolerance, ("cases", case.name), dtypes, gradients)
    _check_tolerance(problem, draw, problem.tolerance, (), dtypes, gradients)
    return names


def _returned_names(problem: Problem, layout: Layout) -> list[str]:
    """Names an output by its dict key or field name. `outputs` names the others, in order."""
    paths = {leaf.index: path for path, leaf in layout.leaves("tensor", "number")}
    own = {index: _own_name(path) for index, path in paths.items()}
    declared, count = problem.outputs, len(paths)
    if not declared:
        return [own[i] or ("output" if count == 1 else f"output{i}") for i in range(count)]
    if len(declared) > count and problem.optional_outputs:
        declared = _present(declared, layout, own)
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


def _present(declared: Sequence[str], layout: Layout, own: dict[int, str]) -> tuple[str, ...]:
    """Returns the names of the outputs that this case has. The others are None, or left off."""
    if all(name in declared for name in own.values()):
        return tuple(name for name in declared if name in own.values())
    places = zip(declared, layout.leaves("tensor", "number", "constant"), strict=False)
    return tuple(name for name, (_, leaf) in places if leaf.kind != "constant")


def _own_name(path: Sequence[tuple[Kind, str]]) -> str:
    """Returns a name such as `stats.mean` or `output1.mean`, or "" if the path has only tuples."""
    if all(kind == "tuple" for kind, _ in path):
        return ""
    name = ".".join(key.strip("'") for _, key in path)
    return f"output{name}" if path[0][0] == "tuple" else name


def _check_tolerance(
    problem: Problem,
    draw: TrialData,
    tolerance: Tolerance,
    owner: tuple[str, ...],
    dtypes: dict[str, torch.dtype],
    gradients: set[str],
) -> None:
    for name, bounds in tolerance.outputs.items():
        place = (*owner, "tolerance", "outputs", name)
        if dtypes.get(name) is torch.bool and bounds.allows_error:
            raise problem.error(place, f"`{name}` is bool, so it is either equal or wrong")
        # `compare` does not know an output's dtype, so it could not see such a bound as looser.
        if name in dtypes and is_integer(dtypes[name]) and (bounds.rtol or bounds.relative_rms):
            kind = str(dtypes[name]).removeprefix("torch.")
            cause = (
                f"`{name}` holds integers, so a relative bound goes under `dtypes: {{{kind}: ...}}`"
            )
            raise problem.error(place, cause)
        optional = problem.outputs if problem.optional_outputs else ()
        if name not in (*dtypes, *problem.in_place, *gradients, *optional) and not any(
            name == f"grad_{own}" for case in problem.cases.values() for own in case.differentiable
        ):
            cause = unknown("output", name, [*dtypes, *sorted(gradients)])
            raise problem.error(place, f"{cause} (`outputs` names them)")
    # An `atol` of 1 or more was meant to let integers differ, which it does not do. Any other
    # general tolerance on integer outputs is harmless, and gets a warning in `spec.unused`.
    only_integers = bool(dtypes) and all(map(is_integer, dtypes.values())) and not problem.judge
    if only_integers and number(tolerance.atol or 0, draw.sizes) >= 1:
        own = problem.tolerance_for(draw)
        if not any(own.of_output(name, dtype).atol for name, dtype in dtypes.items()):
            cause = "it is for floating-point outputs, but all are integers. Set `steps`, or their"
            place = (*owner, "tolerance", "atol")
            raise problem.error(place, f"{cause} tolerance under `outputs` or `dtypes`")
