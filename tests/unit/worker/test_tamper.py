"""Which parts of kernelgate a candidate may not replace."""

import importlib
from contextlib import nullcontext

import pytest
import torch

import kernelgate.worker.child.loop  # noqa: F401 (it imports all that a worker runs)
from kernelgate._torch_compat import disable_dynamo
from kernelgate.record import VerdictError
from kernelgate.session.torch_state import TorchState
from kernelgate.worker.child.tamper import PROTECTED, TamperCheck

FUNCTIONS = {
    "worker": [
        ("child.clocks", "_host_us"),
        ("child.checked_call", "watch"),
        ("transfer", "receive"),
    ],
    "spec": [("yaml_spec", "draw_sizes")],
    "problem": [("tensors", "digests"), ("model_runner", "take_apart")],
    "machine": [("", "synchronize")],
    "precision": [("", "has_used_tf32")],
    "_torch_compat": [("", "seed_cuda")],
}


@pytest.mark.parametrize("package", PROTECTED)
def test_a_replaced_function_is_noticed_in_each_protected_package(package, monkeypatch):
    for module, name in FUNCTIONS[package]:
        check = TamperCheck(None)
        check.verify()
        owner = importlib.import_module(f"kernelgate.{package}.{module}".rstrip("."))
        monkeypatch.setattr(owner, name, lambda *arguments: None)
        with pytest.raises(VerdictError, match=f"it replaced {owner.__name__}.{name}"):
            check.verify()


def test_replacing_the_kernel_that_holds_the_gpu_is_noticed(monkeypatch):
    check = TamperCheck(None)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    with pytest.raises(VerdictError, match=r"it replaced torch\.cuda\._sleep"):
        check.verify()


@pytest.mark.parametrize("replaced", [False, True])
def test_pytorchs_wrapper_may_hold_only_the_original_manual_seed(replaced, monkeypatch):
    check, state = TamperCheck(None), TorchState()
    inside = (lambda seed: None) if replaced else torch.manual_seed
    monkeypatch.setattr(torch, "manual_seed", disable_dynamo(inside))
    assert state.has_changed() == replaced
    with pytest.raises(VerdictError, match="manual_seed") if replaced else nullcontext():
        check.verify()
