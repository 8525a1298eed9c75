"""`init --from`: the spec draws what the problem draws, or the problem is refused."""

import json
from textwrap import dedent, indent

import pytest
import torch
import yaml

from kernelgate.errors import InputError
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import Variation
from kernelgate.spec.suite import load_problem
from kernelgate.starter.conversion import convert
from kernelgate.starter.project import start

SUM = """
def forward(self, *inputs):
    return sum(one.sum() for one in inputs)
"""
NORMED = """
def __init__(self, features, groups, bias_shape, mode):
    super(Model, self).__init__()
    self.norm = nn.GroupNorm(groups, features)
    self.bias = nn.Parameter(torch.randn(bias_shape))

def forward(self, x):
    return self.norm(x) * GAIN + self.bias
"""


def problem(folder, inputs, model=SUM, top="rows, cols = 20, 30", init="[]", name="problem.py"):
    """`inputs` starts on line 5."""
    (folder / name).write_text(f"""\
import random, torch
from torch import nn

def get_inputs():
{indent(dedent(inputs).strip(), "    ")}

class Model(nn.Module):
{indent(model, "    ")}
{dedent(top)}

def get_init_inputs():
    return {init}
""")
    return folder / name


def converted(path):
    starter = convert(path, path.parent)
    start(path.parent, starter)
    spec = path.parent / next(iter(starter.files))
    return yaml.safe_load(spec.read_text()), load_problem(spec)


def test_a_problem_of_gigabytes_becomes_a_spec_that_passes(tmp_path, in_process):
    top = """
        import popcorn_pri
        GAIN = 2
        batch, features, groups = 1 << 17, 1 << 14, 8
        bias_shape = (features, 1)
        length = 16
    """
    inputs = "return [torch.randn(popcorn_pri.jitter_int(batch), features, length).cuda()]"
    init = "[features, groups, bias_shape, 'fast']"
    done = in_process("init", "--from", problem(tmp_path, inputs, NORMED, top, init, "7_Norm_.py"))
    assert done.returncode == 0, done.stderr
    spec = yaml.safe_load((tmp_path / "specs/7_norm.yaml").read_text())
    assert spec["init"] == {
        "features": "features",
        "groups": 8,
        "bias_shape": ["features", 1],
        "mode": {"literal": "fast"},
    }
    assert spec["inputs"]["x"]["shape"] == ["batch", "features", "length"]
    assert spec["state"].keys() == {"norm.weight", "norm.bias"}
    assert spec["tolerance"] == {"allow_reference_error": True}
    assert spec["cases"]["small"]["jitter"].keys() == {"batch", "length"}
    assert spec["cases"]["full"] == {
        "sizes": {"batch": 1 << 17, "features": 1 << 14, "length": 16},
        "jitter": {"batch": 0.2},
        "needs_gpu": True,
    }
    reference = (tmp_path / "specs/7_norm.py").read_text()
    assert "GAIN = 2" in reference
    assert not [word for word in ("popcorn", "get_inputs", "1 << 17") if word in reference]
    assert "# Your kernel goes here." in (tmp_path / "kernels/7_norm/model.py").read_text()
    checked = in_process("check", "7_norm", "--case=small", "--device=cpu", "--json=-")
    assert json.loads(checked.stdout)["status"] == "passed", checked.stderr


@pytest.mark.parametrize(
    ("inputs", "generators"),
    [
        ("return [torch.rand(rows, cols), torch.randn((cols,))]", ["uniform", "normal"]),
        ("return [torch.randint(-3, 9, (rows,)).float(), torch.ones(2)]", ["randint", "constant"]),
        ("return [torch.randint(3, (rows,)).bool()]", ["python"]),
        ("return [torch.randint(0, cols, (rows, cols))]", ["python"]),
        ("return [torch.rand(rows, cols).half(), 1 - torch.rand(rows)]", ["python", "python"]),
        ("x = torch.rand(rows, cols)\nx[:, :2] = float('-inf')\nreturn [x]", ["python"]),
        ("x = torch.empty(rows, cols)\nx[0].fill_(1)\nx[1:].normal_(3)\nreturn [x.T]", ["python"]),
        (
            "x = torch.rand(rows)\nreturn [x, x + torch.randn_like(x), x]",
            ["uniform", *["python"] * 2],
        ),
        ("return [torch.rand(rows, cols).sort(dim=1).values]", ["python"]),
        ("return [torch.distributions.Normal(torch.ones(rows), 2.0).sample()]", ["python"]),
        ("return [torch.nn.functional.one_hot(torch.arange(rows), cols)]", ["python"]),
    ],
)
def test_the_spec_draws_the_very_values_that_the_problem_does(tmp_path, inputs, generators):
    path = problem(tmp_path, inputs)
    keys, spec = converted(path)
    assert [list(one)[-1] for one in keys["inputs"].values()] == generators
    trial = Trial("small", 0, 1, Variation("same seed"))
    ours, theirs = (one.draw(trial, "cpu").inputs for one in (spec, load_problem(path)))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_bound_moves_with_its_size(tmp_path):
    inputs = "return [torch.rand(rows, cols), torch.randint(cols, (rows,))]"
    _, spec = converted(problem(tmp_path, inputs))
    drawn = spec.draw(Trial("small", 0, 1, Variation(sizes={"rows": 99, "cols": 2})), "cpu")
    assert set(drawn.inputs["input1"].tolist()) == {0, 1}


