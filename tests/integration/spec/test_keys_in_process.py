"""The keys that real operators need. Each candidate runs in this process."""

import re
from functools import reduce

import pytest
import serving_ops
from serving_specs import SUMS, TOPK, X, write

import kernelgate
from kernelgate.problem.pyfile import import_file
from kernelgate.report.terminal import check_lines

DECAY = f"inputs: {{x: {X}, gate: {X}, beta: {X}}}"
AFFINE = f"""\
inputs:
  x: {X}
  bias: null
  scale: {{value: n ** -0.5}}
  out_dtype: {{value: {{dtype: bf16}}}}
  mode: {{value: {{literal: relu}}}}
jitter: {{n: 0.5}}
"""
FLOAT8 = "inputs: {x: {shape: [m, n], dtype: fp8, normal: {}}, scale: {shape: [m, 1], uniform: {}}}"
STEPS = "dtype: bf16\noutputs: [codes, scale]\ntolerance: {outputs: {codes: {steps: 1}}}"
MASKED = f"inputs: {{x: {X}, count: {{shape: [], dtype: int32, randint: {{low: 1, high: m}}}}}}\n"
GRADIENT = "properties: {differentiable: [x]}\n"
BLOCKS = "jitter: {n: 0.25}\ndomain: {multiple_of: {n: 16}}\n"
ODD = "cases: {odd: {sizes: {m: 4, n: 40}, raises: %s}}"


def check(folder, reference, candidate, more="", **options):
    function = reduce(getattr, candidate.split("."), serving_ops)
    path = write(folder, reference, candidate, more)
    return kernelgate.check(path, function, **{"device": "cpu", "seed": 1, **options})


@pytest.mark.parametrize(
    ("reference", "candidate", "more", "codes"),
    [
        ("decay", "decay_ok", DECAY, []),
        ("decay", "decay_renamed_ok", DECAY, []),
        ("affine", "affine_ok", AFFINE, []),
        ("affine", "affine_bad", AFFINE, ["wrong_value"]),
        ("scale", "Scale.apply", f"inputs: {{scale: 3, x: {X}}}", []),
        ("scale", "Scale.apply", "init: {scale: n / 4}", []),
        ("sums", "sums_ok", SUMS, []),
        ("sums", "sums_bad", SUMS, ["wrong_value"]),
        ("dequant", "dequant", FLOAT8 + "\ndomain: {views: true}", []),
        ("quant", "quant_ok", "dtype: bf16", []),
        ("quant", "quant_near", "dtype: bf16", ["wrong_value"]),
        ("quant", "quant_ok", STEPS, []),
        ("quant", "quant_bad", STEPS, ["wrong_value"]),
        ("topk", "topk_ok", TOPK, []),
        ("topk", "topk_bad", TOPK, ["wrong_value"]),
        ("topk", "topk_ok", TOPK + "judge: same_values", []),
        ("topk", "topk_bad", TOPK + "judge: ops.py:same_values", ["wrong_value"]),
        ("topk", "topk_wild_bad", TOPK + "judge: same_values", ["wrong_value"]),
        ("masked", "masked_ok", MASKED + "judge: defined_rows", []),
        ("masked", "masked_bad", MASKED + "judge: defined_rows", ["output_not_written"]),
        ("double", "clobber_ok", "", ["input_modified"]),
        ("double", "clobber_ok", "may_overwrite: x\nproperties: {deterministic: true}", []),
        ("clobber_ok", "double", "may_overwrite: [x]", []),
        ("square", "Square.apply", GRADIENT, ["input_modified"]),
        ("square", "Square.apply", GRADIENT + "may_overwrite: [x]\ndomain: {views: true}", []),
        ("double", "double_in_place_ok", GRADIENT + "may_overwrite: [x]", []),
        ("square", "double_in_place_ok", "may_overwrite: [x]", ["wrong_value"]),
        ("double", "blocks_ok", BLOCKS + "properties: {batch_invariant: n}", []),
        ("double", "row_stride_ok", "domain: {views: {x: [padded_rows, padded_outer]}}", []),
        ("double", "dense_rows_bad", "domain: {views: [x]}", ["wrong_value", "strided_input"]),
        ("columns", "double", "", []),
        ("columns", "double", "properties: {same_strides: true}", ["wrong_strides"]),
        ("double", "double", "properties: {same_strides: true}\ndomain: {views: true}", []),
        ("double", "checking_ok", BLOCKS + ODD % "ValueError", []),
        ("double", "checking_ok", ODD % "[KeyError, builtins.Exception]", []),
        ("double", "blocks_ok", ODD % "ValueError", ["wrong_exception"]),
        ("double", "double", ODD % "ValueError", ["did_not_raise"]),
    ],
)
def test_a_candidate_gets_its_verdict(tmp_path, reference, candidate, more, codes):
    found = [one.code for one in check(tmp_path, reference, candidate, more).findings]
    assert [code for code in found if code != "out_of_bounds_read"] == codes


