"""Specs that name plain functions, and inputs that are changed in place."""

import sys
from contextlib import closing

import pytest
import torch
from typer.testing import CliRunner
from workbench import check, codes, model

from kernelgate.cli import app
from kernelgate.errors import InputError
from kernelgate.pipeline.audit import audit
from kernelgate.pipeline.evaluation import evaluate
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Trial
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.symbol import Symbol
from kernelgate.settings import make_settings
from kernelgate.spec.discovery import holds_specs
from kernelgate.spec.suite import load_problem
from kernelgate.worker.child.work import forward_work

SOFTMAX = """\
version: 1
reference: torch.nn.functional:softmax
candidate: torch:ops.aten.softmax.int
init: {dim: 1}
inputs:
  x: {shape: [rows, 8], normal: {mean: 0, std: 1}}
trials: 1
baselines: [eager]
cases:
  small: {sizes: {rows: 6}}
"""
FUSED = """\
version: 1
reference: code.py:reference
candidate: code.py:candidate
init: {factor: 0.5}
inputs:
  out: {shape: [rows, 8], constant: 0}
  total: {shape: [rows, 8], normal: {mean: 0, std: 1}}
  x: {shape: [rows, 8], normal: {mean: 0, std: 1}}
in_place: [out, total]
jitter: {rows: 0.25}
trials: 1
baselines: [eager]
cases:
  small: {sizes: {rows: 40}}
"""
RIGHT = "total += x; out.copy_(total * factor)"
SETTINGS = make_settings("cpu", 7, None, None)


@pytest.fixture
def write(tmp_path):
    def written(spec, candidate=RIGHT, reference=RIGHT, **files):
        head = "(out, total, x, factor):\n   "
        code = f"def reference{head} {reference}\ndef candidate{head} {candidate}\n"
        for name, text in {"code": code, **files}.items():
            (tmp_path / f"{name}.py").write_text(text)
        (tmp_path / "spec.yaml").write_text(spec)
        return tmp_path / "spec.yaml"

    return written


def named(candidate, spec=SOFTMAX):
    return spec.replace("torch:ops.aten.softmax.int", candidate)


def test_functions_of_packages_are_checked_and_timed_beside_a_rival(write):
    rivals = "rivals: {other: torch.nn:Softmax, gone: absent:f}\nbaselines: [other, gone]"
    problem = load_problem(write(SOFTMAX.replace("baselines: [eager]", rivals)))
    with closing(Pipeline(problem, None, SETTINGS)) as pipeline:
        own, other, gone = pipeline.measure(problem.cases["small"], "forward").timings
    assert (pipeline.result().status, pipeline.result().candidate) == (
        "passed",
        "torch:ops.aten.softmax.int",
    )
    assert (own.median_us > 0, other.median_us > 0, "absent" in gone.reason) == (True, True, True)


def test_a_model_meets_a_function_whose_module_only_the_worker_imports(write):
    spec = named("own_softmax:Kernel.run").replace(
        "torch.nn.functional:softmax", "reference_file.py"
    )
    reference = model("return x.softmax(self.dim)", "self.dim = dim", "Model")
    kernel = "class Kernel:\n    run = staticmethod(lambda x, dim: x.softmax(dim))"
    assert check(write(spec, reference_file=reference, own_softmax=kernel)).status == "passed"
    assert "own_softmax" not in sys.modules


def test_the_command_line_takes_a_class_or_a_function_by_its_name(write, tmp_path):
    commands = [["check", str(write(SOFTMAX)), "torch.nn:Softmax"], ["build", "torch:softmax"]]
    commands += [["build", f"{tmp_path}/{name}"] for name in ("code.py:absent", "absent.py:f")]
    done = [CliRunner().invoke(app, [*words, "--device=cpu"]) for words in commands]
    assert [one.exit_code for one in done] == [0, 0, 1, 2]


