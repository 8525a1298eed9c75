"""Which sizes and values the probes of a case use."""

import pytest
import torch
from workbench import SPEC, model, write_spec

from kernelgate.correctness.probes import probes_of
from kernelgate.problem.definition import Trial
from kernelgate.spec.suite import load_problem


def draws(path, dtype=None):
    problem = load_problem(path, dtype)
    first = problem.draw(Trial(next(iter(problem.cases)), 0, 5), "cpu")
    probes = probes_of(first.trial, first.sizes, problem.domain(first))
    return {"first": first} | {probe.name: problem.draw(probe.trial, "cpu") for probe in probes}


def problem_with(tmp_path, inputs):
    path = tmp_path / "problem.py"
    path.write_text(
        model(name="Model")
        + f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return [3]"
    )
    return path


def test_the_edges_stay_between_the_smallest_size_and_the_top_of_the_jitter(tmp_path):
    spec = SPEC.replace("batch: 16", "batch: 1000") + "domain: {smallest: {dim: 4}}\n"
    found = {tuple(draw.sizes.values()) for draw in draws(write_spec(tmp_path, spec)).values()}
    assert {(1, 24), (256, 4), (1, 4), (255, 23), (33, 17), (1025, 17), (1250, 30)} < found
    assert all(1 <= batch <= 1250 and 4 <= dim <= 30 for batch, dim in found)


def test_a_size_without_jitter_never_moves(tmp_path):
    spec = SPEC.replace(", dim: 0.25", "")
    assert {draw.sizes["dim"] for draw in draws(write_spec(tmp_path, spec)).values()} == {24}


@pytest.mark.parametrize(
    ("generator", "domain", "lowest", "highest"),
    [
        ("uniform: {low: 1, high: 2}", "{}", 1, 2),
        ("uniform: {low: 1, high: 2}", "{scales: {x: [-1, 8]}}", -2, 16),
        ("normal: {}", "{scales: {x: []}}", -4, 4),
        ("normal: {}", "{}", -400, 400),
    ],
)
def test_values_fill_the_declared_domain_and_stay_in_it(
    tmp_path, generator, domain, lowest, highest
):
    spec = SPEC.replace("float32, normal: {mean: 0, std: 1}", f"float32, {generator}")
    drawn = draws(write_spec(tmp_path, f"{spec}domain: {domain}\n")).values()
    values = torch.cat([draw.inputs["x"].flatten() for draw in drawn])
    assert (values.min(), values.max()) == pytest.approx((lowest, highest), rel=0.35)


def test_counts_probabilities_and_symmetry_survive_a_problem_files_probes(tmp_path):
    inputs = "torch.randint(9, (5, 4)).float(), torch.rand(5, 4).softmax(1)"
    inputs += ", (a := torch.rand(6, 6)) + a.T"
    found = draws(problem_with(tmp_path, inputs))
    for counts, shares, square in (
        d.inputs.values() for d in found.values() if d.trial.variation.values
    ):
        assert set(counts.unique().tolist()) <= set(range(9))
        assert shares.sum(1) == pytest.approx(1)
        assert torch.equal(square, square.T)
    assert found["signs"].inputs["input2"].min() < 0 < found["signs"].inputs["input2"].max()


@pytest.mark.parametrize(
    ("values", "varied"),
    [
        ("torch.randn(5, 40)", True),
        ("torch.rand(5, 40)", True),
        ("torch.rand(5, 40) / 1000", True),
        ("torch.rand(5, 40) * (torch.arange(40) > 30)", True),
        ("torch.tensor(0.3)", True),
        ("torch.randint(-9, 9, (5, 40)).float()", False),
        ("torch.rand(5, 3).softmax(1).bfloat16()", False),
        ("torch.rand(2, 5, 40).softmax(2)", False),
        ("torch.rand(0, 40).sum(0)", False),
        ("torch.rand(0, 40)", False),
        ("torch.rand(5, 0)", False),
    ],
)
def test_whether_an_input_is_varied_does_not_depend_on_its_first_values(tmp_path, values, varied):
    found = draws(problem_with(tmp_path, f"torch.rand(2, 3), {values}"))
    assert any("input1" in draw.trial.variation.values for draw in found.values()) == varied


def test_another_dtype_leaves_integers_alone(tmp_path):
    first = draws(problem_with(tmp_path, "torch.rand(2, 3), torch.arange(3)"), "bfloat16")["first"]
    tensors = [*first.inputs.values(), first.state["weight"]]
    assert [t.dtype for t in tensors] == [torch.bfloat16, torch.int64, torch.bfloat16]
    first = draws(write_spec(tmp_path), "float16")["first"]
    assert {first.inputs["x"].dtype, first.state["weight"].dtype} == {torch.float16}