@pytest.mark.parametrize("role", ["reference", "candidate"])
def test_a_name_in_another_position_is_refused(tmp_path, role):
    pair = ("decay_mixed", "decay") if role == "reference" else ("decay", "decay_mixed")
    cause = f"op.yaml:1: inputs: the {role} has no parameter `x`.* `gate` is input 2.* parameter 3"
    with pytest.raises(kernelgate.InputError, match=cause):
        check(tmp_path, *pair, DECAY)


def test_shrinking_keeps_to_multiples(tmp_path):
    message = check(tmp_path, "double", "blocks_bad", BLOCKS).findings[0].message
    assert "(m=64, n=48), shrunk from" in message


def test_shrinking_keeps_a_token_for_each_sequence(tmp_path):
    (finding,) = check(tmp_path, "sums", "sums_bad", SUMS).findings
    assert 5 < int(re.search(r"\(m=(\d+), n=8, seqs=5\), shrunk", finding.message)[1]) < 12


def test_the_smallest_probe_has_the_least_size_that_can_be_drawn(tmp_path):
    (case,) = check(tmp_path, "sums", "sums_ok", SUMS).results[0].cases
    assert {probe.name: probe.sizes for probe in case.probes}["smallest_m"]["m"] == 5


def test_jitter_keeps_expressions_whole_and_derived_sizes_follow(tmp_path):
    more = "inputs: {x: {shape: [m / 3, n], normal: {}}}\njitter: {m: 0.5}\ntrials: 9\n"
    more += "cases: {a: {sizes: {n: 2 * k, k: m + 1, m: 60}}}"
    (case,) = check(tmp_path, "double", "double", more).results[0].cases
    sizes = [trial.sizes for trial in case.trials]
    assert all(one["m"] % 3 == 0 and one["n"] == 2 * one["m"] + 2 for one in sizes)
    assert len({one["m"] for one in sizes}) > 3


def test_a_matrix_gives_named_cases_that_can_be_chosen(tmp_path):
    more = AFFINE + "cases:\n  one: {sizes: {m: 2, n: 2}}\n  sweep:\n    trials: 1\n    matrix:\n"
    more += "      {dtype: [half], 'n, m': [[8, 3], [4, 1]], mode: [relu, none], scale: [0.5],\n"
    more += "       out_dtype: [fp16], bias: [{shape: [n], normal: {}}]}"
    record = check(tmp_path, "affine", "affine_ok", more, cases=["sweep"])
    assert [(case.name, case.status) for case in record.results[0].cases] == [
        (f"sweep-bias_n-m_{m}-mode_{mode}-n_{n}-out_dtype_fp16-scale_0.5-fp16", "passed")
        for n, m in ((8, 3), (4, 1))
        for mode in ("relu", "none")
    ]


def test_a_cases_tolerance_is_for_that_case_alone(tmp_path):
    sizes = "sizes: {m: 64, n: 128}"
    more = f"dtype: bf16\ncases: {{a: {{{sizes}, tolerance: {{steps: 1}}}}, b: {{{sizes}}}}}"
    more += "\ntolerance: {dtypes: {fp32: {rtol: 1e-6}}}"
    cases = check(tmp_path, "quant", "quant_near", more).results[0].cases
    assert [case.status for case in cases] == ["passed", "incorrect"]


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ("requires: sm90", "not_run"),
        (
            "cases: {a: {sizes: &s {m: 2, n: 2}, requires: cuda},"
            " b: {sizes: *s, raises: ValueError}}",
            "not_run",
        ),
        ("cases: {a: {sizes: {m: 2, n: 2}, requires: [sm90a, SM_100]}}", "not_run"),
        ("cases: {a: {sizes: {m: 2, n: 2}, requires: cuda}, b: {sizes: {m: 2, n: 2}}}", "passed"),
    ],
)
def test_an_unmet_requirement_is_not_run(tmp_path, more, status):
    record = check(tmp_path, "double", "checking_ok" if "raises" in more else "double", more)
    assert (record.status, record.results[0].cases[0].status) == (status, "not_run")
    assert re.search("requires (sm90|cuda)", record.findings[0].message)


@pytest.mark.parametrize(
    ("reference", "more", "truth", "line"),
    [
        ("double", "", "float64", None),
        ("quant", "", "mixed", "not all float64, since the reference casts float64 to float32"),
    ],
)
def test_the_terminal_and_the_record_say_what_the_truth_was(tmp_path, reference, more, truth, line):
    record = check(tmp_path, reference, reference, more)
    assert {trial.truth for trial in record.results[0].cases[0].trials} == {truth}
    said = [text for text in check_lines(record) if "the truth" in text]
    assert said == ([f"op: the truth is {line}"] if line else [])


