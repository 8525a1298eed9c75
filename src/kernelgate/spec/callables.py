"""Loads a reference and inputs that are Python objects as a `Problem`."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.environment import Device
from kernelgate.errors import InputError, unknown
from kernelgate.machine import choose_device
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import (
    Construction,
    Problem,
    Randomness,
    ReferenceCache,
    Trial,
    TrialData,
    seed_everything,
    state_of,
)
from kernelgate.problem.domain import USUAL_SCALES, Domain
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.strides import laid_out_as
from kernelgate.problem.symbol import InMemory
from kernelgate.problem.tensors import map_tensors, tensors_in
from kernelgate.spec import keywords
from kernelgate.spec.given_inputs import extents_of, free_inputs, guess_sizes, varied
from kernelgate.spec.inherited import batch_sizes, size_names, with_sizes
from kernelgate.spec.ranges import declared_domain, draw_sizes
from kernelgate.spec.yaml_spec import case_of


class CallableLoader:
    """`options` are those in `keywords.KEYWORDS`, with the `inputs` among them."""

    def __init__(
        self,
        reference: Callable[..., Any],
        options: Mapping[str, Any],
        device: str,
        dtype: str | None,
    ) -> None:
        if "inputs" not in options:
            raise InputError("a reference that is a callable needs `inputs`")
        self._options, self._given = options, options["inputs"]
        self._reference, self._dtype = reference, torch_dtype(dtype) if dtype else None
        self._generated, self._sizes = callable(self._given), options.get("sizes", {})
        self._moves = device != "auto"
        # Where an input generator's tensors go, unless it names a device.
        self._default_device = choose_device(device if self._generated or self._moves else "cpu")
        self._names = _parameter_names(reference)
        self._check_sizes()
        seed_everything(0)
        self._first = first = self._inputs(self._sizes)
        held = state_of(reference).values() if isinstance(reference, nn.Module) else ()
        on_gpu = [one.device for one in (*tensors_in(first), *held) if one.is_cuda]
        self.gpu = on_gpu[0] if on_gpu and device != "cpu" else None
        self.device: Device = "cuda" if self.gpu else self._default_device if self._moves else "cpu"
        self._batched = self._batched_axes()
        shapes = {name: [s for s in self._batched if name in self._batched[s]] for name in first}
        gradients = [n for n, one in first.items() if isinstance(one, Tensor) and one.requires_grad]
        known = {**options, "sizes": self._sizes or self._batch_extents()}
        known |= {} if self._sizes else {"jitter": options.get("jitter", 0)}
        self._document, self._spec = keywords.spec_of(known, shapes, gradients)
        self._model = self.candidate(reference).model()
        self._constructed = ReferenceCache(self._model)

    def candidate(self, function: Callable[..., Any]) -> InMemory:
        """A callable that gets the inputs as the reference does: in order, or by name."""
        return InMemory.of(function, tuple(self._first) if self._by_name else ())

    def problem(self) -> Problem:
        spec, name = self._spec, self.candidate(self._reference).name
        sizes = batch_sizes(spec, spec.cases[keywords.CASE])
        batches = tuple(Batch(str(s), self._batched[str(s)], frozenset()) for s in sizes)
        random = keywords.section(self._options, "properties").get("stochastic")
        if random and not all(map(callable, random.values())):
            raise InputError("stochastic: `replay` and `uniforms` must be functions")
        return Problem(
            name=name,
            path=Path(name),
            load_reference=lambda: self._model,
            reference_path=Path(),
            cases={keywords.CASE: case_of(spec, keywords.CASE, batches)},
            draw=self._draw,
            domain=self._domain,
            tolerance=spec.tolerance,
            in_memory=True,
            may_assert=self._may_assert,
            device=self.device,
            outputs=spec.outputs,
            in_place=spec.in_place,
            deterministic=spec.properties.deterministic,
            randomness=Randomness(**random) if random else None,
            error_at_key=self._document.error,
        )

    def _check_sizes(self) -> None:
        sizes = self._sizes
        if not (isinstance(sizes, Mapping) and all(type(n) is int for n in sizes.values())):
            raise InputError(f"sizes: must be a dict of whole numbers, not {sizes!r:.60}")
        if sizes and not self._generated:
            raise InputError("sizes: it needs `inputs` to be a function that takes these sizes")
        asked = inspect.signature(self._given).parameters if self._generated else {}
        init = self._options.get("init")
        used = {s for _, s in size_names(list(init.values()) if isinstance(init, dict) else [], ())}
        self._asked = {
            *asked,
            *(sizes if any(p.kind is p.VAR_KEYWORD for p in asked.values()) else ()),
        }
        for name in sizes.keys() - self._asked - used:
            raise InputError(
                f"sizes: the `inputs` function has an {unknown('argument', name, asked)}"
            )

    def _inputs(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        given = self._given
        if self._generated:
            offered = {
                "device": self._default_device,
                "dtype": self._dtype or torch.float32,
                **sizes,
            }
            on_gpu = torch.device("cuda") if self._default_device == "cuda" else nullcontext()
            with as_input_error("the `inputs` function failed:", None), on_gpu:
                given = given(**{k: v for k, v in offered.items() if k in self._asked})
        self._by_name = isinstance(given, Mapping)
        if isinstance(given, Mapping):
            return dict(given)
        if not isinstance(given, Tensor | tuple | list):
            wanted = "a tuple or a dict of arguments, or a function that returns one"
            raise InputError(f"inputs: must be {wanted}, not {given!r:.60}")
        values = [given] if isinstance(given, Tensor) else given
        names = [*self._names, *(f"input{n}" for n in range(len(self._names), len(values)))]
        return dict(zip(names, values, strict=False))

    def _draw(self, trial: Trial, device: Device) -> TrialData:
        spec, sizes = self._spec, draw_sizes(self._spec, trial) if self._sizes else {}
        init = {name: with_sizes(value, sizes) for name, value in spec.init.items()}
        construction = Construction((), init, self._dtype)
        with as_input_error("the reference could not be made:", None):
            model = self._constructed.of(construction, trial, device)
        if self._generated:
            seed_everything(trial.inputs_seed)
        target = device if self._moves or device != self.device else None

        def copy(tensor: Tensor) -> Tensor:  # the caller's own tensors are never changed
            return laid_out_as(tensor, tensor.detach().to(target, copy=True))

        inputs = {
            name: varied(name, map_tensors(copy, value), trial.variation, self._dtype)
            for name, value in self._inputs(sizes).items()
        }
        state = {name: tensor.detach() for name, tensor in state_of(model).items()}
        tensors = {n: t for n, t in (state | inputs).items() if isinstance(t, Tensor)}
        floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        for name in spec.properties.differentiable:
            if name not in floating:
                raise InputError(
                    f"differentiable: {unknown('floating-point tensor', name, floating)}"
                )
        for name in set(spec.in_place) - tensors.keys():
            raise InputError(f"in_place: `{name}` is no tensor")
        sizes = sizes or extents_of(inputs)
        return TrialData(
            trial, device, sizes, construction, model, state, inputs, {}, spec.in_place
        )

    def _domain(self, draw: TrialData) -> Domain:
        """An input with both signs is taken to allow any scale, as a spec's centred normal does."""
        stated, chosen = declared_domain(self._spec, draw), self._spec.domain
        free = [] if self._spec.properties.stochastic else free_inputs(draw)
        free = [name for name in free if name not in chosen.scales]
        centred = [
            name for name in free if all(map(_has_both_signs, tensors_in(draw.inputs[name])))
        ]
        promised_views = "views" in chosen.model_fields_set
        return replace(
            stated,
            declared=bool(self._sizes),
            sizes=stated.sizes if self._sizes else guess_sizes(draw),
            scales={**dict.fromkeys(centred, USUAL_SCALES), **stated.scales},
            unpromised_values=tuple(name for name in free if name not in centred),
            views=stated.views if promised_views else tuple(draw.inputs),
            promised_views=promised_views,
        )

    def _may_assert(self, trial: Trial) -> bool:
        variation = trial.variation
        indexes = any(not one.is_floating_point() for one in tensors_in(self._first))
        guessed = variation.name.startswith("unpromised_")
        return self.device == "cuda" and (
            guessed or bool(variation.sizes and indexes and not self._sizes)
        )

    def _batched_axes(self) -> dict[str, dict[str, int]]:
        """For each size, the axis of each input that has it. Only batch invariance needs them."""
        if not keywords.section(self._options, "properties").get("batch_invariant"):
            return {}
        before = extents_of(self._first)
        if not self._sizes:
            return {size: {size.rpartition(".")[0]: 0} for size in list(before)[:1]}
        found = {}
        for size, extent in self._sizes.items():
            after = extents_of(self._inputs({**self._sizes, size: extent + 1}))
            grown = [key for key in before if (before[key], after.get(key)) == (extent, extent + 1)]
            found[size] = {key.rpartition(".")[0]: int(key.rpartition(".")[2]) for key in grown}
            if len(found[size]) < len(grown):  # it is on two axes of one input
                found[size] = {}
        first = next(iter(before), "").rpartition(".")[0]
        return dict(sorted(found.items(), key=lambda item: item[1].get(first, len(before))))

    def _batch_extents(self) -> dict[str, int]:
        return {size: extents_of(self._first)[size] for size in self._batched}


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    """Those of its positional parameters. A built-in function may not tell."""
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        return [
            p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "self"
        ]
    return []


def _has_both_signs(tensor: Tensor) -> bool:
    floating = tensor.is_floating_point() and tensor.element_size() > 1
    if not (floating and tensor.layout == torch.strided and tensor.numel()):
        return False
    low, high = torch.stack(tensor.aminmax()).tolist()
    return bool(low < 0 < high)
