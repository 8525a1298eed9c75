"""Runs a model on a trial's data. The candidate and the reference, in any precision, use this."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.problem.arguments import (
    ArgumentError,
    asked_for,
    parameters_of,
    taking_inputs,
    taking_some_inputs,
)
from kernelgate.problem.backward import backward_pass, draw_cotangents
from kernelgate.problem.definition import TrialData, seed_everything, state_of
from kernelgate.problem.outputs import Layout, in_order, match, take_apart
from kernelgate.problem.state import StateLoader
from kernelgate.problem.strides import has_strides, laid_out_as
from kernelgate.problem.symbol import Function
from kernelgate.problem.tensors import assign, computable, map_tensors, plain, tensors_in, widen
from kernelgate.threads import SMALL_TRIAL_BYTES

_LATER_CALLS = 3  # enough for a kernel that takes turns among a few buffers


@dataclass(frozen=True)
class CallResult:
    outputs: list[Tensor]
    gradients: dict[str, Tensor]
    layout: Layout


Forward = Callable[..., Any]  # takes a trial's inputs in order


@dataclass(frozen=True)
class BoundCall:
    """A call that is ready to be made. `leaves` are the tensors whose gradients are wanted."""

    function: Forward
    arguments: Sequence[Any]
    leaves: Mapping[str, Tensor]

    def __call__(self) -> Any:
        return self.function(*self.arguments)


class ModelRunner:
    """Holds one instance of a model, which `loader` builds and gives each trial's state."""

    model: nn.Module
    forward: Forward  # the model, or its compiled form
    draw: TrialData
    inputs: dict[str, Any]

    def __init__(
        self,
        model_class: type[nn.Module],
        widen: bool = False,
        change: Callable[[nn.Module, Forward], Forward] = lambda model, forward: forward,
        compiled: bool = False,
        setup: Callable[..., Any] | None = None,
        role: str = "the reference",
    ) -> None:
        self.loader, self._widen, self._change = StateLoader(model_class), widen, change
        self._compiled, self._setup, self._role = compiled, setup, role
        self._as_drawn: list[Tensor] = []

    @property
    def unmatched(self) -> list[str]:
        return self.loader.unmatched

    def prepare(self, draw: TrialData, rebuild: bool = False) -> bool:
        """Loads the trial's state and inputs. Returns whether that needed a new instance."""
        if rebuild := rebuild or not self.loader.can_reuse(draw):
            self._build(draw)
        self.loader.load(self.model, draw)
        self.draw, self._as_drawn = draw, []
        self.inputs = map_tensors(widen, draw.inputs) if self._widen else draw.inputs
        return rebuild

    def _build(self, draw: TrialData) -> None:
        for name in ("model", "forward"):
            vars(self).pop(name, None)
        model = self.loader.build(draw)
        self.model = model.double() if self._widen else model
        called = torch.compile(self.model, dynamic=False) if self._compiled else self.model
        if not self._setup:
            own = parameters_of(self._target)
            with self._naming(self._role):
                called = taking_inputs(called, own, list(draw.inputs), draw.passing)
        self.forward = self._change(self.model, called)

    @property
    def _target(self) -> Any:
        """The user's own function or module."""
        return type(self.model).target if isinstance(self.model, Function) else self.model

    @property
    def has_setup(self) -> bool:
        return self._setup is not None

    @contextmanager
    def _naming(self, subject: str) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise ArgumentError(f"{subject} {error}") from None

    def restore_buffers(self) -> None:
        self.loader.restore_buffers(self.model, self.draw)

    def changed(self, arguments: Iterable[Any]) -> list[Tensor]:
        """Returns the arguments that a call changes in place."""
        named = dict(zip(self.draw.inputs, arguments, strict=True))
        return [named[name] for name in self.draw.in_place]

    def restore_inputs(self) -> None:
        """Resets the written inputs to their values at this method's first call for the trial."""
        changed = [self.inputs[name] for name in self.draw.written]
        self._as_drawn = self._as_drawn or [tensor.clone() for tensor in changed]
        for tensor, values in zip(changed, self._as_drawn, strict=True):
            assign(tensor, values)

    def shared_state(self) -> dict[str, Tensor]:
        """Returns aliases of the tensors that hold the reference's state in this model.

        They still refer to the same memory if the model later replaces its tensors.
        """
        own = state_of(self.model)
        return {name: own[name].detach() for name in self.draw.state.keys() & own.keys()}

    def release(self) -> None:
        """Drops the trial's tensors, and keeps the instance."""
        for name in ("draw", "inputs"):
            vars(self).pop(name, None)
        self._as_drawn = []

    def call(
        self, seed: int | None, wrt: Sequence[str] = (), forward: Forward | None = None
    ) -> CallResult:
        """Calls the model, or `forward` in its place, and takes the gradients of `wrt`."""
        bound = self.bind(wrt)
        return self.run(replace(bound, function=forward) if forward else bound, seed)

    def call_with(self, seed: int, arguments: Sequence[Any]) -> CallResult:
        return self.run(self.bind((), arguments), seed)

    def bind(
        self,
        wrt: Sequence[str] = (),
        arguments: Sequence[Any] | None = None,
        sizes: Mapping[str, int] = {},
    ) -> BoundCall:
        """Does all that comes before a call and is not timed, such as the spec's `setup`.

        `sizes` are those of the `arguments` that differ from the trial's.
        """
        leaves = self.leaves(wrt)
        named = dict(zip(self.draw.inputs, arguments or self.inputs.values(), strict=True))
        for name in (name for name in self.draw.may_overwrite if name in leaves):
            # Autograd forbids writing into a leaf, so the call gets a copy in the input's memory.
            memory = leaves[name].requires_grad_(False).detach()
            leaves[name] = memory.clone().requires_grad_()
            with torch.enable_grad():
                named[name] = memory.copy_(leaves[name])
        with torch.set_grad_enabled(bool(wrt)):
            function = self._set_up(self._setup, named, sizes) if self._setup else self.forward
        return BoundCall(function, list(named.values()), leaves)

    def run(
        self, bound: BoundCall, seed: int | None, like: Layout | None = None, backward: bool = True
    ) -> CallResult:
        """Makes the call, under `seed` if given.

        The result must have the structure `like`, and the outputs are returned in that order.
        Without `backward`, the forward pass records its graph, but no gradients are taken.
        """
        variation = self.draw.trial.variation
        # A call of `setup` for other values could replace the plan that `bound` relies on.
        if variation.later_calls and not self._setup:
            self._warm_up(bound, seed)
        if seed is not None:
            seed_everything(seed)
        with torch.set_grad_enabled(bool(bound.leaves)):
            later = self._later_arguments(bound) if variation.later_calls else []
            outputs, layout = take_apart(bound(), self.changed(bound.arguments))
            for named in later:
                function = self._set_up(self._setup, named) if self._setup else bound.function
                function(*named.values())
        if like:
            outputs, layout = in_order(outputs, match(layout, like)), like
        values, found = map_tensors(plain, outputs), {}
        if bound.leaves and backward:
            if self.draw.may_overwrite:  # an output may share such an input's memory
                values = [one.clone() for one in values]
            cotangents = self.cotangents(outputs)
            found = backward_pass(outputs, cotangents, bound.leaves, variation.backward)
        return CallResult(values, map_tensors(plain, found), layout)

    def _warm_up(self, bound: BoundCall, seed: int | None) -> None:
        """A kernel may start to reuse memory after some calls at a size, as with a CUDA graph."""
        if seed is not None:
            seed_everything(seed)
        with torch.set_grad_enabled(bool(bound.leaves)):
            for named in self._later_arguments(bound):
                bound.function(*named.values())

    def _set_up(
        self, setup: Callable[..., Any], inputs: Mapping[str, Any], sizes: Mapping[str, int] = {}
    ) -> Forward:
        model, keywords = self.model, self.draw.construction.kwargs
        offered = {**self.draw.sizes, **sizes, **keywords, **inputs, "candidate": self._target}
        with self._naming("`setup` has an"):
            asked = asked_for(setup, offered)
        if not callable(function := setup(**{name: offered[name] for name in asked})):
            raise ArgumentError(f"`setup` must return the function to call, not {function!r:.60}")
        with self._naming("the function that `setup` returns"):
            own = keywords if isinstance(model, Function) else {}
            return taking_some_inputs(function, list(inputs), own)

    def leaves(self, wrt: Sequence[str]) -> dict[str, Tensor]:
        """Sets `requires_grad` on the tensors `wrt` only, and returns them."""
        tensors = state_of(self.model) | self.inputs
        for name, tensor in tensors.items():
            if isinstance(tensor, Tensor) and tensor.is_leaf and tensor.is_floating_point():
                tensor.requires_grad_(name in wrt)
        return {name: tensors[name] for name in wrt if tensors.get(name) is not None}

    def cotangents(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        trial = self.draw.trial
        seed, how = trial.seed_for("cotangents"), trial.variation.backward
        return draw_cotangents(outputs, seed, self.draw.device, how)

    def _later_arguments(self, bound: BoundCall) -> list[dict[str, Any]]:
        """Returns other values of the same form for each later call, before any is overwritten.

        Floating-point inputs shrink and change places. Integers only move if there is nothing else,
        since lengths and indices may have to agree with each other.
        """
        floating = any(one.is_floating_point() for one in tensors_in(self.inputs))

        def other(tensor: Tensor) -> Tensor:
            values = tensor.detach().clone()
            if has_strides(tensor) and tensor.is_floating_point() == floating:
                values = computable(values).flip(0 if tensor.dim() else ())
                values = (values * 0.75).to(tensor.dtype) if floating else values
            values = laid_out_as(tensor, values)
            return values.requires_grad_().clone() if tensor.requires_grad else values

        calls = range(_LATER_CALLS if self.draw.nbytes <= SMALL_TRIAL_BYTES else 1)
        others = (map_tensors(other, bound.arguments) for _ in calls)
        return [dict(zip(self.draw.inputs, one, strict=True)) for one in others]
