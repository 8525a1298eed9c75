"""The bundled specs launch every bundled kernel."""

import pytest
import torch

import kernelgate
from kernelgate import bundled

WITH_CUDA = sorted({path.parent.name for path in (bundled.ROOT / "kernels").glob("*/*.cu")})


@pytest.mark.parametrize("name", WITH_CUDA)
def test_the_trials_of_a_spec_launch_each_of_its_kernels(name):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the cases are chosen for the paths that Hopper takes")
    spec = bundled.ROOT / f"specs/{name}.yaml"
    (result,) = kernelgate.check(spec, device="cuda", suite="nightly", seed=1).results
    (coverage,) = result.coverage
    assert (result.status, coverage.reason, coverage.not_launched) == ("passed", None, ())
