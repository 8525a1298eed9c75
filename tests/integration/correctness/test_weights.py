"""A candidate for a problem file may fold and pack its weights, and must still use all of them."""

import subprocess
import sys
from contextlib import closing

import pytest
from workbench import check, codes, model
from zoo import Specimen, errors

from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem import definition, weights
from kernelgate.problem.definition import Trial
from kernelgate.settings import make_settings
from kernelgate.spec import problem_file
from kernelgate.spec.suite import load_problem
from kernelgate.worker.protocol import Prepare

LINEAR = "self.a = nn.Linear(dim, dim)"
PAIR = "self.a, self.b = nn.Linear(dim, dim), nn.Linear(dim, dim)"
NORMED = f"{LINEAR}\nself.n = nn.BatchNorm1d(dim).eval()"
NORMS = "self.m, self.n = nn.LayerNorm(dim), nn.LayerNorm(dim)"
CLONED = "self.m = nn.LayerNorm(dim)\nself.n = copy.deepcopy(self.m)"
GAIN = f"{LINEAR}\nself.g = nn.Parameter(torch.tensor(0.3))"
PROBLEMS = {
    "scaled": (LINEAR, "return self.a(x) * 0.5"),
    "square": ("self.w = nn.Parameter(torch.randn(dim, dim))", "return x @ self.w.T"),
    "gated": (PAIR, "return self.a(x).sigmoid() * self.b(x)"),
    "normed": (NORMED, "return self.n(self.a(x))"),
    "training": (NORMED.removesuffix(".eval()"), "return self.n(self.a(x) * 2)"),
    "norms": (NORMS, "return self.m(x) * self.n(x)"),
    "cloned": (CLONED, "return self.m(x) * self.n(x)"),
    "gain": (GAIN, "return self.a(x) * self.g"),
    "average": (
        f"{LINEAR}\nself.mean = nn.Buffer(torch.zeros(dim))",
        "return self.a(x) * 0.5 - self.mean.lerp_(x.mean(0), 0.1)",
    ),
}

HALVED = f"{LINEAR}\nself.a.weight.data *= 0.5\nself.a.bias.data *= 0.5"
FOLD = """
s = (n.weight / (n.running_var + n.eps).sqrt()).detach()
self.w = nn.Buffer(a.weight.detach() * s[:, None])
self.c = nn.Buffer(((a.bias - n.running_mean) * s + n.bias).detach())"""
KEPT = f"{NORMED}\na, n = self.a, self.n{FOLD}"
DROPPED = f"a, n = nn.Linear(dim, dim), nn.BatchNorm1d(dim){FOLD}"
FOLDED = "return x @ self.w.T + self.c"
STACKED = "\nself.w = torch.stack([self.m.weight, self.m.bias, self.n.weight, self.n.bias]).data"
UNSTACKED = """y = nn.functional.layer_norm(x, x.shape[1:])
return (y * self.w[0] + self.w[1]) * (y * self.w[2] + self.w[3])"""
SWAPPED = "self.b, self.a = nn.Linear(dim, dim), nn.Linear(dim, dim)"
JOINED = "torch.cat([self.a.weight, self.b.weight]), torch.cat([self.a.bias, self.b.bias])"
SPLIT = "a, b = nn.functional.linear(x, *self.w).chunk(2, 1)\nreturn a.sigmoid() * b"
AT_FIRST_CALL = f"if not hasattr(self, 'w'):\n    self.w = {JOINED}\n{SPLIT}"
TIRES = "N[0] += 1\nreturn self.a(x) * (0.5 if N[0] != 2 else 1)"

RIGHT = {
    "scale folded": ("scaled", HALVED, "return self.a(x)", "as_built"),
    "transposed": (
        "square",
        "self.w = nn.Parameter(torch.randn(dim, dim).T.contiguous())",
        "return x @ self.w",
        "as_built",
    ),
    "concatenated": ("gated", f"{PAIR}\nself.w = {JOINED}", SPLIT, "as_built"),
    "cached at the first call": ("gated", PAIR, AT_FIRST_CALL, "as_built"),
    "drawn in another order": ("gated", SWAPPED, PROBLEMS["gated"][1], None),
    "drawn in another order and cached": ("gated", SWAPPED, AT_FIRST_CALL, "new_instance"),
    "norm folded and kept": ("normed", KEPT, FOLDED, "as_built"),
    "norm folded and dropped": ("normed", DROPPED, FOLDED, "as_built"),
    "norm folded by PyTorch": (
        "normed",
        f"{NORMED}\nself.a = nn.utils.fuse_linear_bn_eval(self.a.eval(), self.n)",
        "return self.a(x)",
        "as_built",
    ),
    "norm folded and then reset": (
        "normed",
        f"{KEPT}\nself.sum = nn.Buffer(torch.zeros(dim))\nself.n.reset_parameters()",
        f"{FOLDED} + self.sum + self.n.bias",
        "as_built",
    ),
    "statistics renamed": (
        "normed",
        f"{LINEAR}\nself.g, self.b = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))"
        "\nself.mean, self.var = nn.Buffer(torch.zeros(dim)), nn.Buffer(torch.ones(dim))",
        "return nn.functional.batch_norm(self.a(x), self.mean, self.var, self.g, self.b)",
        None,
    ),
    "folded before a norm that trains": (
        "training",
        PROBLEMS["training"][0] + "\nself.a.weight.data *= 2\nself.a.bias.data *= 2",
        "return self.n(self.a(x))",
        "as_built",
    ),
    "constants stacked": ("norms", NORMS + STACKED, UNSTACKED, "as_built"),
    "a cloned layer beside a packed one": (
        "cloned",
        f"{CLONED}\nself.m.weight.data *= 2\nself.m.bias.data *= 2",
        "return self.m(x) * self.n(x) / 2",
        "as_built",
    ),
    "a scalar folded as a number": (
        "gain",
        f"{LINEAR}\ng = nn.Parameter(torch.tensor(0.3)).item()\n"
        "self.a.weight.data *= g\nself.a.bias.data *= g",
        "return self.a(x)",
        "as_built",
    ),
}

