"""Writes the expressions with which a saved script passes the inputs and reads the outputs."""

import ast
from collections.abc import Iterator, Sequence

from kernelgate.correctness.snapshot import Snapshot
from kernelgate.problem.arguments import parameters_of, taking_inputs
from kernelgate.problem.definition import TrialData
from kernelgate.problem.outputs import SEQUENCES, Layout
from kernelgate.problem.symbol import Candidate, Function, InMemory


def arguments(candidate: Candidate, draw: TrialData) -> str | None:
    """Returns the arguments of the call, or None if only the script can see the parameters."""
    if draw.passing == "position":
        return "*inputs.values()"
    model = candidate.model() if isinstance(candidate, InMemory) else None
    if not (model and issubclass(model, Function)):
        return None

    def written(*leading: str, **others: str) -> str:
        if list(leading) == list(draw.inputs):
            return "*inputs.values()"
        named = ", ".join(f"{name!a}: inputs[{name!a}]" for name in others)
        return ", ".join(
            [f"inputs[{name!a}]" for name in leading] + [f"**{{{named}}}"] * bool(named)
        )

    names = list(draw.inputs)
    return str(taking_inputs(written, parameters_of(model.target), names, draw.passing)(*names))


def outputs(snapshot: Snapshot) -> dict[str, str] | None:
    """Returns an expression for each output, or None if a dict's key cannot be written.

    The script first removes the inputs from a returned tuple, since returning them is optional.
    """
    layout, names = snapshot.reference.layout, [one.name for one in snapshot.outputs]
    kept = [item for item in layout.items.values() if item.kind != "input"]
    if layout.kind in SEQUENCES and len(kept) < len(layout.items):
        rest = Layout("tuple", {str(index): item for index, item in enumerate(kept)})
        layout = kept[0] if len(kept) == 1 else rest
    try:
        returned = {names[index]: code for index, code in sorted(_places(layout, "returned"))}
    except ValueError:
        return None
    return returned | {name: f"written[{name!a}]" for name in snapshot.draw.in_place}


def nested(snapshot: Snapshot) -> str:
    """Returns an expression that puts the dict `flat` into the structure that a judge gets."""
    items = [f"flat[{one.name!a}]" for one in snapshot.outputs]
    if snapshot.draw.in_place:
        return ", ".join(items)
    return _nested(snapshot.reference.layout, items)


def _places(layout: Layout, code: str) -> Iterator[tuple[int, str]]:
    if layout.kind in ("tensor", "number"):
        yield layout.index, code if layout.kind == "tensor" else f"torch.as_tensor({code})"
    for position, (key, item) in enumerate(layout.items.items()):
        if layout.kind == "dict" and not _is_literal(key):
            raise ValueError(key)
        step = {"dict": f"[{key}]", "dataclass": f".{key}"}.get(layout.kind, f"[{position}]")
        yield from _places(item, code + step)


def _nested(layout: Layout, outputs: Sequence[str]) -> str:
    if layout.kind in ("tensor", "number"):
        return outputs[layout.index]
    if layout.kind == "constant":
        return layout.text if _is_literal(layout.text) else ascii(layout.text)
    items = {key: _nested(item, outputs) for key, item in layout.items.items()}
    if layout.kind == "dict":
        return f"{{{', '.join(f'{key}: {item}' for key, item in items.items())}}}"
    listed = f"({', '.join(items.values())}{',' * (len(items) == 1)})"
    if layout.kind == "tuple":
        return listed
    return f"namedtuple('Result', {list(items)!a}, rename=True){listed}"


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return False
    return True
