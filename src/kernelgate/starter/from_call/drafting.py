"""Puts a draft together from a recorded call, and improves it by trying it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from kernelgate.errors import InputError, MachineError
from kernelgate.problem.arguments import ArgumentError, parameters_of
from kernelgate.problem.fields import is_float8
from kernelgate.problem.symbol import Function, InMemory, NoModelError, Symbol
from kernelgate.record import Finding, warn
from kernelgate.starter.from_call.document import Entry, Section, write
from kernelgate.starter.from_call.inputs import state_inputs
from kernelgate.starter.from_call.job import Answer, Job
from kernelgate.starter.from_call.location import locate, spec_name
from kernelgate.starter.from_call.naming import name_arguments
from kernelgate.starter.from_call.recording import Call
from kernelgate.starter.from_call.rehearsal import CASE, Rehearsal
from kernelgate.starter.from_call.sizes import Sizes

_JITTER, _JITTER_OF_SMALL = 0.25, 0.5  # a quarter of a size below 4 rounds down to nothing
_INDICES = (torch.int32, torch.int64)
_FLOAT8_GPU = (8, 9)
_UNTRIED = "the draft was not tried to the end: that crashed, or reached the time limit."


@dataclass(frozen=True)
class _Learnt:
    """What calls on drawn inputs showed. At first it is what the real call suggests."""

    results: Sequence[str]  # the inputs that the reference changes
    written: Sequence[str]  # those that the function changes
    jitter: Mapping[str, Entry] = field(default_factory=dict)
    fixed: Mapping[str, str] = field(default_factory=dict)  # why a size has no jitter


def drafts(job: Job, call: Call, function: Symbol, reference: Symbol) -> Iterator[Answer]:
    """Yields ever better drafts. The last one stands if the user's code then crashes or hangs."""
    drafter = _Drafter(job, call, function, reference)
    changed = [name for name, seen in drafter.tensors.items() if seen.changed]
    learnt = _Learnt(changed, changed)
    if not drafter.stated.is_complete:
        yield drafter.answer(learnt)
        return
    yield drafter.answer(learnt, _UNTRIED)
    try:
        rehearsal = drafter.rehearsal()
        learnt = replace(learnt, results=rehearsal.changed_by_reference())
        learnt = replace(learnt, written=rehearsal.changed_by_function())
        yield drafter.answer(learnt, _UNTRIED)
        yield drafter.answer(_with_jitter(learnt, drafter, rehearsal))
    except (InputError, MachineError) as error:
        cause = re.sub(rf"{re.escape(str(job.answer.parent))}/\S*?:\d+: ", "", str(error))
        does_not_fit = isinstance(error, ArgumentError) or isinstance(error.__cause__, TypeError)
        if does_not_fit and cause.startswith("the reference"):
            names = ", ".join([*drafter.stated.inputs, *drafter.stated.init])
            raise InputError(f"--reference {job.reference} must take {names}: {cause}") from None
        yield drafter.answer(learnt, f"the draft does not run yet. On its inputs, {cause}")


def _with_jitter(learnt: _Learnt, drafter: "_Drafter", rehearsal: Rehearsal) -> _Learnt:
    jitter, fixed = {}, {}
    for name in drafter.batch_like_sizes():
        size = drafter.sizes.values[name]
        fraction = _JITTER if size * _JITTER >= 1 else _JITTER_OF_SMALL
        reach = int(size * fraction)
        tried = dict.fromkeys([size + 1, size + reach, size - reach, 1])
        if cause := rehearsal.why_not(name, list(tried)):
            fixed[name] = f"; no jitter, since {cause}"
        else:
            jitter[name] = Entry(fraction, "it seems free: both functions ran at other values")
    return replace(learnt, jitter=jitter, fixed=fixed)