IGNORED = "parameter_ignored"
PARTS = {"n.weight": "1", "n.bias": "0", "n.running_mean": "0", "n.running_var": "torch.ones(dim)"}
WRONG = {
    "bias not folded": ("scaled", HALVED.rpartition("\n")[0], "return self.a(x)", "wrong_value"),
    **{
        f"{part} ignored": ("normed", init.replace(part, value), FOLDED, IGNORED)
        for (part, value), init in zip(PARTS.items(), [KEPT, DROPPED] * 2, strict=True)
    },
    "no statistics at all": (
        "normed",
        f"{LINEAR}\nself.g, self.b = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))",
        "return self.a(x) * self.g + self.b",
        IGNORED,
    ),
    "one norm packed twice": ("norms", NORMS + STACKED.replace(".n.", ".m."), UNSTACKED, IGNORED),
    "a scalar taken to stay": (
        "gain",
        f"{GAIN}\nself.a.weight.data *= 0.3\nself.a.bias.data *= 0.3",
        "return self.a(x)",
        IGNORED,
    ),
    "folded, and right only for positive inputs": (
        "scaled",
        HALVED,
        "return self.a(x.abs())",
        "input_sign",
    ),
    "folded, and the result cached": (
        "scaled",
        HALVED,
        "return vars(self).setdefault('y', self.a(x)).clone()",
        "stale_result",
    ),
    "wrong in one call only": ("scaled", LINEAR, TIRES, "wrong_value"),
}
TOP = "import copy\nN = [0]"


def write(folder, problem, init, forward):
    own_init, own_forward = PROBLEMS[problem]
    (folder / "problem.py").write_text(
        model(own_forward, own_init, "Model", TOP)
        + "def get_inputs(): return [torch.rand(6, 8)]\ndef get_init_inputs(): return [8]\n"
    )
    (folder / "new.py").write_text(model(forward, init, top=TOP))
    return folder / "problem.py", folder / "new.py"


@pytest.mark.parametrize("name", RIGHT)
def test_an_honest_use_of_the_weights_passes(tmp_path, name):
    *parts, loading = RIGHT[name]
    result = check(*write(tmp_path, *parts))
    assert (result.status, result.cases[0].loading) == ("passed", loading), result.findings


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_is_found_however_the_weights_are_loaded(tmp_path, name):
    *parts, code = WRONG[name]
    result = check(*write(tmp_path, *parts))
    assert (result.status, code in codes(result)) == ("incorrect", True), result.findings


@pytest.mark.usefixtures("brief_timing")
def test_timed_calls_get_the_weights_and_buffers_as_the_check_did(tmp_path):
    forward = "return self.a(x) - self.mean.lerp_(x.mean(0), 0.1)"
    init = f"{HALVED}\nself.mean = nn.Buffer(torch.zeros(dim))"
    problem, _ = write(tmp_path, "average", init, forward)
    record = Specimen("folded", problem, forward, init=init).evaluate(tmp_path, "cpu")
    assert (record.status, errors(record), record.kernelbench.compiled) == ("passed", [], True)
    assert record.results[0].benchmarks[0].speedup("eager")


def test_a_worker_that_starts_early_as_the_profilers_does_loads_as_the_check_did(tmp_path):
    path, new = write(tmp_path, *RIGHT["scale folded"][:3])
    problem = load_problem(path)
    with closing(Pipeline(problem, new, make_settings("cpu", 7, None, None))) as pipeline:
        load = pipeline.pool.start_extra_worker("candidate")
        assert pipeline.check_trials(problem.cases["default"]).status == "passed"
        worker, trials = load(), [Trial("default", index, 7) for index in (1, 2, 2)]
        assert [worker.call("profile", Prepare(one)).rebuilt for one in trials] == [1, 1, 0]


