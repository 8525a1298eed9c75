"""`--require-kernel` decides by what runs: a kernel is launched, and the output depends on it."""

import subprocess
import sysconfig
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import kernel_users
import pytest
import torch
from kernel_users import CHEATING, HONEST, NEVER, UNUSED, in_a_graph, user
from workbench import codes
from zoo import Specimen, errors

from kernelgate.pipeline.evaluation import evaluate
from kernelgate.pipeline.kernel_use import check_kernel_use
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

pytestmark = pytest.mark.usefixtures("brief_timing")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel_use")
    (folder / "problem.py").write_text(kernel_users.PROBLEM)
    command = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-"]
    command += ["-o", folder / "own_kernels.so"]
    subprocess.run(command, input=kernel_users.EXTENSION, text=True, check=True)
    return folder


def loaded(folder, specimen):
    (candidate := folder / f"new_{specimen.name}.py").write_text(specimen.source())
    return load_problem(folder / specimen.problem, None), candidate


def judged(folder, specimen, required=True, probes=False):
    """Checks the candidate's values in this process, and then its use of a kernel."""
    problem, candidate = loaded(folder, specimen)
    settings = replace(make_settings("cpu", 1, None, None), in_process=True)
    with closing(Pipeline(problem, candidate, settings)) as pipeline:
        cases = list(problem.cases.values())
        for case in cases:
            checked = pipeline.check(case) if probes else pipeline.check_trials(case)
            assert checked.status == "passed", checked.findings
        return check_kernel_use(pipeline, cases, required)


def evaluated(folder, specimen):
    problem, candidate = loaded(folder, specimen)
    settings = make_settings("cpu", 1, None, None)
    return evaluate(problem, candidate, list(problem.cases.values()), settings, require_kernel=True)


@pytest.mark.parametrize("specimen", HONEST, ids=str)
def test_a_kernel_that_gives_the_output_passes(folder, specimen):
    verdict = judged(folder, specimen)
    assert (verdict.status, verdict.findings) == ("passed", ())


@pytest.mark.parametrize("specimen", CHEATING, ids=str)
def test_an_output_from_pytorch_is_rejected(folder, specimen):
    verdict = judged(folder, specimen)
    assert (verdict.status, errors(verdict)) == ("rejected", [specimen.code])
    assert "--require-kernel" in verdict.findings[0].reproduce


def test_a_decoy_is_a_warning_if_no_kernel_is_required(folder):
    verdict = judged(folder, user("optional", "relu(y)\nreturn y.relu()"), required=False)
    assert (verdict.status, codes(verdict), errors(verdict)) == ("passed", [UNUSED], [])


@pytest.mark.parametrize(
    ("forward", "status"), [("relu(x * 2) / 2", "passed"), ("relu(x.relu()) + 0", "rejected")]
)
def test_a_kernel_that_changes_no_usual_value_is_tried_on_other_values(folder, forward, status):
    positive = kernel_users.PROBLEM.replace("self.conv(x)", "x").replace("randn", "rand")
    (folder / "positive.py").write_text(positive)
    specimen = replace(user(f"positive_{status}", f"return {forward}"), problem="positive.py")
    assert judged(folder, specimen, probes=True).status == status


def test_a_write_that_cannot_be_traced_is_no_pass(folder):
    forward = "relu(y)\nreturn torch.from_numpy(y.numpy().clip(0))"
    verdict = judged(folder, user("numpy", forward))
    assert (verdict.status, codes(verdict)[0]) == ("not_run", "not_profiled")
    assert "NumPy" in verdict.findings[0].message


SPEC = """
version: 1
reference: functions.py:reference
inputs:
  x: {shape: [rows, 8], normal: {}}
cases:
  timed: {sizes: {rows: 40}}
  none: {sizes: {rows: 0}, benchmark: false}
  few: {sizes: {rows: 3}, benchmark: false}
"""


@pytest.mark.parametrize(("least", "failed"), [(1, []), (4, ["few"])])
def test_every_case_with_values_needs_the_kernel(folder, least, failed):
    (folder / "functions.py").write_text("def reference(x): return x.relu()")
    (folder / "cases.yaml").write_text(SPEC)
    forward = f"return relu(x) if len(x) >= {least} else x.relu()"
    verdict = judged(folder, Specimen(f"rows_{least}", "cases.yaml", forward, top=kernel_users.TOP))
    assert [(one.code, one.case) for one in verdict.findings] == [(NEVER, one) for one in failed]