def test_eval_takes_a_function_and_says_that_it_was_not_linted(write):
    problem = load_problem(write(FUSED, candidate="total += x; out.copy_(total)"))
    record = evaluate(problem, problem.candidate, [*problem.cases.values()], SETTINGS)
    assert (record.status, codes(record)[-1]) == ("incorrect", "not_linted")


def test_an_error_is_placed_at_the_innermost_line_of_the_package(write, tmp_path):
    spec = named("failing:outer").replace("torch.nn.functional:softmax", "code.py:softmax")
    failing = "import json\ndef outer(x, dim):\n    inner()\ndef inner():\n    json.loads('')"
    found = check(write(spec, code="from torch import softmax", failing=failing)).findings[0]
    assert (found.code, found.file, found.line) == ("exception", str(tmp_path / "failing.py"), 5)


@pytest.mark.parametrize(
    ("candidate", "more", "status", "code"),
    [
        ("absent.norms:f", "", "compile_error", "import_error"),
        ("torch:ops.absent.f", "", "compile_error", "no_model"),
        ("torch:pi", "", "compile_error", "no_model"),
        ("torch:relu", "", "crashed", "exception"),
        ("absent.norms:f", "device: cuda", "not_run", "needs_gpu"),
        ("cuda_only.py:f", "", "not_run", "needs_gpu"),
    ],
)
def test_a_candidate_that_is_not_there_is_placed_in_the_spec(write, candidate, more, status, code):
    needy = "import ctypes; ctypes.CDLL('libcudart.so.999')"
    result = check(spec := write(named(candidate) + more, cuda_only=needy))
    assert (result.status, codes(result)) == (status, [code])
    assert result.findings[0].place == ("" if status == "not_run" else f"{spec}:3")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (SOFTMAX.replace(":softmax", ":soft"), ":2: reference: torch.nn.functional has no `soft`"),
        (SOFTMAX.replace("torch.nn.", "absent."), ":2: reference: ModuleNotFoundError"),
        (named("torch.softmax"), ":3: candidate: no such file.*`package.module:function`"),
        (SOFTMAX + "state: {w: {constant: 1}}", ":11: state.w: the reference is a function"),
        (SOFTMAX.replace("normal: {mean: 0, std: 1}", "python: f"), ":6: .*write `file.py:f`"),
        (SOFTMAX + "build: [make]", ":11: build: must be a shell command"),
        (SOFTMAX + "in_place: y", ":11: in_place: unknown input `y`"),
        (FUSED + "outputs: [out]", ":15: outputs: `out` is under `in_place`"),
        (FUSED + "properties: {differentiable: [x]}", ":9: in_place: .* `differentiable`"),
        (FUSED + "properties: {stochastic: {replay: f, uniforms: g}}", ":9: .* `stochastic`"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(write, spec, cause):
    with pytest.raises(InputError, match=cause):
        load_problem(write(spec)).load_reference()


@pytest.mark.parametrize(
    ("spec", "reference", "cause"),
    [
        (FUSED.replace("[out, total]", "[out]"), RIGHT, ":9: the reference changes total"),
        (FUSED, "out = total + x", ":9: in_place: .* does not change out or total"),
        (FUSED, "total += x", ":9: in_place: .* does not change out\\."),
        (FUSED.replace("in_place", "#"), RIGHT, "NoneType, not a tensor.* under `in_place`"),
        (
            named("torch:softmax").replace("torch.nn.functional:softmax", "held.py"),
            "",
            ":2: .*weight",
        ),
    ],
)
def test_a_reference_that_does_not_fit_is_a_bad_spec(write, spec, reference, cause):
    with pytest.raises(InputError, match=cause):
        check(write(spec, reference=reference or RIGHT, held=model(name="Model")))


def test_changed_inputs_pass_as_outputs_in_views_in_other_batches_and_in_fresh_calls(write):
    more = "domain: {views: true}\nproperties: {deterministic: true, batch_invariant: rows}\n"
    more += "tolerance: {outputs: {total: {atol: 1e-5}}}"
    problem = load_problem(write(FUSED + more, candidate=f"{RIGHT}; return out[None], total"))
    with closing(Pipeline(problem, None, SETTINGS)) as pipeline:
        timed = pipeline.measure(problem.cases["small"], "forward", fresh=True)
    trial = pipeline.result().cases[0].trials[0]
    assert (timed.findings, timed.status, trial.truth) == ((), "passed", "float64")
    atol = {one.name: one.atol for one in trial.outputs}
    assert 0 < atol.pop("out") <= 1e-4
    assert atol == {"total": 1e-5}


@pytest.mark.parametrize(
    ("candidate", "code", "words"),
    [
        ("out.copy_((total + x) * factor)", "output_not_written", "left total as it was"),
        (f"{RIGHT}; total[32:] = 0", "wrong_value", "(rows=33), shrunk from (rows=40): total"),
        ("total.data = total + x; out.copy_(total * factor)", "output_not_written", "other memory"),
        (f"{RIGHT}; x.zero_()", "input_modified", "it changed x"),
        (f"{RIGHT}; return x + 1", "wrong_output_count", "returns 1 outputs, not 0"),
    ],
)
def test_a_wrong_change_is_incorrect(write, candidate, code, words):
    result = check(write(FUSED, candidate))
    assert (result.status, codes(result)[0]) == ("incorrect", code)
    assert words in result.findings[0].message


def test_a_change_within_the_tolerance_must_still_be_made(write):
    spec = write(FUSED, candidate="out += 1", reference="out += 1; total += 1e-6 * x")
    assert codes(check(spec)) == ["output_not_written"]


def test_an_audit_tries_each_changed_input_and_asks_no_one_to_read_an_out(write):
    problem = load_problem(write(FUSED))
    result = audit(problem, [problem.cases["small"]], SETTINGS)
    caught = {mutant.what for mutant in result.mutants if mutant.caught_in}
    assert (result.status, result.findings) == ("passed", ())
    assert {"returns zeros for out", "returns zeros for total", "ignores the input total"} < caught


def test_each_timed_call_starts_from_the_drawn_values_and_an_out_counts_as_written_only(write):
    problem = load_problem(write(FUSED))
    draw, subject = problem.draw(Trial("small", 0, 0), "cpu"), ModelRunner(problem.reference)
    once = draw.inputs["total"] + draw.inputs["x"]
    subject.prepare(draw)
    with torch.no_grad():
        for _ in range(2):
            (work := forward_work(subject)).setup()()
    assert torch.equal(subject.inputs["total"], once)
    assert work.moved_bytes == 4 * once.nbytes


def test_an_operator_is_registered_by_its_package_and_one_for_cuda_is_not_run(write):
    library = """import torch
torch.library.define("cuda_ops::softmax", "(Tensor x, int dim) -> Tensor")
torch.library.impl("cuda_ops::softmax", "cuda", torch.softmax)"""
    spec = named("torch:ops.cuda_ops.softmax").replace("torch.nn.functional:", "code.py:")
    result = check(write(spec, code="from torch import softmax", cuda_ops=library))
    assert (result.status, codes(result)) == ("not_run", ["needs_gpu"])


def test_a_file_with_a_colon_in_its_name_stays_a_file(write, tmp_path):
    (tmp_path / "v1:new").touch()
    found = [load_problem(write(named(name))).candidate for name in ("v1:new", "v2:new")]
    assert found == [tmp_path / "v1:new", Symbol("v2", "new")]


def test_pytest_knows_a_spec_of_functions_from_other_yaml(write):
    texts = [SOFTMAX, SOFTMAX.replace("\n", "\r"), "reference: image:latest"]
    assert [holds_specs(write(text).parent) for text in texts] == [True, True, False]
