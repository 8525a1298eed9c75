"""Works out the sizes, values and dtypes that a YAML spec allows its trials to have."""

import random
from collections.abc import Mapping
from dataclasses import replace

from kernelgate.problem.definition import Trial, TrialData
from kernelgate.problem.domain import USUAL_SCALES, Domain, FreeSize, Variation
from kernelgate.problem.fields import torch_dtype
from kernelgate.spec.generators import Input
from kernelgate.spec.inherited import size_names
from kernelgate.spec.schema import Spec

# This trial (or the last, if there are fewer) keeps the constructor's sizes from the trial before.
# The model is then reused, which tests that it notices when its state changes in place.
_FOLLOW_UP_TRIAL = 2


def draw_sizes(spec: Spec, trial: Trial) -> dict[str, int]:
    case = spec.cases[trial.case]
    sizes = dict(case.sizes)
    if trial.index and not trial.variation.name:
        for name, limit in _jitter_limits(spec, trial.case).items():
            sizes[name] += random.Random(trial.seed_for(f"size {name}")).randint(-limit, limit)
            sizes[name] = max(sizes[name], min(spec.domain.smallest.get(name, 0), case.sizes[name]))
        if trial.index == min(_FOLLOW_UP_TRIAL, (case.trials or spec.trials) - 1):
            before = draw_sizes(spec, replace(trial, index=trial.index - 1, variation=Variation()))
            built_from = size_names(list((spec.init | case.init).values()), ())
            sizes |= {name: before[name] for _, name in built_from}
    return sizes | dict(trial.variation.sizes)


def declared_domain(spec: Spec, draw: TrialData) -> Domain:
    case, domain = spec.cases[draw.trial.case], spec.domain
    inputs = {name: one for name, one in (spec.inputs | case.inputs).items() if one}
    # A zero-mean normal can give any value, so such inputs may be scaled. With random outputs they
    # are not, since `replay` may rely on the scale.
    centred = [name for name, one in inputs.items() if one.normal and not one.normal.mean]
    usual = {} if spec.properties.stochastic else dict.fromkeys(centred, USUAL_SCALES)
    sizes = {name: size for name, size in case.sizes.items() if size}
    return Domain(
        declared=True,
        sizes=tuple(
            FreeSize((name,), min(domain.smallest.get(name, 1), sizes[name]), sizes[name] + limit)
            for name, limit in _jitter_limits(spec, draw.trial.case).items()
            if name in sizes
        ),
        scales={
            name: factors for name, factors in (usual | domain.scales).items() if name in inputs
        },
        views=tuple(inputs if domain.views is True else domain.views or ()),
        promised_views=True,
        any_stream=domain.any_stream,
    )


def in_dtype(spec: Spec, dtype: str) -> Spec:
    """Returns the spec with its model and all its floating-point inputs in `dtype`."""

    def follow(inputs: Mapping[str, Input | None]) -> dict[str, Input | None]:
        floating = {
            name: one.model_copy(update={"dtype": dtype})
            for name, one in inputs.items()
            if one and one.dtype and torch_dtype(one.dtype).is_floating_point
        }
        return dict(inputs) | floating

    cases = {
        name: case.model_copy(update={"dtype": dtype, "inputs": follow(case.inputs)})
        for name, case in spec.cases.items()
    }
    return spec.model_copy(update={"inputs": follow(spec.inputs), "cases": cases})


def _jitter_limits(spec: Spec, case_name: str) -> dict[str, int]:
    """Returns how far each jittered size may move."""
    case = spec.cases[case_name]
    jitter = spec.jitter | case.jitter
    return {name: int(size * jitter[name]) for name, size in case.sizes.items() if jitter.get(name)}
