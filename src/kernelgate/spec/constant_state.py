"""Gives other values to parameters that start as constants, so a kernel cannot ignore them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from kernelgate.problem.constants import STATISTICS
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import constant_key


def constants_of(state: Mapping[str, Tensor], statistics: bool) -> dict[str, tuple[float, int]]:
    """Returns the keys of the constant parameters, and optionally of the running statistics.

    Other buffers are left out, since a kernel may have a mask or a factor built in.
    """
    keys = {
        name: constant_key(tensor)
        for name, tensor in state.items()
        if isinstance(tensor, nn.Parameter) or (statistics and name.endswith(STATISTICS))
    }
    return {name: key for name, key in keys.items() if key}


def with_new_constants(
    made: dict[str, Tensor], trial: Trial, model: nn.Module | None = None
) -> tuple[dict[str, Tensor], dict[tuple[float, int], Tensor]]:
    """Returns the state with random values in place of constant parameters, and those values.

    Each element moves by 25% to 75% of the constant, so it keeps its sign. A zero moves by 0.25 to
    0.75. `apart` changes every running statistic. `alike` changes those that the output depends on,
    which are those of the layers of `model` that are in eval mode.
    """
    state, redrawn, how = dict(made), {}, trial.variation.new_constants
    layers = model.named_modules() if model is not None and how else ()
    in_eval = {name for name, layer in layers if not layer.training}
    for name, key in constants_of(made, statistics=True).items() if how else ():
        always = isinstance(made[name], nn.Parameter) or name.rpartition(".")[0] in in_eval
        if how == "alike" and not always:
            continue
        seed = trial.seed_for(f"constant {name if how == 'apart' else key}")
        step = torch.rand(key[1], generator=torch.Generator().manual_seed(seed)) - 0.5
        values = key[0] + (step + step.sign() / 4) * (abs(key[0]) or 1)
        state[name] = redrawn[key] = values.to(made[name]).view(made[name].shape)
    return state, redrawn
