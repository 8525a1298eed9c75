"""`kernelgate audit`: whether a spec would catch a wrong kernel."""

import json
import re

import pytest
import torch
from workbench import SPEC, codes, model, write_spec

from kernelgate import bundled
from kernelgate.pipeline.audit import audit
from kernelgate.problem.mutants import Mutation, mutate
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

STATE = "state:\n  weight: {normal: {mean: 0, std: 1}}\n"


def audited(path, seed=7):
    problem = load_problem(path)
    return audit(problem, list(problem.cases.values()), make_settings("cpu", seed, None, None))


def test_a_sound_spec_catches_every_kind_of_flaw(tmp_path):
    result = audited(write_spec(tmp_path))
    assert (result.status, result.findings) == ("passed", ())
    assert {mutant.flaw: mutant.caught_in for mutant in result.mutants} == dict.fromkeys(
        [
            "zeros",
            "constant",
            "last_row",
            "last_column",
            "scale_error",
            "ignored_input",
            "ignored_parameter",
            "lower_precision",
        ],
        "small",
    )


def test_a_parameter_that_is_never_drawn_is_named_with_its_remedy(tmp_path, in_process):
    write_spec(tmp_path, SPEC.replace(STATE, ""))
    done = in_process("audit", "scale.yaml", "--json", "-")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["code"]) == (1, "misses_ignored_parameter")
    assert "`state.weight`" in finding["message"]


def test_the_tolerance_that_it_suggests_stops_what_a_loose_one_let_through(tmp_path):
    result = audited(write_spec(tmp_path, SPEC.replace("1e-4", "1e-2")))
    assert codes(result) == ["misses_scale_error", "misses_lower_precision"]
    atol, rtol = re.search(r"atol (\S+) and rtol (\S+),", result.findings[1].message).groups()
    mended = SPEC.replace("atol: 1e-4, rtol: 1e-4", f"atol: {atol}, rtol: {rtol}")
    assert audited(write_spec(tmp_path, mended)).status == "passed"


@pytest.mark.parametrize(
    ("forward", "missed"),
    [
        ("return self.weight + 0 * x", {"ignored_input"}),
        ("return x + 1e-6 * self.weight", {"ignored_parameter"}),
        ("return (x * self.weight).tril(-1)[:1]", {"zeros", "constant"}),
    ],
)
def test_a_reference_whose_output_hides_a_flaw_is_weak(tmp_path, forward, missed):
    result = audited(write_spec(tmp_path, reference=model(forward, name="Model")))
    assert {f"misses_{flaw}" for flaw in missed} <= set(codes(result))


def test_a_parameter_that_cancels_is_no_weakness(tmp_path):
    reference = model("return (y := x + self.weight) - y.mean(0)", name="Model")
    assert audited(write_spec(tmp_path, reference=reference)).status == "passed"


def test_a_case_that_the_reference_fails_catches_nothing(tmp_path):
    result = audited(
        write_spec(
            tmp_path,
            SPEC.replace("1e-4", "0"),
            model("return (x * self.weight).sum(1)", name="Model"),
        )
    )
    assert (result.status, codes(result), result.mutants) == ("not_run", ["not_audited"], ())


@pytest.mark.parametrize(("more", "status"), [("", "passed"), (", x[:, 0]", "not_run")])
def test_a_case_that_the_reference_fails_leaves_an_output_of_its_own_unaudited(
    tmp_path, more, status
):
    spec = SPEC.replace("dtype: float32, ", "").replace(", dim: 0.25", "")
    spec += "  half: {sizes: {batch: 9, dim: 9}, dtype: bf16}"
    forward = f"y = (x * self.weight).cumsum(1)\nreturn (y{more}) if y.shape[1] < 12 else y"
    result = audited(write_spec(tmp_path, spec, model(forward, name="Model")))
    assert (result.status, codes(result)) == (status, ["not_audited"])
    assert {mutant.caught_in for mutant in result.mutants} == {"small"}


