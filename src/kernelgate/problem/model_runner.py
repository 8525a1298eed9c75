"""Runs a model on a trial's data. The candidate and the reference, in any precision, use this."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate._torch_compat import MODULE_CONTAINERS
from kernelgate.problem.arguments import (
    ArgumentError,
    asked_for,
    parameters_of,
    taking_inputs,
    taking_some_inputs,
)
from kernelgate.problem.backward import backward_pass, draw_cotangents
from kernelgate.problem.definition import TrialData, seed_everything, state_of
from kernelgate.problem.domain import constant_key
from kernelgate.problem.outputs import Layout, in_order, match, take_apart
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
    """Holds one instance of a model, and loads each trial's state into it in place.

    The instance is kept for a whole case where possible. `unmatched` names the reference's
    parameters and buffers that this model lacks or has in another shape.
    """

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
        self._class, self._widen, self._change = model_class, widen, change
        self._compiled, self._setup, self._role = compiled, setup, role
        self._made_for: str | None = None
        self._as_drawn: list[Tensor] = []
        self.unmatched: list[str] = []

    def prepare(self, draw: TrialData, rebuild: bool = False) -> bool:
        """Loads the trial's state and inputs. Returns whether that needed a new instance."""
        made_for = f"{draw.trial.case} {draw.construction} {draw.device}"
        # Unmatched state cannot be copied, but is equal if both constructors draw it the same way.
        # So such a model is rebuilt for every trial.
        first = draw.trial.index == 0 and not draw.trial.variation.name
        rebuild |= made_for != self._made_for or first or bool(self.unmatched)
        if rebuild:
            self._build(draw)
            self._made_for = made_for
        own = state_of(self.model)
        self.unmatched = [
            n for n, t in draw.state.items() if n not in own or own[n].shape != t.shape
        ]
        if self.unmatched and draw.redrawn:
            _redraw_renamed(own, draw)
        for name in draw.state.keys() - self.unmatched:
            assign(own[name], draw.state[name])
        self.draw, self._as_drawn = draw, []
        self.inputs = map_tensors(widen, draw.inputs) if self._widen else draw.inputs
        return rebuild

    def _build(self, draw: TrialData) -> None:
        """Creates the instance. It copies the reference if it can, as drawing weights is slow."""
        for name in ("model", "forward"):
            vars(self).pop(name, None)
        if type(draw.reference_model) is self._class and _copies_faithfully(draw.reference_model):
            model = deepcopy(draw.reference_model)
        else:
            model = draw.construction.make(self._class, draw.trial, draw.device)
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
        """Resets the buffers that calls may have changed, such as a running mean."""
        for name, buffer in self.model.named_buffers():
            if name in self.draw.state and name not in self.unmatched:
                assign(buffer, self.draw.state[name])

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

    def bind(self, wrt: Sequence[str] = (), arguments: Sequence[Any] | None = None) -> BoundCall:
        """Does all that comes before a call and is not timed, such as the spec's `setup`."""
        leaves = self.leaves(wrt)
        named = dict(zip(self.draw.inputs, arguments or self.inputs.values(), strict=True))
        for name in (name for name in self.draw.may_overwrite if name in leaves):
            # Autograd forbids writing into a leaf, so the call gets a copy in the input's memory.
            memory = leaves[name].requires_grad_(False).detach()
            leaves[name] = memory.clone().requires_grad_()
            with torch.enable_grad():
                named[name] = memory.copy_(leaves[name])
        with torch.set_grad_enabled(bool(wrt)):
            function = self._set_up(self._setup, named) if self._setup else self.forward
        return BoundCall(function, list(named.values()), leaves)

    def run(
        self, bound: BoundCall, seed: int | None, like: Layout | None = None, backward: bool = True
    ) -> CallResult:
        """Makes the call, under `seed` if given.

        The result must have the structure `like`, and the outputs are returned in that order.
        Without `backward`, the forward pass records its graph, but no gradients are taken.
        """
        if seed is not None:
            seed_everything(seed)
        with torch.set_grad_enabled(bool(bound.leaves)):
            outputs, layout = take_apart(bound(), self.changed(bound.arguments))
            if (variation := self.draw.trial.variation).later_calls:
                self._call_again(bound)
        if like:
            outputs, layout = in_order(outputs, match(layout, like)), like
        values, found = map_tensors(plain, outputs), {}
        if bound.leaves and backward:
            if self.draw.may_overwrite:  # an output may share such an input's memory
                values = [one.clone() for one in values]
            cotangents = self.cotangents(outputs)
            found = backward_pass(outputs, cotangents, bound.leaves, variation.backward)
        return CallResult(values, map_tensors(plain, found), layout)

    def _set_up(self, setup: Callable[..., Any], inputs: Mapping[str, Any]) -> Forward:
        model, keywords = self.model, self.draw.construction.kwargs
        offered = {**self.draw.sizes, **keywords, **inputs, "candidate": self._target}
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

    def _call_again(self, bound: BoundCall) -> None:
        """Calls the model on other values of the same form, and drops the results.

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

        for _ in range(_LATER_CALLS if self.draw.nbytes <= SMALL_TRIAL_BYTES else 1):
            named = dict(zip(self.draw.inputs, map_tensors(other, bound.arguments), strict=True))
            function = self._set_up(self._setup, named) if self._setup else bound.function
            function(*named.values())


def _copies_faithfully(model: nn.Module) -> bool:
    """Returns whether `deepcopy` gives an independent and equivalent model.

    A closure, a hook or a view of a weight in the copy would still refer to the original.
    """

    def simple(value: object) -> bool:
        if isinstance(value, dict):
            return all(map(simple, value.values()))
        if isinstance(value, tuple | list | set):
            return all(map(simple, value))
        return isinstance(value, int | float | str | torch.dtype | None)

    others = (
        value
        for module in model.modules()
        for name, value in vars(module).items()
        if name not in MODULE_CONTAINERS
    )
    state = state_of(model).values()
    ordinary = all(t.is_leaf and t.layout == torch.strided and not t.is_inference() for t in state)
    ordinary = ordinary and not any(map(vars, state))  # a parameter's copy loses its attributes
    apart = ordinary and len({t.untyped_storage().data_ptr() for t in state}) == len(state)
    return apart and all(map(simple, others))


def _redraw_renamed(own: Mapping[str, Tensor], draw: TrialData) -> None:
    """Gives the new values to constant parameters that the model has under other names.

    They are recognised by `constant_key`. A buffer matches only if no parameter does.
    """
    keys = {name: constant_key(tensor) for name, tensor in own.items()}
    held = {key for name, key in keys.items() if isinstance(own[name], nn.Parameter)}
    for name, key in keys.items():
        meant = isinstance(own[name], nn.Parameter) or key not in held
        if key and key in draw.redrawn and meant:
            assign(own[name], draw.redrawn[key].view(own[name].shape))
