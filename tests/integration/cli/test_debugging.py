"""What a user can learn from a failed check: `--debug`, `--save`, `-v`, and tracebacks."""

import re
import subprocess
import sys

import pytest
import torch
from workbench import SPEC, check, model, write_spec

from kernelgate.report import log

CHECK = ("check", "scale.yaml", "--device=cpu", "--seed=1")
RIGHT = "return x * self.weight"
HELPER = "def helper(x):\n    return {}\n"


def debug(folder, typed):
    command = [sys.executable, "-m", "kernelgate", *CHECK, "--debug"]
    return subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True)


def test_debug_stops_at_a_breakpoint_and_then_at_the_wrong_result(tmp_path):
    write_spec(tmp_path, candidate=model("print('inside')\nbreakpoint()\nreturn x + 1"))
    done = debug(
        tmp_path, "p x.shape\nc\np (result['output'] - inputs['x']).mean(), list(truth)\nq\n"
    )
    assert (done.returncode, done.stdout.count("inside")) == (1, 1)
    assert "torch.Size([16, 24])" in done.stdout
    assert "(tensor(1.), ['output'])" in done.stdout


def test_debug_opens_an_exception_in_the_users_frame(tmp_path):
    write_spec(
        tmp_path, candidate=model("width = 77\nreturn torch.nn.functional.normalize(x, dim=5)")
    )
    done = debug(tmp_path, "p width + 1\n")
    assert (done.returncode, "(Pdb) 78" in done.stdout) == (1, True)


def test_a_breakpoint_in_a_worker_says_what_to_do(tmp_path):
    [finding] = check(write_spec(tmp_path, candidate=model("breakpoint()"))).findings
    assert ("--debug" in finding.message, finding.line) == (True, 10)


@pytest.mark.parametrize(
    ("fault", "code", "signal"),
    [("x.view(7, 11)", "exception", None), ("__import__('ctypes').string_at(0)", "died", 11)],
)
def test_a_failure_has_the_stack_through_the_users_files(tmp_path, fault, code, signal):
    (tmp_path / "helpers.py").write_text(HELPER.format(fault))
    spec = write_spec(
        tmp_path, candidate=model("return helper(x)", top="from helpers import helper")
    )
    [finding] = check(spec).findings
    assert (finding.code, finding.signal) == (code, signal)
    assert finding.traceback.replace(f"{tmp_path}/", "").splitlines() == [
        'File "candidate.py", line 10, in forward',
        "  return helper(x)",
        'File "helpers.py", line 2, in helper',
        f"  return {fault}",
    ]


SAVED = {
    "value": (SPEC, "y = x * self.weight\ny[:, -1] = 0\nreturn y"),
    "unwritten": (SPEC, "return torch.empty_like(x)"),
    "exception": (SPEC, "return x.view(7, 11)"),
    "input": (SPEC, "return x.mul_(self.weight)"),
    "view": (SPEC + "domain: {views: [x]}\n", f"x = x.as_strided(x.shape, (len(x.T), 1))\n{RIGHT}"),
    "gradient": (
        SPEC + "properties: {differentiable: [x, weight]}\n",
        "return x * self.weight.detach() + 0 * self.weight",
    ),
}


@pytest.mark.parametrize("fault", SAVED)
def test_a_saved_failure_reruns_without_kernelgate_until_it_is_fixed(tmp_path, in_process, fault):
    write_spec(tmp_path, SAVED[fault][0], candidate=model(SAVED[fault][1]))
    done = in_process(*CHECK, "--save=out/deep")
    assert (done.returncode, "python out/deep/replay_small.py" in done.stdout) == (1, True)
    saved = torch.load(tmp_path / "out/deep/small.pt")
    assert saved["truth"]["output"].dtype is torch.float64
    assert (list(saved["inputs"]), bool(saved["result"])) == (["x"], fault != "exception")
    script = """\
import runpy, sys
sys.modules["kernelgate"] = None
try:
    runpy.run_path(sys.argv[1])
except (AssertionError, RuntimeError):
    open(sys.argv[2], "w").write(sys.argv[3])
    print("fixed")
runpy.run_path(sys.argv[1])
"""
    words = [tmp_path / "out/deep/replay_small.py", tmp_path / "candidate.py", model()]
    said = subprocess.check_output([sys.executable, "-B", "-c", script, *words], text=True)
    assert said == "fixed\nThe result matches the truth.\n"


def test_a_folder_that_cannot_be_made_is_refused_before_the_check(tmp_path, in_process):
    write_spec(tmp_path)
    done = in_process(*CHECK, "--save=scale.py/out")
    assert (done.returncode, "cannot be made as a folder" in done.stderr) == (2, True)


def test_verbosity_shows_the_stages_and_then_the_candidates_output(
    tmp_path, in_process, monkeypatch
):
    monkeypatch.setattr(log, "_PROGRESS_EVERY_S", 1e6)
    write_spec(tmp_path, candidate=model(f"print('::error::inside')\n{RIGHT}"))
    said = [in_process(*CHECK, *words).stderr for words in ([], ["-v"], ["-vv"])]
    assert [("checking small" in text, "inside" in text) for text in said] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    assert "\n::error::" not in said[2]


def test_a_long_run_shows_its_stage(tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(log, "_PROGRESS_EVERY_S", 0.05)
    write_spec(tmp_path, candidate=model(f"time.sleep(0.05)\n{RIGHT}"))
    assert in_process(*CHECK).stderr.count("... scale: checking small (case 1 of 1)") == 1


def test_many_passing_cases_take_two_lines_and_a_failing_one_is_listed(tmp_path, in_process):
    cases = "".join(f"  c{n}: {{sizes: {{batch: {n}, dim: 2}}, trials: 1}}\n" for n in range(1, 9))
    spec = SPEC.replace("jitter: {batch: 0.25, dim: 0.25}\n", "") + cases
    write_spec(tmp_path, spec)
    assert len(in_process(*CHECK).stdout.splitlines()) == 2
    write_spec(tmp_path, spec, candidate=model(f"{RIGHT} + (len(x) == 3)"))
    rows = [
        line.split()[1] for line in in_process(*CHECK).stdout.splitlines() if line[:6] == "scale "
    ]
    assert rows == ["c3"]


@pytest.mark.parametrize("when", ["True", "x.abs().max() > 50"])
def test_the_table_shows_no_small_error_for_a_result_with_nan(tmp_path, in_process, when):
    write_spec(
        tmp_path, candidate=model(f"y = x * self.weight\nif {when}: y[0, 0] = torch.nan\nreturn y")
    )
    row = in_process(*CHECK).stdout.splitlines()[1]
    assert re.match(r"scale +small +incorrect +output +\d +1 not finite +- +- +- ", row)
