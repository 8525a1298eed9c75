"""The domain of a format that fixes each input's shape, layout and distribution."""

from kernelgate.problem.definition import TrialData
from kernelgate.problem.domain import Domain
from kernelgate.spec.given_inputs import free_inputs


def fixed_domain(draw: TrialData) -> Domain:
    """Other signs and scales are tried, but the format does not promise them."""
    free = tuple(name for name in free_inputs(draw) if name not in draw.may_overwrite)
    return Domain(
        declared=True,
        sizes=(),
        scales={},
        views={},
        promised_views=False,
        any_stream=False,
        unpromised_values=free,
    )
