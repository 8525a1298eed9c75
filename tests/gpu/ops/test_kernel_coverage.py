"""The bundled specs launch every bundled kernel."""

import pytest
import torch

import kernelgate
from kernelgate import bundled

WITH_CUDA = sorted({path.parent.name for path in (bundled.ROOT / "kernels").glob("*/*.cu")})


@pytest.mark.parametrize("name", WITH_CUDA)
def test_the_specs_of_an_operator_pass_and_launch_each_of_its_kernels(name):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the cases are chosen for the paths that Hopper takes")
    missed = []
    for spec in (bundled.ROOT / "specs").glob("*.yaml"):
        if f"candidate: ../kernels/{name}/" in spec.read_text():
            (result,) = kernelgate.check(spec, device="cuda", suite="nightly", seed=1).results
            (coverage,) = result.coverage
            assert (result.status, coverage.reason) == ("passed", None), result.findings
            missed.append(set(coverage.not_launched))
    assert not set.intersection(*missed), "\n".join(sorted(set.intersection(*missed)))
