"""Named and nested outputs, checked in a real worker."""

from contextlib import closing

from output_specs import (
    NAMED,
    write_fixture,  # noqa: F401
)
from workbench import check, codes

from kernelgate.pipeline.audit import audit
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

SETTINGS = make_settings("cpu", 7, None, None)


def test_a_tolerance_follows_its_key_and_other_keys_fail(write):
    more = "outputs: [out, lse]\ntolerance: {outputs: {out: {atol: 1}, lse: {atol: 1e-5, rtol: 0}}}"
    (finding,) = check(write(NAMED, NAMED.replace("-1)", "-1) + 0.01"), more)).findings
    assert (finding.code, ": lse[0] is" in finding.message) == ("wrong_value", True)
    assert codes(check(write(NAMED, NAMED.replace("lse", "abc")))) == ["wrong_structure"]


def test_keys_in_another_order_pass_with_gradients_batches_and_timed_calls(write):
    more = "properties: {differentiable: [x], batch_invariant: rows}"
    problem = load_problem(write("dict(a=x * 2, b=x * x)", "dict(b=x * x, a=x * 2)", more))
    with closing(Pipeline(problem, None, SETTINGS)) as pipeline:
        timed = pipeline.measure(problem.cases["small"], "forward", fresh=True)
    assert (timed.status, timed.findings) == ("passed", ())


def test_a_gradient_must_be_zero_where_the_reference_has_none(tmp_path, write):
    spec = write("", more="properties: {differentiable: [x, y]}")
    spec.write_text(spec.read_text().replace("trials", "  y: {shape: [8], normal: {}}\ntrials"))
    code = "def reference(x, y): return x + y.detach()\ndef candidate(x, y): return x + y"
    (tmp_path / "code.py").write_text(code)
    assert "grad_y is not zero" in check(spec).findings[0].message


def test_an_audit_names_the_outputs_of_a_dict(write):
    problem = load_problem(write(NAMED))
    result = audit(problem, [problem.cases["small"]], SETTINGS)
    assert (result.status, result.findings) == ("passed", ())
    assert "returns zeros for lse" in {mutant.what for mutant in result.mutants}
