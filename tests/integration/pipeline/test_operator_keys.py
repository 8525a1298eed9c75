"""The keys for real operators, in workers: timing, `eval`, `audit`, `compare` and compiling."""

import json
from pathlib import Path

import pytest
from repository import Git
from serving_specs import SUMS, TOPK, X, write

from kernelgate.errors import InputError
from kernelgate.session import tasks
from kernelgate.session.options import Options

pytestmark = pytest.mark.usefixtures("brief_timing")

OPTIONS = Options(device="cpu", seed=1, profile=False)
MASKED = f"inputs: {{x: {X}, count: {{shape: [], dtype: int32, randint: {{low: 1, high: 32}}}}}}\n"
GRADIENT = "properties: {differentiable: [x]}\n"
OPERATOR = """
@torch.library.custom_op("serving::double", mutates_args=())
def custom_ok(x: torch.Tensor) -> torch.Tensor:
    return x * 2

custom_ok.register_fake(torch.empty_like)
custom_ok.register_autograd(lambda ctx, grad: grad * 2)

@torch.library.custom_op("serving::wrong_fake", mutates_args=())
def custom_bad(x: torch.Tensor) -> torch.Tensor:
    return x * 2

custom_bad.register_fake(lambda x: x.new_empty(x.size(0)))

@torch.library.custom_op("serving::no_backward", mutates_args=())
def no_backward(x: torch.Tensor) -> torch.Tensor:
    return x.float() * 2

no_backward.register_fake(lambda x: torch.empty_like(x, dtype=torch.float32))

class Wrapping(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return no_backward(x)

    @staticmethod
    def backward(ctx, grad):
        return no_backward(grad)

def wrapping_ok(x):
    return Wrapping.apply(x)
"""
SKIPPING = """
CALLS = []
def lazy(x, k):
    CALLS.append(topk_ok(x, k) if len(CALLS) < 30 else CALLS[-1])
    return CALLS[-1]
"""


def run(task, path, candidate=None):
    return task(tasks.Task(str(path), candidate, OPTIONS))


def errors(record):
    return [one.code for one in record.findings if one.severity == "error"]


def append(path, text):
    path.with_name("ops.py").write_text(path.with_name("ops.py").read_text() + text)
    return path


def test_a_set_up_is_not_timed_and_gets_the_candidate_that_is_checked(tmp_path):
    path = write(tmp_path, "sums", "Planner", SUMS.replace("m: 0.5", "") + "\nsetup: ops.py:plan")
    record = run(tasks.benchmark, path)
    assert record.status == "passed", record.findings
    assert record.results[0].benchmarks[0].timing("candidate").min_us < 50_000  # the plan's sleep
    assert errors(run(tasks.check, path, f"{tmp_path}/ops.py:PlannerBad")) == ["wrong_value"]


def test_a_set_up_that_takes_no_candidate_cannot_pass_another_one(tmp_path):
    path = write(tmp_path, "sums", None, "setup: plan_alone\n" + SUMS)
    assert run(tasks.check, path).status == "passed"
    with pytest.raises(InputError, match=r"op.yaml:1: setup: .* no parameter `candidate`"):
        run(tasks.check, path, f"{tmp_path}/ops.py:sums_bad")


def test_compare_times_each_revision_with_its_own_set_up(tmp_path, in_process):
    git, specs = Git(tmp_path), tmp_path / "specs"
    specs.mkdir()
    write(specs, "sums", None, "setup: hooks.py:plan\ntrials: 1\n" + SUMS)
    hooks = "import time, ops\ndef plan(starts):\n    return lambda x: {}ops.sums(x, starts)\n"
    git.commit({"specs/hooks.py": hooks.format("")})
    git.write({"specs/hooks.py": hooks.format("time.sleep(0.004) or ")})
    done = in_process("compare", "HEAD", "--device=cpu", "--json=-")
    assert (done.returncode, json.loads(done.stdout)["benchmarks"][0]["verdict"]) == (1, "slower")


def test_an_overwritten_input_is_restored_before_each_timed_call(tmp_path):
    guard = "\ndef guarded(x):\n    assert x.max() < 10\n    return Square.apply(x.mul_(4)) / 16\n"
    more = GRADIENT + "may_overwrite: [x]\ndomain: {scales: {x: []}}"
    record = run(tasks.benchmark, append(write(tmp_path, "square", "guarded", more), guard))
    timed = [one.direction for one in record.results[0].benchmarks if one.speedups]
    assert (errors(record), timed) == ([], ["forward", "backward", "training"])


@pytest.mark.parametrize(
    ("candidate", "codes"), [("topk_ok", ["kernel_not_launched"]), ("lazy", ["wrong_when_timed"])]
)
def test_the_judge_checks_timed_calls(tmp_path, candidate, codes):
    more = TOPK.replace("domain: {", "domain: {other_sizes: false, ") + "judge: same_values"
    path = append(write(tmp_path, "topk", candidate, more), SKIPPING)
    record = run(tasks.evaluate, path)
    assert [one.code for one in record.findings] == [*codes, "not_linted"]