class _Drafter:
    def __init__(self, job: Job, call: Call, function: Symbol, reference: Symbol) -> None:
        self._job, self._call, self._function, self._reference = job, call, function, reference
        self._model = InMemory.of(call.function).model()
        try:
            models = self._model, reference.model()
        except NoModelError as error:
            raise InputError(f"--reference {error}") from None
        own, other = (
            parameters_of(one.target if issubclass(one, Function) else partial(one.forward, None))
            for one in models
        )
        arguments = name_arguments(call, own, other)
        self._name, self.tensors = spec_name(function), arguments.tensors
        self._dropped = arguments.dropped
        self._on_gpu = any(one.values.is_cuda for one in self.tensors.values())
        self.sizes = Sizes(arguments, call.integers)
        self.stated = state_inputs(arguments, self.sizes, f"{self._name}_inputs.py")

    def answer(self, learnt: _Learnt, note: str = "") -> Answer:
        job = self._job
        named = {
            "reference": locate(self._reference, job),
            "candidate": locate(self._function, job),
        }
        files, marks = self._files(named | self._keys(learnt) | self._cases(learnt))
        notes = [warn("draft", text) for text in (note, *self._caveats()) if text]
        return Answer(files=files, notes=(*marks, *notes))

    def rehearsal(self) -> Rehearsal:
        learnt = _Learnt([], list(self.tensors))
        keys = {"reference": Entry(str(self._reference.absolute())), **self._keys(learnt)}
        files, _ = self._files(keys | self._cases(learnt))
        return Rehearsal(files, self._model, self._job.answer.parent)

    def batch_like_sizes(self) -> list[str]:
        """Returns the sizes of the first tensor that a kernel is likely to take at any value.

        It may need the last axis of a matrix to be a multiple of a tile. A size that indices could
        refer to must stay too, since a smaller one would put them out of bounds.
        """
        shapes, fixed = [], set[str]()
        for name, seen in self.tensors.items():
            keys, tensor = self.stated.inputs[name].value, seen.values
            shapes.append(own := re.findall(r"\w+", str(keys["shape"])))
            if tensor.is_floating_point() and tensor.dim() > 1:
                fixed.update(re.findall(r"\w+", str(keys["shape"][-1])))
            elif tensor.dtype in _INDICES and tensor.numel() and "offsets" not in keys:
                largest = int(tensor.max())
                fixed.update(
                    n for n, v in self.sizes.values.items() if v >= largest and n not in own
                )
        first = next(filter(None, shapes), [])
        return [name for name in self.sizes.values if name in first and name not in fixed]

    def _files(self, keys: Section) -> tuple[dict[str, str], list[Finding]]:
        spec = f"specs/{self._name}.yaml"
        heading = f"Drafted from the call at {self._call.place}. Review each line with a comment."
        text, marks = write(spec, heading, {"version": Entry(1), **keys})
        files = {spec: text}
        if self.stated.functions:
            head = f'"""The generators of {self._name}.yaml."""\n\nimport torch\n'
            files[f"specs/{self._name}_inputs.py"] = "\n\n".join([head, *self.stated.functions])
        return files, marks

    def _keys(self, learnt: _Learnt) -> dict[str, Entry | Section]:
        keys: dict[str, Entry | Section] = {
            **self._device(),
            "init": self.stated.init,
            "inputs": self.stated.inputs or Entry({}),
            **self._effects(learnt),
            "jitter": learnt.jitter,
            "domain": {"views": self.stated.views},
        }
        dtypes = [one.values.dtype for one in self.tensors.values()]
        if any(dtype.is_floating_point and dtype.itemsize < 4 for dtype in dtypes):
            guess = "in this precision, a kernel may err about as much as the reference does"
            keys["tolerance"] = {"allow_reference_error": Entry(True, guess)}
        return keys

    def _device(self) -> dict[str, Entry]:
        if not self._on_gpu:
            return {"device": Entry("cpu", "the call was on the CPU; remove this to use a GPU too")}
        keys = {"device": Entry("cuda", "the call was on a GPU; remove this if a CPU works too")}
        has_float8 = any(is_float8(one.values.dtype) for one in self.tensors.values())
        if has_float8 and torch.cuda.get_device_capability() >= _FLOAT8_GPU:
            keys["requires"] = Entry("sm89", "older GPUs have no float8")
        return keys

    def _effects(self, learnt: _Learnt) -> dict[str, Entry | Section]:
        """Returns the keys for the inputs that change, and for those that have gradients."""
        stated = [name for name in self.tensors if "shape" in self.stated.inputs[name].value]
        wanted = [name for name in stated if self.tensors[name].requires_grad]
        results = [name for name in stated if name in learnt.results]
        scratch = [name for name in stated if name in learnt.written and name not in results]
        keys: dict[str, Entry | Section] = {}
        if results:
            guess = "the call changes them, so they are judged; scratch goes under may_overwrite"
            lost = "; gradients cannot be checked beside this" if wanted else ""
            keys["in_place"] = Entry(results, guess + lost)
        if scratch:
            guess = "only the function changes them; if that is a bug, remove this"
            keys["may_overwrite"] = Entry(scratch, guess)
        if wanted and not results:
            entry = Entry(wanted, "they required a gradient")
            if not self._call.has_backward:
                entry = Entry([], f"{', '.join(wanted)} required a gradient, but no output had one")
            keys["properties"] = {"differentiable": entry}
        return keys

    def _cases(self, learnt: _Learnt) -> dict[str, Entry | Section]:
        sizes = {
            name: Entry(value, self.sizes.guesses[name] + learnt.fixed.get(name, ""))
            for name, value in self.sizes.values.items()
        }
        return {"cases": {CASE: {"sizes": sizes or Entry({})}}}

    def _caveats(self) -> Iterator[str]:
        call, dtypes = self._call, [one.values.dtype for one in self.tensors.values()]
        if self._dropped:
            names = ", ".join(self._dropped)
            yield f"left out, as they were the defaults and the reference lacks them: {names}."
        if call.is_random:
            yield "the call drew random numbers, so the spec may need `stochastic`."
        if call.under_autocast:
            yield "the call ran under autocast, and the spec's calls do not."
        if call.returns_integers and any(
            one.is_floating_point and one.itemsize < 4 for one in dtypes
        ):
            yield "integer outputs must be equal. For ties or rounding, add `judge` or `steps`."
        variables = {*self._job.program.variables, *{"TRITON_INTERPRET"} & os.environ.keys()}
        if variables:
            yield f"the call ran with {', '.join(sorted(variables))} set. Set that for `check` too."
