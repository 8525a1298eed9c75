"""Builds a model for a trial, and gives it the trial's state: its parameters and buffers."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from kernelgate._torch_compat import MODULE_CONTAINERS
from kernelgate.problem.constants import build_with_new_constants, redraw_renamed
from kernelgate.problem.definition import TrialData, state_of
from kernelgate.problem.tensors import assign
from kernelgate.record import Loading


class StateLoader:
    """Gives each trial's state to one model, in the way that `loading` names.

    `in_place` keeps one instance, and copies the reference's state into it by name and shape.
    `new_instance` copies in the same way, and builds the model again whenever the weights change.
    `as_built` builds it again too, and copies nothing: the constructor runs under the reference's
    seed, so it draws the same weights, and may then fold or pack them.

    `unmatched` names the reference's state that this model lacks or has in another shape.
    """

    def __init__(self, model_class: type[nn.Module]) -> None:
        self._class = model_class
        self.loading: Loading = "in_place"
        self.unmatched: list[str] = []
        self._built_for: str | None = None
        self._own_buffers: dict[str, Tensor] = {}  # as the constructor left them

    def can_reuse(self, draw: TrialData) -> bool:
        """Whether the latest instance can take this trial."""
        first = draw.trial.index == 0 and not draw.trial.variation.name
        # Unmatched state can be neither copied nor restored, so only a new instance has it right.
        return self._key(draw) == self._built_for and not (first or self.unmatched)

    def build(self, draw: TrialData) -> nn.Module:
        """Creates an instance. It copies the reference if it can, as drawing weights is slow."""
        self._built_for, self._own_buffers = None, {}
        if self.loading == "as_built":
            model = build_with_new_constants(self._class, draw)
            shared = (item for item in model.named_buffers() if item[0] in draw.state)
            self._own_buffers = {name: buffer.clone() for name, buffer in shared}
        elif type(draw.reference_model) is self._class and _copies_faithfully(draw.reference_model):
            model = deepcopy(draw.reference_model)
        else:
            model = draw.construction.make(self._class, draw.trial, draw.device)
        self._built_for = self._key(draw)
        return model

    def load(self, model: nn.Module, draw: TrialData) -> None:
        own = state_of(model)
        self.unmatched = [
            n for n, t in draw.state.items() if n not in own or own[n].shape != t.shape
        ]
        if self.loading == "as_built":
            self.restore_buffers(model, draw)
            return
        if self.unmatched and draw.redrawn:
            redraw_renamed(own, draw)
        for name in draw.state.keys() - self.unmatched:
            assign(own[name], draw.state[name])

    def restore_buffers(self, model: nn.Module, draw: TrialData) -> None:
        """Resets the buffers that calls may have changed, such as a running mean."""
        values = self._own_buffers if self.loading == "as_built" else draw.state
        for name, buffer in model.named_buffers():
            if name in values and values[name].shape == buffer.shape:
                assign(buffer, values[name])

    def _key(self, draw: TrialData) -> str:
        trial = draw.trial
        weights = "" if self.loading == "in_place" else (trial.seed, trial.variation.new_constants)
        return f"{trial.case} {draw.construction} {draw.device} {self.loading} {weights}"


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
