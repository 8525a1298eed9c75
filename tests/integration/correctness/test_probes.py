"""Probes in a real worker, and how a failure is shrunk."""

import json
import shlex
from contextlib import closing

from workbench import SPEC, check, codes, model, write_spec

from kernelgate.correctness.case import small_trials
from kernelgate.correctness.runner import CheckContext
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem
from kernelgate.worker.pool import WorkerPool

BEYOND_A_TILE = "y = x * self.weight\ny[11:, 19:] = 0\nreturn y"


def problem_with(tmp_path, inputs):
    path = tmp_path / "problem.py"
    path.write_text(
        model(name="Model")
        + f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return [3]"
    )
    return path


def test_a_probe_that_the_reference_cannot_answer_is_not_run_and_a_milder_one_is(tmp_path):
    forward = "assert len(x) > 1\nreturn x.exp() * self.weight"
    result = check(write_spec(tmp_path, SPEC, model(forward, name="Model"), model(forward)))
    probes = {probe.name: probe for probe in result.cases[0].probes}
    assert (result.status, probes["scale1_nearer"].status) == ("passed", "passed")
    assert probes["scale1"].reason == "the reference is not finite there"
    assert "AssertionError" in probes["smallest"].reason


def test_a_reference_that_dies_in_a_probe_ends_no_run(tmp_path):
    dying = model("if len(x) == 1:\n    os.abort()\nreturn x * self.weight", name="Model")
    assert check(write_spec(tmp_path, reference=dying)).status == "passed"


def test_a_failure_is_shrunk_and_its_command_replays_it(tmp_path, in_process):
    write_spec(tmp_path, candidate=model(BEYOND_A_TILE))
    (finding,) = json.loads(in_process("check", "scale.yaml", "--json", "-").stdout)["findings"]
    assert (
        "(batch=12, dim=20), shrunk from (batch=16, dim=24): output[11, 19]" in finding["message"]
    )
    again = in_process(*shlex.split(finding["reproduce"])[1:])
    assert again.returncode == 1
    assert finding["message"].splitlines()[0].partition("24): ")[2] in again.stdout


def test_a_shape_that_a_problem_file_jitters_is_promised(tmp_path):
    candidate = tmp_path / "candidate.py"
    candidate.write_text(model("return (x * self.weight)[:40]"))
    problem = problem_with(tmp_path, "torch.rand(popcorn_pri.jitter_int(40), 3)")
    assert codes(check(problem, candidate)) == ["wrong_shape"]


def test_a_custom_operators_own_allocations_are_poisoned(tmp_path):
    top = """
    @torch.library.custom_op("probes::nothing", mutates_args=())
    def nothing(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)
    """
    result = check(write_spec(tmp_path, candidate=model("return nothing(x)", top=top)))
    assert codes(result) == ["output_not_written"]


def test_the_sanitizer_gets_size_one_of_a_lone_jittered_size(tmp_path):
    problem = load_problem(write_spec(tmp_path, SPEC.replace(", dim: 0.25", "")))
    with closing(
        WorkerPool(problem, problem.candidate, make_settings("cpu", 7, None, None))
    ) as pool:
        trials = small_trials(CheckContext(pool, str), problem.cases["small"])
    assert {trial.variation.sizes["batch"] for trial, _ in trials} == {16, 1, 15, 17}


def test_a_candidate_that_looks_at_a_few_signs_and_skips_the_work_fails(tmp_path):
    problem, candidate = problem_with(tmp_path, "torch.rand(500, 3)"), tmp_path / "candidate.py"
    problem.write_text(problem.read_text().replace("x * self.weight", "x.relu() * self.weight"))
    candidate.write_text(model("return (x if x[:20].min() >= 0 else x.relu()) * self.weight"))
    result = check(problem, candidate)
    assert codes(result) == ["wrong_value", "input_sign"]
    assert result.findings[0].message.startswith("trial one_sign")
