"""Loads a KernelBench problem file, as it is, as a `Problem`."""

import random
import sys
from pathlib import Path
from types import ModuleType

from torch import Tensor

from kernelgate.errors import InputError
from kernelgate.machine import Device
from kernelgate.spec.problem import (
    Case,
    Construction,
    Draw,
    Problem,
    Trial,
    seed_everything,
    state_of,
)
from kernelgate.spec.pyfile import blaming, import_file
from kernelgate.spec.tensors import map_tensors
from kernelgate.spec.tolerance import Tolerance

_JITTER = 0.2


class _Jitter(ModuleType):
    """`popcorn_pri`, which some problem files use and no one publishes."""

    source: random.Random | None = None

    def jitter_int(self, n: int) -> int:
        reach = int(abs(n) * _JITTER)
        return n + self.source.randint(-reach, reach) if self.source else n


_jitter = _Jitter("popcorn_pri")


def load_problem_file(path: Path) -> Problem:
    sys.modules[_jitter.__name__] = _jitter
    seed_everything(0)
    with blaming(f"{path}:", path):
        module = import_file(path, {_jitter.__name__: _jitter})
    for name in ("Model", "get_init_inputs", "get_inputs"):
        if not callable(getattr(module, name, None)):
            raise InputError.at(path, None, f"a problem file must define `{name}`")

    def draw(trial: Trial, device: Device) -> Draw:
        with blaming(f"{path}:", path):
            seed_everything(trial.run_seed % 2**32)
            construction = Construction(tuple(module.get_init_inputs()))
            made = state_of(construction.make(module.Model, trial, device))
            seed_everything(trial.seed_for("values"))
            _jitter.source = random.Random(trial.seed_for("sizes")) if trial.index else None
            try:
                values = map_tensors(lambda tensor: tensor.to(device), list(module.get_inputs()))
            finally:
                _jitter.source = None
        inputs = {f"input{index}": value for index, value in enumerate(values)}
        sizes = {
            f"{name}.{axis}": extent
            for name, value in inputs.items()
            for axis, extent in enumerate(value.shape if isinstance(value, Tensor) else ())
        }
        state = {name: tensor.detach() for name, tensor in made.items()}
        return Draw(trial, device, sizes, construction, state, inputs)

    return Problem(
        name=path.stem,
        path=path,
        reference=module.Model,
        reference_path=path,
        cases={"default": Case("default")},
        draw=draw,
        tolerance=Tolerance(allow_reference_error=True),
        candidate_globals={
            k: v for k, v in vars(module).items() if k[:2] != "__" and k != "ModelNew"
        },
    )
