"""TF32 is off for a problem's own code, and a candidate that turns it on is reported."""

import os

import pytest
import torch

from kernelgate.machine import describe_environment
from kernelgate.precision import full_float32, has_used_tf32, pin_float32, uses_tf32

SWITCHES = [
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'bf16'",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cudnn.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'tf32'",
    "torch.backends.cudnn.rnn.fp32_precision = 'tf32'",
    "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "torch.backends.mkldnn.conv.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cudnn.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
]
READINGS = [switch.partition(" = ")[0] for switch in SWITCHES if " = " in switch]
READINGS.append("torch.get_float32_matmul_precision()")


@pytest.fixture(autouse=True)
def pinned():
    pin_float32()
    yield
    pin_float32()


def readings():
    def read(text):
        try:
            return eval(text)
        except RuntimeError:
            return "refused"

    return [read(text) for text in READINGS]


@pytest.mark.parametrize("switch", SWITCHES)
def test_every_switch_is_seen_and_turned_off(switch):
    exec(switch)
    assert describe_environment().tf32
    pin_float32()
    assert set(readings()) == {"ieee", False, "highest"}
    assert not describe_environment().tf32


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_specs_code_cannot_turn_it_on(switch):
    with full_float32():
        exec(switch)
        assert set(readings()) == {"ieee", False, "highest"}
    assert not has_used_tf32()


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_candidates_choice_is_suspended_for_the_specs_code_and_then_put_back(switch):
    exec(switch)
    chosen = readings()
    with full_float32():
        assert set(readings()) == {"ieee", False, "highest"}
    assert readings() == chosen


def test_a_switch_that_was_on_only_for_a_moment_is_remembered():
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cuda.matmul.allow_tf32 = False
    assert (uses_tf32(), has_used_tf32()) == (False, True)


def test_variables_that_lower_the_precision_are_dropped(monkeypatch):
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    pin_float32()
    assert "ONEDNN_DEFAULT_FPMATH_MODE" not in os.environ
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