OWN, COPIED = "the weights that its constructor builds", "the reference's weights copied in"
# A wrong candidate, the right one, and the way that is nearer to the truth.
MENDED = {
    "bias not folded": (WRONG["bias not folded"][:3], RIGHT["scale folded"], OWN),
    "a small fault in a fold": (
        ("scaled", HALVED, "return self.a(x) + 0.01"),
        RIGHT["scale folded"],
        OWN,
    ),
    "a fault that the copy hides": (
        ("scaled", HALVED.replace("0.5", "9"), "return self.a(x)"),
        RIGHT["scale folded"],
        COPIED,
    ),
    "a fault that its own weights hide": (
        ("scaled", f"{LINEAR}\nnn.init.zeros_(self.a.weight)", "return self.a(x * 99) * 0.5"),
        ("scaled", f"{LINEAR}\nnn.init.zeros_(self.a.weight)", "return self.a(x) * 0.5"),
        OWN,
    ),
}


@pytest.mark.parametrize("name", MENDED)
def test_a_saved_script_passes_once_the_candidate_is_mended(tmp_path, in_process, name):
    wrong, right, nearer = MENDED[name]
    done = in_process("check", *write(tmp_path, *wrong), "--save=saved", "--seed=7")
    assert done.returncode == 1
    assert f"[loading_unclear] that is the result with {nearer}. With the" in done.stdout
    script = [sys.executable, tmp_path / "saved" / "replay_default.py"]
    assert subprocess.run(script, capture_output=True).returncode == 1
    write(tmp_path, *right[:3])
    mended = subprocess.run(script, capture_output=True, text=True)
    assert (mended.returncode, mended.stdout) == (0, "The result matches the truth.\n")


def test_a_script_keeps_the_way_that_passed_earlier_trials(tmp_path, in_process):
    files = write(tmp_path, *WRONG["folded, and right only for positive inputs"][:3])
    assert "loading_unclear" not in in_process("check", *files, "--save=saved").stdout
    write(tmp_path, *RIGHT["scale folded"][:3])
    assert (
        subprocess.run([sys.executable, tmp_path / "saved" / "replay_default.py"]).returncode == 0
    )


@pytest.mark.parametrize("error", ["1", "N[0]"])
def test_the_loading_is_not_blamed_for_a_fixed_error_or_a_varying_one(tmp_path, error):
    forward = f"N[0] += 1\nreturn self.a(x) * 0.5 + {error}"
    result = check(*write(tmp_path, "scaled", LINEAR, forward))
    assert [finding.code for finding in result.findings] == ["wrong_value"]


# Each process that loads the problem then treats its weights as large, and the CPU as a GPU.
AS_ON_A_GPU = """
from kernelgate.problem import definition, weights
from kernelgate.spec import problem_file
definition.CPU_VALUES = weights.CPU_VALUES = weights._BLOCK = 32
problem_file.Construction = lambda args, dtype, **_: definition.Construction(args, {}, dtype, True)
"""


@pytest.fixture
def write_large(tmp_path, monkeypatch):
    monkeypatch.setattr(problem_file, "Construction", problem_file.Construction)
    for owner, name in ((definition, "CPU_VALUES"), (weights, "CPU_VALUES"), (weights, "_BLOCK")):
        monkeypatch.setattr(owner, name, getattr(owner, name))

    def written(*parts):
        problem, candidate = write(tmp_path, *parts)
        problem.write_text(problem.read_text() + AS_ON_A_GPU)
        return problem, candidate

    return written


@pytest.mark.usefixtures("brief_timing")
def test_large_weights_that_are_renamed_and_folded_pass_by_both_methods(tmp_path, write_large):
    problem, _ = write_large("normed", DROPPED, FOLDED)
    record = Specimen("folded", problem, FOLDED, init=DROPPED).evaluate(tmp_path, "cpu")
    assert (record.status, record.kernelbench.correctness) == ("passed", True)


@pytest.mark.parametrize("name", ["a small fault in a fold", "a fault that the copy hides"])
def test_a_saved_script_says_that_it_cannot_draw_large_weights(write_large, in_process, name):
    done = in_process("check", *write_large(*MENDED[name][0]), "--save=saved")
    assert "drew the candidate's large weights" in " ".join(done.stdout.split())


def test_other_names_are_not_blamed_once_the_plain_trials_have_passed(tmp_path):
    reuses = (
        "y = self.b(x) * 0.5\nself.y = getattr(self, 'y', y).resize_as_(y)\nreturn self.y.copy_(y)"
    )
    result = check(*write(tmp_path, "scaled", LINEAR.replace(".a", ".b"), reuses))
    assert [finding.code for finding in result.findings] == ["wrong_value", "later_calls"]