@pytest.mark.parametrize(
    ("inputs", "jittered"),
    [
        ("return [torch.rand(rows, cols) / cols**0.5]", {"rows"}),
        ("return [torch.rand(rows, cols), torch.rand(2 * cols)]", {"rows"}),
        ("return [torch.rand(rows, cols), torch.randint(30, (rows,))]", {"rows"}),
        ("return [torch.rand(rows, 3, 64, 64)]", {"rows", "input0_2"}),
    ],
)
def test_a_size_moves_only_if_all_that_follows_from_it_can(tmp_path, inputs, jittered):
    keys, _ = converted(problem(tmp_path, inputs))
    assert keys["cases"]["small"]["jitter"].keys() == jittered


def test_two_sizes_that_must_be_equal_become_one(tmp_path):
    model = "def forward(self, x):\n    return x @ x"
    keys, _ = converted(problem(tmp_path, "return [torch.rand(m, n)]", model, "m = n = 50"))
    assert keys["inputs"]["x"]["shape"] == ["m", "m"]
    assert keys["cases"] == {"small": {"sizes": {"m": 50}, "jitter": {"m": 0.2}}}


def test_a_model_that_needs_values_still_gets_a_small_case(tmp_path):
    model = "def forward(self, x):\n    return x * x.max().item()"
    keys, _ = converted(problem(tmp_path, "return [torch.rand(n, n)]", model, "n = 1 << 17"))
    assert [case["sizes"]["n"] for case in keys["cases"].values()] == [16, 1 << 17]


def test_numbers_text_and_none_among_the_inputs_are_passed_as_they_are(tmp_path):
    model = "def forward(self, x, s, n, mode, bias):\n    return x.view(n) * s"
    inputs = "return [torch.rand(rows), 2.5, rows, '1e-4', None]"
    keys, spec = converted(problem(tmp_path, inputs, model))
    _, *values = spec.draw(Trial("small", 0, 0), "cpu").inputs.values()
    assert list(map(repr, values)) == ["2.5", "20", "'1e-4'", "None"]
    assert keys["inputs"]["n"] == {"value": "rows"}


def test_a_problem_in_specs_gets_a_reference_of_another_name(tmp_path):
    (tmp_path / "specs").mkdir()
    path = problem(tmp_path / "specs", "return [torch.rand(rows)]")
    assert "specs/problem_reference.py" in convert(path, tmp_path).files


@pytest.mark.parametrize(
    ("inputs", "more", "said"),
    [
        ("return [torch.rand(3) * random.random()]", {}, r"py:4: in `get_inputs`, it draws from"),
        ("x = torch.rand(3)\nreturn [x / x.max().item()]", {}, r"meta.*py:6\). Conversion runs"),
        ("x = torch.rand(3)\nreturn [x + 1, x + 2]", {}, "`input0` and `input1` share a draw"),
        ("x = torch.rand(3)\ny = x + 1\nreturn [x.mul_(2), y]", {}, "an input that is changed"),
        ("return [X]", {"top": "X = torch.ones(3)"}, "no PyTorch call in `get_inputs` made"),
        ("return [torch.rand(3), {1}]", {}, "py:4: in `get_inputs`, `input1` is a set"),
        ("return [torch.rand(3, dtype=torch.cfloat)]", {}, "complex64, which specs do not support"),
        ("return [torch.rand(rowz)]", {}, r"NameError.*py:5\)"),
        ("return [", {}, "SyntaxError"),
        ("return [torch.rand(3)]", {"model": "def forward(self, x):\n  x[9]"}, r"Index.*py:9\)"),
        (
            "return [torch.rand(3)]",
            {"model": f"def __init__(self, f):\n    super().__init__()\n{SUM}", "init": "[abs]"},
            "in `get_init_inputs`, `f` holds a builtin",
        ),
    ],
)
def test_what_a_spec_cannot_say_is_refused_with_its_place(tmp_path, inputs, more, said):
    with pytest.raises(InputError, match=said):
        convert(problem(tmp_path, inputs, **more), tmp_path)


def test_a_refusal_exits_2_and_writes_nothing(tmp_path, in_process):
    (tmp_path / "problem.py").write_text("import helper\n")
    (tmp_path / "helper.py").write_text("")
    done = in_process("init", "new", "--from=problem.py")
    assert (done.returncode, (tmp_path / "new").exists()) == (2, False)
    assert "problem.py:1: it imports helper.py" in done.stderr
