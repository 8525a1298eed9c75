"""How the sizes, inputs and state of a trial are drawn."""

import pytest
import torch
from workbench import SPEC, model, write_spec

from kernelgate.errors import InputError, MachineError
from kernelgate.problem.definition import Trial
from kernelgate.spec.suite import load_problem

NORMAL = "dtype: float32, normal: {mean: 0, std: 1}"


def draws(path, count=5, seed=3, case="small"):
    problem = load_problem(path)
    return [problem.draw(Trial(case, index, seed), "cpu") for index in range(count)]


def test_sizes_start_exact_and_then_cover_the_jitter(tmp_path):
    drawn = draws(write_spec(tmp_path), 100)
    assert drawn[0].sizes == {"batch": 16, "dim": 24}
    assert {draw.sizes["batch"] for draw in drawn} == set(range(12, 21))
    assert all(draw.inputs["x"].shape == tuple(draw.sizes.values()) for draw in drawn)


def test_the_seed_decides_everything_and_state_is_drawn_anew(tmp_path):
    path = write_spec(tmp_path)
    first, again, other = draws(path), draws(path), draws(path, seed=4)
    for a, b, c in zip(first, again, other, strict=True):
        assert torch.equal(a.inputs["x"], b.inputs["x"])
        assert torch.equal(a.state["weight"], b.state["weight"])
        assert a.inputs["x"][0, 0] != c.inputs["x"][0, 0]
    assert len({draw.state["weight"][0].item() for draw in first}) == len(first)


@pytest.mark.parametrize(
    ("generator", "dtype", "low", "high"),
    [
        ("uniform: {low: 2, high: 3}", torch.float32, 2, 3),
        ("dtype: long, randint: {low: -2, high: 3}", torch.int64, -2, 2),
        ("dtype: bf16, constant: 0", torch.bfloat16, 0, 0),
        ("normal: {mean: 50, std: 0.001}", torch.float32, 50, 50),
        ("python: 'scale.py:ramp'", torch.float32, 0, 24),
    ],
)
def test_each_generator_fills_its_range(tmp_path, generator, dtype, low, high):
    ramp = "def ramp(shape, dim, weight): return torch.linspace(0, dim, len(weight)).expand(shape)"
    path = write_spec(tmp_path, SPEC.replace(NORMAL, generator), model(name="Model", top=ramp))
    x = draws(path, 1)[0].inputs["x"]
    assert x.dtype == dtype
    assert (x.min().item(), x.max().item()) == pytest.approx((low, high), abs=0.05)


@pytest.mark.parametrize(
    ("function", "cause"),
    [("def f(shap): pass", "did you mean `shape`"), ("def f(): return [1.0]", r"gave shape \[1\]")],
)
def test_a_python_generator_that_does_not_fit_is_a_bad_spec(tmp_path, function, cause):
    path = write_spec(
        tmp_path, SPEC.replace(NORMAL, "python: f"), model(name="Model", top=function)
    )
    with pytest.raises(InputError, match=f"scale.yaml:8: inputs.x: .*{cause}"):
        draws(path)


def test_a_tensor_too_large_for_this_machine_is_a_machine_error(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelgate.machine.memory_bytes", lambda device: 4000)
    with pytest.raises(MachineError, match=r"scale.yaml:8: .*more than this cpu device has"):
        draws(write_spec(tmp_path))


@pytest.mark.parametrize("top", ["", "import popcorn_pri", "from popcorn_pri import jitter_int"])
def test_a_problem_file_may_use_jitter_int(tmp_path, top):
    path = tmp_path / "problem.py"
    call = "jitter_int" if top.startswith("from") else "popcorn_pri.jitter_int"
    path.write_text(
        model(name="Model", top=top)
        + f"def get_inputs(): return [torch.randint(9, ({call}(100), 4))]\n"
        + "def get_init_inputs(): return [4]\n"
    )
    inputs = [draw.inputs["input0"] for draw in draws(path, case="default")]
    assert len(inputs[0]) == 100
    assert len({len(x) for x in inputs}) > 2
    assert all(80 <= len(x) <= 120 and x.dtype == torch.int64 for x in inputs)


def test_each_reference_gets_the_helper_beside_it(tmp_path):
    for number in (1, 2, 1):
        reference = model("return sibling.NUMBER", name="Model", top="import sibling")
        path = write_spec(tmp_path / str(number), reference=reference)
        (path.parent / "sibling.py").write_text(f"NUMBER = {number}\n")
        assert load_problem(path).reference(1)(None) == number


def test_a_case_may_transpose_an_input_drop_one_and_change_the_constructor(tmp_path):
    changes = "inputs: {x: {shape: [batch, dim], normal: {}, transposed: true}, y: null}"
    spec = SPEC.replace("jitter", "  y: {shape: [dim], constant: 1}\njitter")
    (draw,) = draws(
        write_spec(tmp_path, spec.replace("24}}", f"24}}, init: {{dim: 3}}, {changes}}}")), 1
    )
    assert (draw.inputs["x"].shape, draw.inputs["x"].stride()) == ((16, 24), (1, 16))
    assert draw.inputs["y"] is None
    assert draw.state["weight"].shape == (3,)


def test_a_cases_bad_constructor_argument_is_blamed_on_that_case(tmp_path):
    path = write_spec(tmp_path, SPEC.replace("24}}", "24}, init: {dim: -1}}"))
    with pytest.raises(InputError, match=r"cases\.small\.init"):
        draws(path)
