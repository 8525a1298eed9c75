"""Loads a reference and inputs that are Python objects as a `Problem`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.environment import Device
from kernelgate.errors import InputError, unknown
from kernelgate.machine import choose_device
from kernelgate.problem.arguments import parameters_of
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import (
    Construction,
    Problem,
    Randomness,
    ReferenceCache,
    Trial,
    TrialData,
    state_of,
)
from kernelgate.problem.domain import USUAL_SCALES, USUAL_VIEWS, Domain
from kernelgate.problem.fields import dtype_name, torch_dtype
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.strides import has_strides, laid_out_as
from kernelgate.problem.symbol import InMemory
from kernelgate.problem.tensors import is_wide_float, map_tensors, tensors_in
from kernelgate.spec import keywords, sequences
from kernelgate.spec.callable_inputs import CallableInputs
from kernelgate.spec.constant_state import constants_of, with_new_constants
from kernelgate.spec.given_inputs import (
    extents_of,
    free_inputs,
    guess_sizes,
    index_inputs,
    unstructured_inputs,
    varied,
)
from kernelgate.spec.inherited import arguments_vary, batch_sizes, scalars, sizes_of
from kernelgate.spec.ranges import declared_domain, draw_sizes, steps
from kernelgate.spec.values import size_names, with_sizes
from kernelgate.spec.yaml_spec import case_of, load_declared


def load_callables(
    reference: Callable[..., Any],
    candidate: object,
    options: Mapping[str, Any],
    device: str,
    dtype: str | None,
) -> tuple[Problem, object, torch.device | None]:
    """Returns the problem, the candidate, and the GPU that the given tensors are on, if any."""
    if "inputs" not in options or candidate is None:
        raise InputError("a reference that is a callable needs a candidate and `inputs`")
    gpu, own = None, InMemory.of(candidate) if callable(candidate) else candidate
    if keywords.declares_inputs(options["inputs"]):
        document, spec = keywords.spec_of(options)
        problem = load_declared(document, spec, InMemory.of(reference), dtype)
        problem = replace(problem, device=choose_device(device))
    else:
        loader = _Loader(reference, own, options, device, dtype)
        problem, gpu = loader.problem(), loader.gpu
    random, judge = keywords.section(options, "properties").get("stochastic"), options.get("judge")
    if random and not all(map(callable, random.values())):
        raise InputError("stochastic: `replay` and `uniforms` must be functions")
    setup = options.get("setup", candidate)
    if setup is not candidate and "candidate" not in parameters_of(setup):
        raise InputError(
            "setup: it has no parameter `candidate`, so the candidate might never be called. Add "
            "that parameter, or pass the set-up as the candidate too"
        )
    problem = replace(
        problem,
        in_memory=True,
        candidate=own if isinstance(own, InMemory) else None,
        setup=InMemory.of(options["setup"]) if "setup" in options else None,
        judge=(lambda: judge) if judge else None,
        randomness=Randomness(**random) if random else None,
    )
    return problem, own, gpu


class _Loader:
    """`options` are those in `keywords.KEYWORDS`, with the `inputs` among them.

    `candidate` is an `InMemory`, or else whatever names a file. `device` may be `auto`.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        candidate: object,
        options: Mapping[str, Any],
        device: str,
        dtype: str | None,
    ) -> None:
        self._dtype = torch_dtype(dtype) if dtype else None
        self._moves, given, init = device != "auto", options["inputs"], options.get("init")
        default = choose_device(device if callable(given) or self._moves else "cpu")
        sizes, values = keywords.first_combination(options)
        chosen = {"device": default if self._moves else None, "dtype": self._dtype}
        chosen = {name: value for name, value in chosen.items() if value} | values
        if "dtype" in values:
            chosen["dtype"] = self._dtype or torch_dtype(_first_dtype(values["dtype"]))
        arguments = [
            *(init.values() if isinstance(init, dict) else ()),
            *options.get("sizes", {}).values(),
        ]
        self._inputs = inputs = CallableInputs(
            *(given, sizes, reference, chosen, default),
            other_sizes=size_names(arguments, sizes),
        )
        self._reference = InMemory.of(reference)
        self.candidate = candidate
        self._model = self._reference.model()
        self._constructed = ReferenceCache(self._model)

        held = _instance_state(self._reference).values()
        on_gpu = [one.device for one in (*tensors_in(inputs.first), *held) if one.is_cuda]
        self.gpu = on_gpu[0] if on_gpu and device != "cpu" else None
        self.device: Device = "cuda" if self.gpu else default if self._moves else "cpu"

        properties = keywords.section(options, "properties")
        resized = any(map(properties.get, ("batch_invariant", *sequences.KEYS)))
        self._axes = axes = inputs.size_axes() if resized else {}
        shapes = {n: [s for s in axes for _ in axes[s].get(n, ())] for n in inputs.first}
        rows = {size: extents_of(inputs.first)[size] for size in axes if not inputs.sizes}
        known = options if inputs.sizes else {"jitter": 0, **options, "sizes": rows}
        gradients = [] if "differentiable" in properties else self._requiring_gradients()
        self._document, self._spec = keywords.spec_of(known, shapes, gradients)
        self._refuse_shared_memory()

    def problem(self) -> Problem:
        spec, name = self._spec, str(self._reference)
        return Problem(
            name=name,
            path=Path(name),
            load_reference=lambda: self._model,
            reference_path=Path(),
            cases={
                label: case_of(spec, label, self._batches(label), self._axes)
                for label in spec.cases
            },
            draw=self._draw,
            domain=self._domain,
            tolerance=spec.tolerance,
            device=self.device,
            outputs=spec.outputs,
            optional_outputs=arguments_vary(spec),
            in_place=spec.in_place,
            deterministic=spec.properties.deterministic,
            same_strides=spec.properties.same_strides,
            error_at_key=self._document.error,
        )

    def _batches(self, label: str) -> tuple[Batch, ...]:
        spec, case = self._spec, self._spec.cases[label]
        step, sizes = steps(spec, case, sizes_of(case.sizes)), map(str, batch_sizes(spec, case))
        axes = {size: {name: own[0] for name, own in self._axes[size].items()} for size in sizes}
        return tuple(Batch(size, axes[size], frozenset(), step.get(size, 1)) for size in axes)

    def _requiring_gradients(self) -> list[str]:
        """The inputs that require a gradient, and with any, the parameters of both modules."""
        inputs = self._inputs.first
        names = [n for n in inputs if any(one.requires_grad for one in tensors_in(inputs[n]))]
        for name in names:
            if not (isinstance(inputs[name], Tensor) and inputs[name].is_floating_point()):
                raise InputError(
                    f"`{name}` requires a gradient, which is checked only for a real tensor that "
                    "is an argument of its own. Pass it so, or name the others in `differentiable`"
                )
        ours, theirs = _instance_state(self.candidate), _instance_state(self._reference)
        return names and names + [n for n in theirs if n in ours and theirs[n].requires_grad]

    def _refuse_shared_memory(self) -> None:
        """Each input is copied, so a write into one would no longer change the other."""
        places = [
            (name, one.untyped_storage().data_ptr(), one.data_ptr())
            for name, value in self._inputs.first.items()
            for one in tensors_in(value)
            if has_strides(one)
        ]
        for name, *place in (one for one in places if one[0] in self._spec.in_place):
            for other in (other for other, *own in places if own == place and other != name):
                raise InputError(
                    f"in_place: `{name}` and `{other}` are the same memory, which the check would "
                    "not keep. Pass it once, as in `lambda x: kernel(x, x)`"
                )

    def _draw(self, trial: Trial, device: Device) -> TrialData:
        spec, case = self._spec, self._spec.cases[trial.case]
        sizes = draw_sizes(self._document, spec, trial) if self._inputs.sizes else {}
        init = {name: with_sizes(value, sizes) for name, value in (spec.init | case.init).items()}
        dtype = self._dtype or (torch_dtype(case.dtype) if case.dtype else None)
        values = {name: with_sizes(value, sizes) for name, value in scalars(spec, case).items()}
        values |= {"dtype": dtype} if case.dtype else {}
        # A function that takes a matrix's dtype decides itself which tensors have it.
        cast = self._dtype if self._inputs.takes_dtype else dtype
        construction = Construction((), init, dtype)
        with as_input_error("the reference could not be made:", None):
            model = self._constructed.of(construction, trial, device)
        target = device if self._moves or device != self.device else None

        def copy(tensor: Tensor) -> Tensor:  # the caller's own tensors are never changed
            return laid_out_as(tensor, tensor.detach().to(target, copy=True))

        inputs = {
            name: varied(name, map_tensors(copy, value), trial.variation, cast)
            for name, value in self._inputs.make(sizes, trial.inputs_seed, values).items()
        }
        inputs = trial.variation.with_forms(inputs)
        state, redrawn = with_new_constants(state_of(model), trial)
        tensors = {n: t for n, t in (state | inputs).items() if isinstance(t, Tensor)}
        floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        for name in sorted(
            {*spec.properties.differentiable} - {*floating, *trial.variation.omitted}
        ):
            raise InputError(f"differentiable: {unknown('floating-point tensor', name, floating)}")
        for key in ("in_place", "may_overwrite"):
            for name in set(getattr(spec, key)) - tensors.keys():
                raise InputError(f"{key}: `{name}` is no tensor. Pass each tensor as an argument")
        sizes = sizes or extents_of(inputs)
        return TrialData(
            *(trial, device, sizes, construction, model, state, inputs, redrawn),
            in_place=spec.in_place,
            may_overwrite=spec.may_overwrite,
            passing="name" if self._inputs.by_name else "position",
        )

    def _domain(self, draw: TrialData) -> Domain:
        """An input with both signs is taken to allow any scale, as a spec's centred normal does."""
        stated, chosen = declared_domain(self._spec, draw), self._spec.domain
        random = self._spec.properties.stochastic
        free = [] if random else free_inputs(draw)
        free = [name for name in free if name not in chosen.scales]
        centred = [n for n in free if all(map(_has_both_signs, tensors_in(draw.inputs[n])))]
        promised_views = stated.promised_views
        # A function can have the reference's weights only as they are, through a closure.
        takes_state = not isinstance(self.candidate, InMemory) or self.candidate.is_module
        return replace(
            stated,
            declared=bool(self._inputs.sizes),
            sizes=stated.sizes if self._inputs.sizes else guess_sizes(draw),
            scales={**dict.fromkeys(centred, USUAL_SCALES), **stated.scales},
            unpromised_values=tuple(name for name in free if name not in centred),
            views=stated.views if promised_views else dict.fromkeys(draw.inputs, USUAL_VIEWS),
            may_refuse_views=False,
            constants=takes_state and bool(constants_of(draw.state, statistics=True)),
            any_values=() if random else unstructured_inputs(draw),
            indices={} if random else index_inputs(draw),
        )


def _first_dtype(given: object) -> str:
    try:
        return dtype_name(given)
    except ValueError as error:
        raise InputError(f"matrix.dtype: {error}") from None


def _instance_state(given: object) -> dict[str, Tensor]:
    target = given.target if isinstance(given, InMemory) else None
    return state_of(target) if isinstance(target, nn.Module) else {}


def _has_both_signs(tensor: Tensor) -> bool:
    if not (is_wide_float(tensor) and has_strides(tensor)):
        return False
    low, high = torch.stack(tensor.aminmax()).tolist()
    return bool(low < 0 < high)
