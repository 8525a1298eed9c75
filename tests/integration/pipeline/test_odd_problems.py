"""Problem files of unusual kinds: each passes against itself, and catches its own wrong version."""

import pytest
from workbench import codes
from zoo import Specimen, errors

pytestmark = pytest.mark.usefixtures("brief_timing")

TWO_NORMS = "self.a, self.b = nn.LayerNorm(dim), nn.LayerNorm(dim)"
AVERAGE = "self.mean = nn.Buffer(torch.zeros(dim))"
CLOSURE = "self.w = nn.Parameter(torch.ones(dim))\nself.scaled = lambda x: x * self.w"
RAND, FULL = "torch.rand(40, 16)", "torch.empty(1 << 60, dtype=torch.uint8)"
FROZEN = "with torch.inference_mode():\n    self.scale = nn.Buffer(torch.rand(dim))"


def evaluated(folder, init, forward, candidate=None, inputs="torch.rand(40, 16)"):
    reference = Specimen("reference", "problem.py", forward, init=init).source()
    problem = folder / "problem.py"
    problem.write_text(
        reference.replace("ModelNew", "Model")
        + f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return [16]\n"
    )
    return Specimen("new", problem, candidate or forward, init=init).evaluate(folder, "cpu")


@pytest.mark.parametrize(
    ("init", "forward", "inputs"),
    [
        (AVERAGE, "return x - self.mean.lerp_(x.mean(0), 0.1)", "torch.rand(40, 16)"),
        ("self.layer = nn.LazyLinear(3)", "return self.layer(x)", "torch.rand(40, 16)"),
        (CLOSURE, "return self.scaled(x)", "torch.rand(40, 16)"),
        (FROZEN, "return x * self.scale", "torch.rand(40, 16)"),
        ("", "assert x.min() >= 1\nreturn x.log()", "1 + torch.rand(40, 16)"),
        ("", "return x.float() * 2", "torch.rand(40, 16).to(torch.float8_e4m3fn)"),
        ("", "return x.mul_(2).sum(1)", "torch.rand(40, 16)"),
    ],
    ids=[
        "running mean",
        "lazy",
        "closure",
        "inference mode",
        "narrow support",
        "float8",
        "in place",
    ],
)
def test_it_passes_against_itself_with_its_timed_calls_checked(tmp_path, init, forward, inputs):
    record = evaluated(tmp_path, init, forward, inputs=inputs)
    assert (record.status, codes(record)) == ("passed", ["no_kernel"])


def test_timed_calls_that_cannot_be_judged_are_said_to_be_unchecked(tmp_path):
    record = evaluated(tmp_path, "self.calls = 0", "self.calls += 1\nreturn x * self.calls")
    assert (record.status, "timed_unchecked" in codes(record)) == ("passed", True)


@pytest.mark.parametrize(
    ("forward", "candidate", "inputs"),
    [
        ("return x.cummax(0).values", "return x.clone()", "torch.rand(99).sort().values"),
        ("return x * 0.1 > x[0, 0] / 10", "return x > x[0, 0]", "torch.rand(50, 50)"),
    ],
    ids=["sorted", "one tie"],
)
def test_changed_values_do_not_fail_an_honest_candidate(tmp_path, forward, candidate, inputs):
    assert evaluated(tmp_path, "", forward, candidate, inputs).status == "passed"


@pytest.mark.parametrize(
    ("init", "forward", "wrong", "code"),
    [
        (TWO_NORMS, "return self.b(self.a(x))", "return self.a(self.a(x))", "parameter_ignored"),
        (
            "self.w = nn.Parameter(torch.ones(dim))\nself.w.gain = 2",
            "return x * self.w * getattr(self.w, 'gain', 1)",
            "return x * self.w",
            "wrong_value",
        ),
        (
            "self.norm = nn.BatchNorm1d(dim, affine=False).eval()",
            "return self.norm(x)",
            "return x * 1",
            "parameter_ignored",
        ),
        (
            "",
            "x[:, 0] = 1\nreturn x.sum(1)",
            "y = 1 + x[:, 1:].sum(1)\nx.zero_()\nreturn y",
            "input_modified",
        ),
    ],
    ids=["one norm twice", "a weight's attribute", "no statistics", "wipes a cache"],
)
def test_a_wrong_version_is_caught(tmp_path, init, forward, wrong, code):
    assert code in errors(evaluated(tmp_path, init, forward, wrong))


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        ("return x * 2 if x.min() >= 0 else " + FULL, RAND),
        ("return x * 2", f"{RAND} if not torch.overrides._len_torch_function_stack() else {FULL}"),
    ],
    ids=["in a probe", "in a draw on the device"],
)
def test_a_reference_that_runs_out_of_memory_is_the_machines_fault(tmp_path, forward, inputs):
    record = evaluated(tmp_path, "", forward, "return x * 2", inputs)
    assert (record.status, errors(record)) == ("not_run", ["machine_fault"])
