"""A baseline is checked before it is timed, and a check that could not run does not pass."""

from contextlib import closing
from dataclasses import replace

import pytest
from workbench import codes

from kernelgate.pipeline.evaluation import evaluate
from kernelgate.pipeline.outcome import exit_code
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

pytestmark = pytest.mark.usefixtures("brief_timing")

SETTINGS = make_settings("cpu", 7, None, None)
SPEC = """\
version: 1
reference: code.py:right
candidate: code.py:right
inputs:
  x: {shape: [rows, 8], normal: {}}
trials: 1
tolerance: {atol: 1e-7, rtol: 1e-7}
cases:
  small: {sizes: {rows: 6}}
"""
CODE = """\
import time, torch
def right(x): return x * 2
def coarse(x): return x * 2 + 1e-6 * (1 + time.time() % 1)
def wrong(x): return x * 2.01
def flat(x): return (x * 2).flatten()
def half_gradient(x): return x + x.detach()
def differs_when_compiled(x): return x * (3 if torch.compiler.is_compiling() else 2)
def noisy(x): return x + torch.rand_like(x)
def large_on_gpu(x):
    assert len(x) < 100, "x must be a CUDA tensor"
    return x * 2
"""


@pytest.fixture
def load(tmp_path):
    def loaded(more="", *rivals, spec=SPEC):
        if rivals:
            more += f"\nrivals: {{{', '.join(f'{n}: code.py:{n}' for n in rivals)}}}"
            more += f"\nbaselines: [{', '.join(rivals)}]"
        (tmp_path / "code.py").write_text(CODE)
        (tmp_path / "spec.yaml").write_text(spec + more)
        return load_problem(tmp_path / "spec.yaml")

    return loaded


def evaluated(problem, settings=SETTINGS, **options):
    return evaluate(problem, problem.candidate, [*problem.cases.values()], settings, **options)


def test_a_wrong_rival_has_a_reason_and_no_time_and_a_less_exact_one_is_timed(load):
    more = "properties: {deterministic: true, differentiable: [x]}"
    problem = load(more, "coarse", "wrong", "flat", "half_gradient")
    with closing(Pipeline(problem, None, SETTINGS)) as pipeline:
        forward, backward = (
            pipeline.measure(problem.cases["small"], way) for way in ("forward", "backward")
        )
    assert pipeline.result().status == "passed"
    assert [one.baseline for one in forward.speedups] == ["coarse", "half_gradient"]
    assert [one.baseline for one in backward.speedups] == ["coarse"]
    assert forward.timing("wrong").median_us is None
    assert forward.timing("wrong").reason.startswith("it failed its check: output[0, 0] is")
    assert "has shape [48]" in forward.timing("flat").reason
    assert "grad_x[0, 0] is" in backward.timing("half_gradient").reason


@pytest.mark.parametrize(("name", "timed"), [("differs_when_compiled", False), ("noisy", True)])
def test_the_compiled_reference_is_checked_unless_its_noise_hides_its_values(load, name, timed):
    problem = load("baselines: [compile]", spec=SPEC.replace("right", name))
    # Only in the workers. They then just trace the reference, which saves a minute of compiling.
    (problem.path.parent / "code.py").write_text(
        f"{CODE}torch.compiler.set_stance(force_backend='eager')"
    )
    with closing(Pipeline(problem, None, SETTINGS)) as pipeline:
        timing = pipeline.measure(problem.cases["small"], "forward").timing("compile")
    assert (timing.median_us is not None) == timed, timing.reason
    assert timed or timing.reason.startswith("it failed its check: output[0, 0] is")


@pytest.mark.parametrize(
    ("rival", "status", "code", "exits"),
    [("wrong", "not_run", "floor_unchecked", 3), ("coarse", "rejected", "too_slow", 1)],
)
def test_eval_checks_every_floor_and_does_not_pass_one_that_it_cannot(
    load, rival, status, code, exits
):
    record = evaluated(load(f"min_speedup: {{{rival}: 1e9}}", rival))
    assert (record.status, codes(record)[0]) == (status, code)
    assert exit_code(record, must_run=False) == exits


@pytest.mark.parametrize(
    ("candidate", "keys", "settings", "status"),
    [
        ("right", ", needs_gpu: true", {}, "passed"),
        ("right", ", needs_gpu: true", {"auto_device": True}, "not_run"),
        ("large_on_gpu", "", {}, "not_run"),
        ("right", "", {"sanitize": True, "auto_device": True}, "not_run"),
    ],
    ids=["the CPU was chosen", "no GPU was found", "the candidate needs a GPU", "no sanitizer"],
)
def test_a_part_that_did_not_run_is_no_pass(load, candidate, keys, settings, status):
    spec = SPEC.replace("candidate: code.py:right", f"candidate: code.py:{candidate}")
    problem = load(f"  large: {{sizes: {{rows: 200}}{keys}}}", spec=spec)
    with closing(Pipeline(problem, None, replace(SETTINGS, **settings))) as pipeline:
        for case in problem.cases.values():
            pipeline.check(case)
        if pipeline.settings.sanitize:
            pipeline.sanitize([])
    assert (pipeline.result().status, pipeline.complete_result().status) == ("passed", status)


def test_a_function_in_plain_pytorch_is_rejected_where_a_kernel_is_required(load):
    record = evaluated(load(), require_kernel=True)
    assert (record.status, codes(record)[0]) == ("rejected", "kernel_not_launched")
