"""Reproduces KernelBench's own check, weaknesses included: five allclose trials in one process."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.environment import Device
from kernelgate.machine import synchronize
from kernelgate.precision import full_float32, unchanged_precision
from kernelgate.spec.problem_file import construction_on, inputs_on
from kernelgate.worker.protocol import FiveTrials

_SEED, _TRIALS = 42, 5


def run_five_trials(
    names: Mapping[str, Any], candidate: type[nn.Module], device: Device, dtype: torch.dtype
) -> FiveTrials:
    """Checks the candidate as KernelBench does. `names` are the problem file's globals.

    As in KernelBench, no weights are copied to the candidate, integer inputs become floats, and the
    reference uses TF32 if the candidate has turned it on.
    """

    def drawn(get: Callable[[], Any], seed: int) -> list[Any]:
        def seeded() -> list[Any]:
            torch.manual_seed(seed)
            with full_float32():
                return list(get())

        return [v.to(dtype) if isinstance(v, Tensor) else v for v in inputs_on(device, seeded)]

    def built(model: type[nn.Module]) -> nn.Module:
        torch.manual_seed(_SEED)
        return construction_on(device, arguments, dtype).build(model, device, model is candidate)

    tolerance, passed = 1e-4 if dtype.itemsize > 2 else 1e-2, 0
    metadata: dict[str, str | list[str]] = {}
    differences: dict[str, list[str]] = {"max_difference": [], "avg_difference": []}
    with torch.no_grad():
        arguments = drawn(names["get_init_inputs"], _SEED)
        with full_float32():
            reference = built(names["Model"])
        new = built(candidate)
        torch.manual_seed(_SEED)
        for seed in [int(torch.randint(0, 2**32 - 1, (1,))) for _ in range(_TRIALS)]:
            inputs = drawn(names["get_inputs"], seed)
            torch.manual_seed(seed)
            with unchanged_precision():
                expected = _finished(reference(*inputs), device)
            got = _finished(new(*inputs), device)
            if expected.shape != got.shape:
                issue = f"Output shape mismatch: Expected {expected.shape}, got {got.shape}"
                return FiveTrials(correct=False, metadata={"correctness_issue": issue})
            if torch.allclose(expected, got, atol=tolerance, rtol=tolerance):
                passed += 1
                continue
            error = (expected - got).abs().float()
            differences["max_difference"].append(f"{error.max():.6f}")
            differences["avg_difference"].append(f"{error.mean():.6f}")
            metadata = {"correctness_issue": "Output mismatch", **differences}
    metadata["correctness_trials"] = f"({passed} / {_TRIALS})"
    return FiveTrials(correct=passed == _TRIALS, metadata=metadata)


def _finished(output: Tensor, device: Device) -> Tensor:
    synchronize(device)
    return output