@pytest.mark.parametrize(
    ("reference", "more", "advice"),
    [
        (
            "affine",
            AFFINE.replace("dtype: bf16", "literal: torch.half"),
            "written {dtype: float16}",
        ),
        ("double", "dtype: fp8", "convert such an input first"),
        ("double", f"inputs: {{x: {X}, eps: 1e-6}}", "it needs the parameters (x, eps)"),
    ],
)
def test_a_reference_that_fails_by_a_key_gets_the_right_form(tmp_path, reference, more, advice):
    with pytest.raises(kernelgate.InputError, match=rf"(?s)op.yaml:\d+: .*{re.escape(advice)}"):
        check(tmp_path, reference, reference, more)


def test_a_judge_that_fails_on_the_references_result_is_bad_input(tmp_path):
    with pytest.raises(kernelgate.InputError, match=r"op.yaml:1: judge: it fails on the ref.*ops"):
        check(tmp_path, "double", "double", "judge: same_values")


def test_a_tolerance_that_the_judge_never_uses_gets_a_warning(tmp_path):
    more = TOPK + "judge: values_only\ntolerance: {outputs: {output1: {steps: 1}}}"
    (finding,) = check(tmp_path, "topk", "topk_ok", more).findings
    assert (finding.code, finding.line) == ("unused_setting", 5)


def test_a_scale_probe_names_its_inputs_together(tmp_path):
    def clamping(x, gate, beta):
        return serving_ops.decay(x.clamp(-9, 9), gate, beta)

    record = kernelgate.check(write(tmp_path, "decay", None, DECAY), clamping, device="cpu", seed=1)
    assert record.findings[1].message.endswith("x, gate and beta were multiplied by 128")


def test_a_tolerance_gets_a_warning_if_the_judge_never_calls_close(tmp_path):
    (tmp_path / "own.py").write_text("def near(got, truth): return (got - truth).abs().max() < 1")
    more = "tolerance: {atol: 1e-6}\njudge: own.py:near"
    (finding,) = check(tmp_path, "double", "double", more).findings
    assert (finding.code, finding.line) == ("unused_setting", 1)
    assert "never calls `close`" in finding.message


def test_a_tolerance_is_not_called_unused_because_the_judge_stopped_early(tmp_path):
    (tmp_path / "own.py").write_text("def each(got, truth, close): [*map(close, got, truth)]")
    more = STEPS.replace("}}}", "}, scale: {rtol: 1e-3}}}") + "\njudge: own.py:each"
    assert [one.code for one in check(tmp_path, "quant", "quant_bad", more).findings] == [
        "wrong_value"
    ]


def test_a_misspelt_key_of_a_matrix_gets_a_warning_beside_a_judge(tmp_path):
    (tmp_path / "own.py").write_text("def same(got, truth, close, rows): close(got, truth)")
    more = "judge: own.py:same\ncases: {a: {sizes: {m: 2, n: 2, rows: 1}, matrix: {sofcap: [0]}}}"
    (finding,) = check(tmp_path, "double", "double", more).findings
    assert (finding.code, "sofcap" in finding.message) == ("unused_setting", True)


@pytest.mark.parametrize("absent", ["x, None, x.sum()", "x", "{'out': x, 'total': x.sum()}"])
def test_an_output_may_be_absent_in_the_cases_that_turn_it_off(tmp_path, absent):
    source = f"def op(x, lse): return (x, x.logsumexp(-1), x.sum()) if lse else ({absent})"
    (tmp_path / "own.py").write_text(source)
    more = f"reference: own.py:op\ninputs: {{x: {X}, lse: true}}\noutputs: [out, lse, total]\n"
    more += "tolerance: {outputs: {lse: {atol: 1e-3}, total: {atol: 2e-3}}}\n"
    more += "cases: {a: {sizes: {m: 9, n: 99}, matrix: {lse: [true, false]}}}"
    function = import_file(tmp_path / "own.py").op
    record = kernelgate.check(write(tmp_path, "", None, more), function, device="cpu", seed=1)
    names = [[one.name for one in case.trials[0].outputs] for case in record.results[0].cases]
    assert names == [["out", "lse", "total"], ["out", "total"][: 1 + ("sum" in absent)]]
    assert record.findings == ()


def test_tensors_of_a_matrix_that_differ_in_their_generator_have_different_names(tmp_path):
    tensors = [
        f"{{shape: [m], {one}}}" for one in ("normal: {}", "normal: {std: 3}", "uniform: {}")
    ]
    more = f"cases: {{a: {{sizes: {{m: 2}}, matrix: {{x: [{', '.join(tensors)}]}}}}}}"
    cases = check(tmp_path, "double", "double", more).results[0].cases
    assert [case.name for case in cases] == ["a-x_m", "a-x_m_normal_std_3.0", "a-x_m_uniform"]