@pytest.mark.parametrize(
    ("reference", "more", "missed", "remedy"),
    [
        ("topk", TOPK + "judge: same_values", set(), ""),
        ("masked", MASKED + "judge: defined_rows", set(), ""),
        (
            "topk",
            TOPK + "judge: values_only",
            {"zeros", "constant", "last_row", "last_column"},
            "The `judge` does not see it",
        ),
        ("double", GRADIENT + "may_overwrite: x\ntolerance: {relative_rms: 1e-5}", set(), ""),
        (
            "double",
            GRADIENT + "tolerance: {outputs: {output: {relative_rms: 0.01}}}",
            {"scale_error", "lower_precision", "wrong_tail"},
            "Lower `relative_rms` for output from 0.01",
        ),
        (
            "double",
            GRADIENT + "tolerance: {outputs: {grad_x: {relative_rms: 0.01}}}",
            {"gradient_error", "wrong_tail"},
            "Lower `relative_rms` for grad_x from 0.01 to 1.0e-03",
        ),
        ("quant", "outputs: [q, scale]\ntolerance: {outputs: {q: {steps: 1}}}", set(), ""),
    ],
)
def test_an_audit_exposes_a_lax_judge_or_norm(tmp_path, reference, more, missed, remedy):
    more += "\ncases: {a: {sizes: {m: 64, n: 128}}, odd: {sizes: {m: 1, n: 1}, raises: KeyError}}"
    record = tasks.audit([str(write(tmp_path, reference, reference, more))], OPTIONS)
    assert {code.removeprefix("misses_") for code in errors(record)} == missed
    assert record.status == ("rejected" if missed else "passed")
    assert all(remedy in one.message for one in record.findings if one.code != "misses_wrong_tail")


@pytest.mark.parametrize(
    ("candidate", "more", "codes"),
    [
        ("custom_ok", ", differentiable: [x]", []),
        ("wrapping_ok", ", differentiable: [x]", []),
        ("custom_bad", "", ["opcheck", "fails_compiled"]),
        ("branching_bad", "", ["exception", "fails_compiled"]),
    ],
)
def test_compiles(tmp_path, candidate, more, codes):
    path = write(tmp_path, "double", candidate, f"trials: 1\nproperties: {{compiles: true{more}}}")
    assert errors(run(tasks.check, append(path, OPERATOR))) == codes


def test_a_custom_operator_on_float8_passes_opcheck(tmp_path):
    more = "trials: 1\ndtype: fp8\nproperties: {compiles: true}"
    path = write(tmp_path, "widened", "no_backward", more)
    append(path, OPERATOR + "widened = lambda x: x.to(torch.get_default_dtype()) * 2")
    assert run(tasks.check, path).status == "passed"


def test_a_cuda_graph_that_cannot_be_tried_passes_only_if_the_cpu_was_chosen(tmp_path, kernelgate):
    write(tmp_path, "double", "double", "properties: {cuda_graph: true}")
    done = kernelgate("check", "op.yaml", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "did not run: cuda_graph" in done.stdout) == (3, True)
    assert run(tasks.check, tmp_path / "op.yaml").status == "passed"


def test_pytest_selects_cases_of_a_matrix_by_their_values(tmp_path, kernelgate):
    more = "cases: {sweep: {benchmark: false, matrix: {m: [1, 7], n: [4], dtype: [half, bf16]}}}"
    write(tmp_path, "double", "double", more)
    done = kernelgate("run", "op.yaml", "--device=cpu", "--json=r.json", "--", "-k", "m_7 and fp16")
    (result,) = json.loads(Path(tmp_path, "r.json").read_text())["results"]
    assert [case["name"] for case in result["cases"]] == ["sweep-m_7-n_4-fp16"], done.stdout


@pytest.mark.parametrize(
    ("result", "codes"),
    [("x * 2", []), ("x * 2 + (unread == 9)", ["misses_ignored_input", "never_flipped"])],
)
def test_audit_leaves_out_an_input_that_the_reference_never_touches(tmp_path, result, codes):
    path = write(tmp_path, "two", "two", f"inputs: {{x: {X}, unread: {X}}}")
    record = tasks.audit([str(append(path, f"two = lambda x, unread: {result}"))], OPTIONS)
    assert errors(record) == codes


def test_a_forward_pass_that_is_slower_only_with_gradients_fails_compare(tmp_path, in_process):
    git, specs = Git(tmp_path), tmp_path / "specs"
    specs.mkdir()
    write(specs, "double", None, GRADIENT + "candidate: kernel.py:double\ntrials: 1")
    kernel = "import time\ndef double(x):\n    time.sleep({} * x.requires_grad)\n    return x * 2\n"
    git.commit({"specs/kernel.py": kernel.format(0)})
    git.write({"specs/kernel.py": kernel.format(0.005)})
    done = in_process("compare", "HEAD", "--device=cpu", "--threshold=200", "--json=-")
    slower = [b["name"] for b in json.loads(done.stdout)["benchmarks"] if b["verdict"] == "slower"]
    assert (done.returncode, "op-a" in slower, "op-a-training" in slower) == (1, False, True)
