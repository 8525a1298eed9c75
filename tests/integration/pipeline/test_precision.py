"""TF32 is off for a problem's own code, and a candidate that turns it on is reported."""

import os

import pytest
import torch
from batches import PROBLEM
from workbench import WEIGHT, codes, model

from kernelgate.machine import describe_environment
from kernelgate.pipeline.evaluation import evaluate
from kernelgate.precision import full_float32, has_used_tf32, pin_float32, uses_tf32
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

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


OFF = "assert torch.backends.cuda.matmul.fp32_precision == 'ieee'\nreturn x * self.weight"


def evaluated(folder, problem, candidate):
    (folder / "problem.py").write_text(problem)
    (folder / "new.py").write_text(candidate)
    loaded, settings = load_problem(folder / "problem.py"), make_settings("cpu", 1, None, None)
    return evaluate(loaded, folder / "new.py", [loaded.cases["default"]], settings)


@pytest.mark.usefixtures("brief_timing")
def test_it_is_off_in_every_process_wherever_the_problem_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    on = "torch.set_float32_matmul_precision('high')"
    problem = model(f"{on}\n{OFF}", f"{on}\n{WEIGHT}", "Model", top=SWITCHES[0])
    problem += (
        f"def get_init_inputs(): return [4]\ndef get_inputs(): {on}; return [torch.randn(5, 4)]"
    )
    record = evaluated(tmp_path, problem, model(OFF))
    assert (record.status, record.environment.tf32) == ("passed", False)
    assert "tf32" not in codes(record)
    assert record.kernelbench.correctness
    assert record.results[0].benchmarks[0].speedup("eager")


@pytest.mark.usefixtures("brief_timing")
def test_a_candidate_that_turns_it_on_keeps_it_and_the_record_says_so(tmp_path):
    problem = PROBLEM.replace("return x * self.weight", OFF.replace("\n", "; "))
    record = evaluated(tmp_path, problem, model(OFF.replace("ieee", "tf32"), top=SWITCHES[0]))
    assert (record.status, "tf32" in codes(record)) == ("passed", True)


@pytest.mark.usefixtures("brief_timing")
def test_in_kernelbenchs_method_the_reference_has_the_candidates_switches(tmp_path):
    forward = "return x * self.weight + torch.backends.cudnn.allow_tf32"
    problem = PROBLEM.replace("return x * self.weight", forward)
    record = evaluated(
        tmp_path, problem, model(forward, top="torch.backends.cudnn.allow_tf32 = True")
    )
    assert (record.status, record.kernelbench.correctness) == ("incorrect", True)


def test_torch_compile_takes_a_reference_that_sets_a_switch():
    def forward(x):
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.set_float32_matmul_precision("high")
        return x + 1

    with full_float32():
        assert torch.compile(forward, backend="eager")(torch.ones(1)) == 2
    assert not has_used_tf32()
