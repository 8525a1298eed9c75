"""Triton's autotuner takes its first configuration in the interpreter, or when asked to."""

from importlib.util import find_spec

import pytest
from workbench import check, codes, model, write_spec

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

# Only the first configuration gives the right result. The wrong one is always timed as faster.
TUNED = """
import triton
from triton.runtime.autotuner import Autotuner

def multiply(x, weight, out, FACTOR, **options):
    out.copy_(x * weight * FACTOR)

multiply.run, times = multiply, iter([2.0, 1.0])
configs = [triton.Config({"FACTOR": n}) for n in (1, 2)]
tuned = Autotuner(
    multiply, ["x", "weight", "out"], configs, [], None, None,
    do_bench=lambda call, quantiles: [next(times)],
)
"""

INTERPRETED = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64)], key=["dim"])
@triton.jit
def multiply(x, weight, out, dim, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * dim + column, column < dim
    tl.store(out + at, tl.load(x + at, inside) * tl.load(weight + column, inside), inside)
"""


def test_an_autotuned_kernel_runs_in_the_interpreter(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    call = "multiply[(len(x),)](x, self.weight, out := torch.empty_like(x), x.size(1)); return out"
    assert check(write_spec(tmp_path, candidate=model(call, top=INTERPRETED))).status == "passed"


@pytest.mark.parametrize(("setting", "status"), [("0", "passed"), ("", "incorrect")])
def test_tuning_is_skipped_only_when_asked(tmp_path, monkeypatch, setting, status):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("KERNELGATE_AUTOTUNE", setting)
    call = "tuned.run(x, self.weight, out := torch.empty_like(x)); return out"
    result = check(write_spec(tmp_path, candidate=model(call, top=TUNED)))
    assert (result.status, "untuned" in codes(result)) == (status, bool(setting))
    # The tuner also ran the configuration that it did not choose, but nothing checked that.
    _, coverage = result.coverage
    (left,) = coverage.not_launched
    assert (coverage.kind, coverage.total) == ("triton", 2)
    assert left.startswith(f"candidate.py:multiply(FACTOR={2 if setting else 1}, num_warps=4")


def test_the_configurations_of_a_kernel_that_never_ran_are_listed(tmp_path):
    _, coverage = check(write_spec(tmp_path, candidate=model(top=INTERPRETED))).coverage
    assert [name.partition(",")[0] for name in coverage.not_launched] == [
        f"candidate.py:multiply(BLOCK={size}" for size in (32, 64)
    ]