def test_a_wrong_version_that_runs_out_of_memory_is_not_counted_as_caught(tmp_path):
    forward = "return x * self.weight if x.std() else torch.empty(1 << 60, dtype=torch.uint8)"
    spec = SPEC.replace("jitter: {batch: 0.25, dim: 0.25}\n", "")
    result = audited(write_spec(tmp_path, spec, model(forward, name="Model")))
    assert (result.status, codes(result)) == ("not_run", ["machine_fault"])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_ignored_parameter_is_put_back_however_it_is_stored(mode):
    with mode():
        layer = torch.nn.PReLU(3, init=1).requires_grad_(False)
        layer.weight.data = layer.weight[:1].expand(3)
    layer.forward = mutate(Mutation("ignored_parameter", "weight"))(layer, layer.forward)
    assert layer(-torch.ones(1, 3))[0].tolist() == [[-1, -1, -1]]


@pytest.mark.parametrize(
    ("domain", "status"), [("", "rejected"), ("domain: {large_values: true}\n", "passed")]
)
def test_a_clamp_must_be_reached_by_a_trial_or_a_promised_probe(tmp_path, domain, status):
    reference = model("return x.clamp(max=2000) * self.weight", name="Model")
    result = audited(write_spec(tmp_path, SPEC + domain, reference))
    found = [(one.code, one.line) for one in result.findings]
    assert (result.status, found) == (status, [] if domain else [("never_flipped", 10)])


def test_a_condition_that_only_some_seeds_flip_fails_with_none(tmp_path):
    spec = SPEC.replace("inputs:\n", "inputs:\n  gate: {shape: [1], uniform: {}}\n")
    spec += "domain: {scales: {gate: []}}\n"
    reference = model("return (x + gate + (gate > 0.97)) * self.weight", name="Model")
    path = write_spec(tmp_path, spec, reference.replace("self, x", "self, gate, x"))
    results = [audited(path, seed) for seed in range(10, 18)]
    assert {result.status for result in results} == {"passed"}
    assert {tuple(codes(result)) for result in results} == {(), ("rarely_flipped",)}


def test_every_run_of_the_bundled_attention_has_a_query_that_sees_no_key():
    result = audited(bundled.ROOT / "specs/attention.yaml", seed=1426748582)
    assert (result.status, codes(result)) == ("passed", ["not_audited"])


FIXED = SPEC.replace("jitter: {batch: 0.25, dim: 0.25}\n", "").replace("16,", "1000,")
TIGHT = "tolerance: {atol: 1e-4, rtol: 1e-4}"
EDGES = ["misses_wrong_border", "misses_wrong_tail"]


@pytest.mark.parametrize(
    ("tolerance", "forward", "missed"),
    [
        ("{outputs: {output1: {rtol: 1e-3}}}", "x * self.weight, x", ["misses_rounded_result"]),
        ("{outputs: {output1: {rtol: 1e-6}}}", "x * self.weight, x.double().exp()", []),
        ("{gradients: {rtol: 0.3}}", "x * self.weight", ["misses_rounded_result", *EDGES]),
    ],
    ids=["one output", "wider than the inputs", "a gradient"],
)
def test_a_written_tolerance_that_hides_a_flaw_is_reported(tmp_path, tolerance, forward, missed):
    spec = FIXED.replace(TIGHT, f"tolerance: {tolerance}\nproperties: {{differentiable: [x]}}")
    result = audited(write_spec(tmp_path, spec, model(f"return {forward}", name="Model")))
    assert [(one.code, one.line) for one in result.findings] == [(code, 9) for code in missed]
    assert result.status == ("rejected" if missed else "passed")


def test_one_loose_case_beside_a_strict_one_gets_a_warning(tmp_path):
    loose = "  loose: {sizes: {batch: 9, dim: 9}, tolerance: {rtol: 0.3}}\n"
    result = audited(write_spec(tmp_path, FIXED + loose))
    assert (result.status, codes(result)) == ("passed", ["misses_rounded_result", *EDGES])
    assert all("would pass in loose," in finding.message for finding in result.findings)


def test_a_strict_case_counts_even_if_its_first_result_is_a_round_number(tmp_path):
    forward = "return x * self.weight, x.new_tensor(1 + (len(x) % 16) * 3e-4)"
    loose = "  loose: {sizes: {batch: 17, dim: 9}, tolerance: {outputs: {output1: {rtol: 5e-4}}}}\n"
    result = audited(write_spec(tmp_path, SPEC + loose, model(forward, name="Model")))
    found = [one.severity for one in result.findings if one.code == "misses_rounded_result"]
    assert found == ["warning"]
