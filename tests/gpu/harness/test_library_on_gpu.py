"""`assert_correct`, `kernel_benchmark` and `--save` with Triton kernels."""

import os
import subprocess
import sys
import time
from functools import partial

import pytest
import torch

from kernelgate.compare.saved import read_saved
from kernelgate.problem.pyfile import import_file
from kernelgate.testing import KernelWarning, assert_correct

KERNEL = """\
import torch
import triton
import triton.language as tl


@triton.jit
def _shifted(values):
    return values - tl.max(values, 0)


@triton.jit
def _kernel(x, y, columns, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < columns
    at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    powers = tl.exp(_shifted(tl.load(x + at, inside, other=-float("inf"))))
    tl.store(y + at, powers / tl.sum(powers, 0), inside)


def softmax(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    _kernel[(x.shape[0],)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y
"""
check = partial(assert_correct, seed=1)


def reference(x):
    return torch.softmax(x, -1)


def inputs(n, d):
    return {"x": torch.randn(n, d)}


def kernel(folder, old="", new=""):
    pytest.importorskip("triton")
    (folder / "kernel.py").write_text(KERNEL.replace(old, new))
    return import_file(folder / "kernel.py").softmax


def test_a_right_kernel_passes_and_the_cuda_generator_is_put_back(tmp_path):
    torch.cuda.manual_seed(5)
    expected = torch.rand(3, device="cuda")
    torch.cuda.manual_seed(5)
    check(kernel(tmp_path), reference, inputs, sizes={"n": 8, "d": 100})
    assert torch.equal(torch.rand(3, device="cuda"), expected)


def test_a_seed_that_was_set_before_cuda_started_is_kept():
    script = """\
import torch
from kernelgate.testing import assert_correct
torch.manual_seed(5)
for device in ("cpu", "cuda"):
    assert_correct(torch.relu, torch.relu, lambda: torch.randn(9), device=device)
    print(torch.cuda.initial_seed() if device == "cuda" else torch.cuda.is_initialized())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "False",
        "5",
    ]


def test_wrong_padding_is_found_and_its_saved_trial_fails_too(tmp_path):
    wrong = kernel(tmp_path, '-float("inf")', "0.0")
    with pytest.raises(AssertionError, match=r"(?s)d=3\), shrunk.*a factor of its own"):
        check(wrong, reference, inputs, sizes={"n": 8, "d": 100}, save=tmp_path)
    done = subprocess.run([sys.executable, tmp_path / "replay_default.py"], capture_output=True)
    assert (done.returncode, b"not close" in done.stderr) == (1, True), done.stderr


def test_a_compile_error_has_its_line_in_the_triton_kernel(tmp_path):
    with pytest.raises(AssertionError) as raised:
        check(
            kernel(tmp_path, "tl.max(values, 0)", "tl.max(values, 3)"),
            reference,
            inputs,
            sizes={"n": 2, "d": 4},
        )
    for words in (
        "kernel.py:8: ",
        "line 22, in softmax",
        "line 15, in _kernel",
        "line 8, in _shifted",
    ):
        assert words in str(raised.value)


@pytest.mark.parametrize("host_s", [0, 0.03])
def test_the_default_stream_is_found_even_if_the_host_is_slower_than_the_usual_delay(host_s):
    def on_the_default_stream(x):
        time.sleep(host_s)
        y = torch.empty_like(x)
        with torch.cuda.stream(torch.cuda.default_stream()):
            return torch.mul(x, 2, out=y)

    with pytest.raises(AssertionError, match=r"\[wrong_stream\]"):
        check(on_the_default_stream, lambda x: x * 2, torch.randn(2, device="cuda"))


def test_a_probe_that_would_fail_an_assertion_on_the_gpu_is_left_out():
    functional = torch.nn.functional
    indices = torch.tensor([0, 49], device="cuda")
    check(functional.embedding, functional.embedding, (indices, torch.randn(50, 8, device="cuda")))
    given = tuple(torch.rand(2, 30, device="cuda"))
    check(functional.binary_cross_entropy, functional.binary_cross_entropy, given)
    with pytest.warns(KernelWarning, match="input_sign"):
        check(lambda x: x + 0, torch.relu, given[0], minus_inf=False, large_values=False)


def test_the_reference_is_not_run_again_on_values_that_fail_an_assertion():
    def loss(x, labels, logits=True):
        p = x.sigmoid() if logits else x
        return torch.nn.functional.binary_cross_entropy(p, labels, reduction="none")

    x, labels = torch.randn(8, 30, device="cuda"), torch.ones(8, 30, device="cuda")
    with pytest.raises(AssertionError, match=r"\[wrong_value\]"):
        check(lambda x, labels, logits: loss(x, labels, logits) * 1.1, loss, (x, labels, True))
    assert labels.sum() == 240


def test_a_promised_probe_runs_also_on_large_inputs():
    x = torch.randn(4096, 2048, device="cuda")
    with pytest.raises(AssertionError, match=r"\[nan\]"):
        check(lambda x: x.nan_to_num(0) * 2, lambda x: x * 2, x, nan=True)


def test_an_illegal_address_is_a_verdict_and_later_calls_say_why_they_cannot_run(tmp_path):
    kernel(tmp_path, "tl.store(y + at,", "tl.store(y + at + (1 << 40),")
    script = """\
import torch, kernel
from kernelgate.testing import assert_correct
x = torch.randn(4, 8, device="cuda")
for _ in range(2):
    try:
        assert_correct(kernel.softmax, lambda x: x.softmax(-1), x)
    except Exception as error:
        print(type(error).__name__, error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "error [illegal_address]" in done.stdout, done.stdout + done.stderr
    assert "MachineError an earlier error has ended" in done.stdout


def test_the_fixture_takes_the_gpus_clock_and_names_the_gpu(tmp_path):
    (tmp_path / "test_speed.py").write_text("""\
import torch
def test_speed(kernel_benchmark):
    x = torch.ones(8, device="cuda")
    kernel_benchmark(lambda x: x + 1, x, baseline=lambda x: x + 2)
    print("clock:", kernel_benchmark.extra_info["kernel_benchmark"]["device"])
""")
    command = [sys.executable, "-m", "pytest", "-s", "--benchmark-json=out.json"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    assert "clock: cuda" in subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    [measured] = read_saved(tmp_path / "out.json").measured
    assert measured.fingerprint.device == torch.cuda.get_device_name()
    assert list(measured.baselines_us) == ["baseline"]