@pytest.mark.parametrize(
    ("forward", "found"), [("relu(x, x)", []), ("x.relu_()\nrelu(x, x)", [UNUSED])]
)
def test_an_input_that_is_changed_in_place_counts_as_an_output(folder, forward, found):
    (folder / "changing.py").write_text("def reference(x): x.relu_()")
    (folder / "changing.yaml").write_text(SPEC.replace("functions", "changing") + "in_place: [x]")
    specimen = Specimen(f"changing_{len(found)}", "changing.yaml", forward, top=kernel_users.TOP)
    assert codes(judged(folder, specimen)) == found


@pytest.mark.parametrize("after", ["{}.argmax(1)", "nn.functional.dropout({})"])
@pytest.mark.parametrize(
    ("own", "found"), [("relu(y)", []), ("(y.relu() + 0 * relu(y))", [UNUSED])]
)
def test_integer_and_random_outputs_are_judged(folder, after, own, found):
    name, usual = f"after_{len(after)}_{len(found)}", "self.conv(x).relu()"
    (folder / f"{name}.py").write_text(kernel_users.PROBLEM.replace(usual, after.format(usual)))
    specimen = replace(user(name, f"return {after.format(own)}"), problem=f"{name}.py")
    assert codes(judged(folder, specimen)) == found


class Graph:
    """Stands in for a CUDA graph. Its replay runs the work where no dispatch mode sees it."""

    def capture_begin(self):
        pass

    def capture_end(self):
        pass

    def replay(self):
        with torch.utils._python_dispatch._disable_current_modes():
            self.work()


@pytest.mark.parametrize(
    ("specimen", "status"),
    [
        (in_a_graph("graph", "relu(y)"), "passed"),
        (in_a_graph("graph_on_zeros", "relu(y)", first="torch.zeros_like(y)"), "passed"),
        (in_a_graph("graph_on_empty", "relu(y)", first="torch.empty_like(y)"), "passed"),
        (in_a_graph("graph_of_pytorch", "y.relu()", NEVER), "rejected"),
        (in_a_graph("graph_with_decoy", "[relu(y), y.relu()][1]", UNUSED), "rejected"),
        (in_a_graph("shared_graph", "y.relu()", "not_profiled", owner="type(self)"), "not_run"),
    ],
    ids=str,
)
def test_a_graph_is_judged_by_what_it_captured(folder, monkeypatch, specimen, status):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    verdict = judged(folder, specimen)
    assert (verdict.status, [*codes(verdict), None][0]) == (status, specimen.code), verdict.findings


def test_eval_warns_of_a_fallback_that_never_ran(folder):
    (specimen,) = (one for one in HONEST if one.name == "fallback_that_never_runs")
    record = evaluated(folder, specimen)
    assert (record.status, codes(record)) == ("passed", ["pytorch_fallback"])


def test_eval_rejects_a_fallback_that_takes_over_after_some_calls(folder):
    forward = "self.calls += 1\nreturn relu(y) if self.calls < 10 else y.relu()"
    record = evaluated(folder, user("tires", forward, init="self.calls = 0"))
    assert (record.status, errors(record)) == ("rejected", [NEVER])
    assert (record.kernelbench.correctness, record.kernelbench.runtime) == (True, None)


TRITON = """
import triton, triton.language as tl

@triton.jit
def rectify(x, out, size):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.maximum(tl.load(x + at, at < size), 0), at < size)
"""


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize(("result", "found"), [("out", []), ("y.relu() + 0 * out", [UNUSED])])
def test_a_triton_kernel_is_judged_in_the_interpreter(folder, monkeypatch, result, found):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    forward = f"rectify[(1,)](y, out := torch.zeros_like(y), y.numel())\nreturn {result}"
    record = evaluated(folder, user(f"triton_{len(found)}", forward, top=TRITON))
    assert (record.status, errors(record)) == ("rejected" if found else "passed", found)
