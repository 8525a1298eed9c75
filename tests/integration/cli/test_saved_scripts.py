"""The script that `--save` writes fails while the kernel is wrong, and passes once it is fixed."""

import ast
import json
import os
import pdb
import subprocess
import sys
from functools import partial

import pytest
import serving_ops as ops
import torch
from serving_specs import SUMS, TOPK, X, write

import kernelgate
from kernelgate.session import tasks
from kernelgate.session.options import Options

MATCHES = "The result matches the truth."
# Runs each script in a fork, so that PyTorch is imported only once. None can import kernelgate.
SERVER = """
import json, os, runpy, sys, torch, torch._dynamo, torch._inductor.config
sys.modules["kernelgate"] = None
torch._inductor.config.cpp.vec_isa_ok = True  # finding that out compiles for many seconds
for line in sys.stdin:
    script, log = json.loads(line)
    if not os.fork():
        os.dup2(file := os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        os.dup2(file, 2)
        code = 0
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as error:
            code = error.code
        except Exception:
            code = sys.excepthook(*sys.exc_info()) or 1
        sys.stdout.flush()
        os._exit(code)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
os._exit(0)
"""
MORE_OPS = """
import collections, dataclasses

Swapped = collections.namedtuple("Swapped", "peak total")

@dataclasses.dataclass
class Stats:
    total: torch.Tensor
    peak: torch.Tensor

def stats(x):
    return {"z": Stats(x.sum(0), x.amax(0)), "a": (len(x), None, x * 2)}

def stats_ok(x):
    return {"a": [len(x), None, x + x], "z": Swapped(x.amax(0), x.sum(0))}

def stats_bad(x):
    return stats(x) | {"z": Stats(x.amax(0), x.sum(0))}

def same_stats(got, truth, close):
    assert got["a"][1] is None
    close(got["z"].total, truth["z"].total, atol=1e-3)
    close(got["z"].peak, truth["z"].peak)

def add_into(total, x):
    return x * 2, total.add_(x)

def add_into_ok(total, x):
    return add_into(total, x)[0]

def add_into_bad(total, x):
    return add_into(total, x * 2)[0] / 2

def turn(x):
    return x * (1 + 2j)

def first(x, y):
    return x * 2

def decay_bad(x, beta, gate):
    return x * beta + gate

class ScaleBad(Scale):
    forward = staticmethod(lambda ctx, x, unused=None, scale=1.0: x * scale + 1)

class SquareBad(Square):
    backward = staticmethod(lambda ctx, grad: ctx.saved_tensors[0].detach().mul_(grad))

def dequant_bad(x, scale):
    return dequant(x, scale).abs()

def noisy(x, size=0.003):
    return x * 2 * (1 + size * (x * 1e4).sin())

def noisy_bad(x):
    return noisy(x, 0.02)

def filling_gaps_bad(x):
    if x.stride() == (x.size(1) + 64, 1) and len(x) > 1:
        x.as_strided((1,), (1,), x.size(1)).zero_()
    return x * 2

def reading_past_bad(x):
    import ctypes
    return x * 2 + ctypes.c_float.from_address(x.data_ptr() + x.nbytes).value * 1e-36

CALLS = []

def drifting_bad(x):
    CALLS.append(x)
    return x * (2 + 1e-6 * len(CALLS))

def only_once_bad(x):
    assert not CALLS
    return drifting_bad(x)

def one_batch_bad(x):
    assert len(x) == 64
    return x * 2

def moody(got, truth, close):
    close(got, truth, atol=float(got.min() < 0))

@torch.library.custom_op("saved::right", mutates_args=())
def custom_ok(x: torch.Tensor) -> torch.Tensor:
    return x * 2

custom_ok.register_fake(torch.empty_like)

@torch.library.custom_op("saved::double", mutates_args=())
def custom_bad(x: torch.Tensor) -> torch.Tensor:
    return x * 2

custom_bad.register_fake(lambda x: x.new_empty(x.size(0)))
"""
DECAY = f"inputs: {{x: {X}, gate: {X}, beta: {X}}}"
AFFINE = f"inputs: {{x: {X}, bias: {{value: null}}, scale: {{value: n ** -0.5}}, "
AFFINE += "out_dtype: {value: {dtype: bfloat16}}, mode: {value: {literal: relu}}}"
FLOAT8 = "inputs: {x: {shape: [m, n], dtype: fp8, normal: {}}, scale: {shape: [m, 1], uniform: {}}}"
MASKED = f"inputs: {{x: {X}, count: {{shape: [], dtype: int32, randint: {{low: 1, high: 32}}}}}}\n"
SQUARE = "may_overwrite: [x]\nproperties: {differentiable: [x]}"
PADDED, COMPILES = "domain: {views: {x: padded_rows}}", "properties: {compiles: true}"
SCALE, WRITES = f"inputs: {{x: {X}, scale: 3}}", "\nmay_overwrite: x"
UNUSED = f"inputs: {{x: {X}, y: {X}}}\nproperties: {{differentiable: [x, y]}}"
IN_PLACE = f"inputs: {{total: {X}, x: {X}}}\nin_place: [total]"
# The reference, the wrong kernel, its fix, the spec's keys, and what the script says of the fault.
FAULTS = {
    "names": ("decay", "decay_bad", "decay_ok", DECAY, "output: "),
    "positions": ("decay", "decay_bad", "decay_renamed_ok", DECAY, "output: "),
    "values": ("affine", "affine_bad", "affine_ok", AFFINE, "output: "),
    "apply": ("scale", "ScaleBad.apply", "Scale.apply", SCALE, "output: "),
    "apply_init": ("scale", "ScaleBad.apply", "Scale.apply", "init: {scale: 3}", "output: "),
    "kwargs": ("scale", "lambda x, **more: x", "lambda x, **k: x * k['scale']", SCALE, "output: "),
    "built_in": ("scale", "torch.add", "torch.mul", SCALE, "output: "),
    "complex": ("turn", "lambda x: turn(x).conj()", "turn", "", "output: "),
    "no_gradient": ("first", "lambda x, y: x.detach() * 2", "first", UNUSED, "gradient"),
    "extra_gradient": ("first", "lambda x, y: x * 2 + (y - y.detach())", "first", UNUSED, "grad_y"),
    "float8": ("dequant", "dequant_bad", "dequant", FLOAT8, "output: "),
    "may_overwrite": ("square", "SquareBad.apply", "Square.apply", SQUARE, "grad_x: "),
    "in_place": ("add_into", "add_into_bad", "add_into_ok", IN_PLACE, "total: "),
    "structure": ("stats", "stats_bad", "stats_ok", "", "z.total: "),
    "setup": ("sums", "PlannerBad", "Planner", f"setup: plan\n{SUMS}", "output: "),
    "judge": ("topk", "topk_bad", "topk_ok", TOPK + "judge: same_values", "output0: "),
    "judge_raises": ("topk", "topk_wild_bad", "topk_ok", TOPK + "judge: same_values", "bounds"),
    "undefined": ("masked", "masked_bad", "masked_ok", MASKED + "judge: defined_rows", "output: "),
    "judge_structure": ("stats", "stats_bad", "stats_ok", "judge: same_stats", "z.total: "),
    "steps": ("quant", "quant_bad", "quant_near", "tolerance: {steps: 1}", "output0: "),
    "rms": ("double", "noisy_bad", "noisy", "tolerance: {relative_rms: 0.005}", "RMS error"),
    "strides": ("columns", "double", "columns", "properties: {same_strides: true}", "strides"),
    "padded": ("double", "dense_rows_bad", "row_stride_ok", PADDED, "output: "),
    "gaps": ("double", "filling_gaps_bad", "double", PADDED, "wrote into x"),
    "written_gaps": ("double", "filling_gaps_bad", "clobber_ok", PADDED + WRITES, "wrote"),
    "read_outside": ("double", "reading_past_bad", "double", "", "output: "),
    "graph_break": ("double", "branching_bad", None, COMPILES, "torch._dynamo"),
    "opcheck": ("double", "custom_bad", "custom_ok", COMPILES, "opcheck"),
}  # fmt: skip


@pytest.fixture(scope="module")
def replay():
    """Returns a function that runs a script, and gives its exit code and its output."""
    command, pipes = [sys.executable, "-B", "-c", SERVER], subprocess.PIPE
    env = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, env=env) as server:

        def run(script):
            log = script.with_suffix(".log")
            print(json.dumps([str(script), str(log)]), file=server.stdin, flush=True)
            return int(server.stdout.readline()), log.read_text()

        yield run


def write_with(folder, reference, kernel, more):
    """Writes a spec whose candidate is `kernel`, and returns a function that replaces that."""
    path = write(folder, reference, "kernel", more)
    source = (folder / "ops.py").read_text() + MORE_OPS

    def use(name):
        (folder / "ops.py").write_text(f"{source}\nkernel = {name}\n")

    use(kernel)
    return path, use


def check(path, **options):
    options = Options(device="cpu", seed=1, save=path.parent / "out", **options)
    return tasks.check(tasks.Task(str(path), None, options))


def saved_message(record, code="saved"):
    [message] = (one.message for one in record.findings if one.code == code)
    return message


@pytest.mark.parametrize("key", FAULTS)
def test_each_key_is_debugged_and_saved(tmp_path, replay, monkeypatch, key):
    reference, wrong, right, more, complaint = FAULTS[key]
    path, use = write_with(tmp_path, reference, wrong, more)
    stops = []
    monkeypatch.setattr(pdb, "post_mortem", stops.append)
    record = check(path, debug=True)
    assert saved_message(record).partition(". Unlike")[0].endswith("reruns the saved trial")
    [stop] = stops
    while stop.tb_next:
        stop = stop.tb_next
    if record.status == "incorrect":
        assert "x" in stop.tb_frame.f_locals["inputs"]
        assert stop.tb_frame.f_locals["truth"]
    code, said = replay(tmp_path / "out/replay_a.py")
    assert (code, complaint in said, MATCHES in said) == (1, True, False), said
    if right:
        use(right)
        assert replay(tmp_path / "out/replay_a.py") == (0, f"{MATCHES}\n")


def test_a_script_that_is_stricter_than_the_check_at_ties_says_so(tmp_path):
    kernel = "lambda x, k: (topk_ok(x, k)[0] + 1, topk_ok(x, k)[1])"
    path, _ = write_with(tmp_path, "topk", kernel, TOPK)
    assert "accepts no other result at ties" in saved_message(check(path))


def test_a_shrunk_failure_of_a_worker_is_saved_with_its_judge(tmp_path, replay):
    path, use = write_with(
        tmp_path, "topk", "topk_bad", TOPK + "judge: same_values\njitter: {m: 0.5}"
    )
    assert "shrunk from" in check(path).findings[0].message
    assert replay(tmp_path / "out/replay_a.py")[0] == 1
    use("topk_ok")
    assert replay(tmp_path / "out/replay_a.py")[0] == 0


@pytest.mark.parametrize(
    ("kernel", "more", "cause"),
    [
        ("lambda x: (x * 2, x)", "", "wrong_output_count"),
        ("drifting_bad", "properties: {deterministic: true}", "not_deterministic"),
        ("one_batch_bad", "properties: {batch_invariant: m}", "more than this one call"),
        ("only_once_bad", "", "more than this one call"),
    ],
)
def test_a_script_that_cannot_repeat_the_failure_says_so(tmp_path, replay, kernel, more, cause):
    path, use = write_with(tmp_path, "double", kernel, more)
    assert cause in saved_message(check(path)).partition("cannot tell when it is fixed")[2]
    use("double")
    code, said = replay(tmp_path / "out/replay_a.py")
    assert (code, cause in said, MATCHES in said) == (3, True, False), said


def only_x(candidate):
    return lambda x: candidate(x)


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (ops.square, {"inputs": (torch.randn(5), Options()), "setup": only_x}, "an input holds"),
        (lambda x: x, {}, "the kernel cannot be imported"),
        (ops.square, {"judge": lambda got, truth, close: close(got, truth)}, "the judge cannot"),
        (ops.square, {"setup": lambda candidate: candidate}, "the setup cannot"),
    ],
)
def test_what_the_script_cannot_import_is_named(tmp_path, replay, kernel, options, cause):
    options = {"inputs": torch.randn(5), "save": tmp_path} | options
    record = kernelgate.check(lambda x, other=None: x * 2, kernel, **options)
    code, said = replay(tmp_path / "replay_default.py")
    assert (code, cause in said, cause in saved_message(record)) == (3, True, True), said


def test_a_judge_that_changes_its_bounds_is_not_followed(tmp_path, replay):
    check(write_with(tmp_path, "double", "square", "judge: moody")[0], debug=True)
    code, said = replay(tmp_path / "out/replay_a.py")
    assert (code, "calls `close` in another way" in said) == (3, True), said


def test_python_objects_are_imported_and_get_their_arguments_by_name(tmp_path, replay):
    inputs = {"scale": 3.0, "x": torch.randn(4, 4)}
    sums = {"x": torch.randn(9, 2), "starts": torch.tensor([0, 2, 9])}
    check = partial(kernelgate.check, device="cpu", save=tmp_path)
    for reference, wrong, right, options in [
        (lambda x, scale: x * 2, ops.Scale.apply, None, {"inputs": inputs}),
        (ops.sums, ops.PlannerBad, "Planner", {"inputs": sums, "setup": ops.plan}),
    ]:
        check(reference, wrong, **options)
        code, said = replay(script := tmp_path / "replay_default.py")
        assert (code, "not close" in said) == (1, True), said
        if right:
            script.write_text(script.read_text().replace(wrong.__name__, right))
            assert replay(script)[0] == 0


def test_a_problem_file_needs_neither_kernelgate_nor_its_jitter_module(tmp_path, replay):
    model = "class {}(torch.nn.Module):\n    def forward(self, x):\n        return x * {}\n"
    problem = "import popcorn_pri, torch\nTWO = 2\nget_init_inputs = list\n"
    problem += "def get_inputs():\n    return [torch.randn(popcorn_pri.jitter_int(9))]\n"
    (tmp_path / "problem.py").write_text(problem + model.format("Model", "TWO"))
    (kernel := tmp_path / "kernel.py").write_text(model.format("ModelNew", 3))
    options = Options(device="cpu", save=tmp_path)
    tasks.check(tasks.Task(str(tmp_path / "problem.py"), str(kernel), options))
    assert replay(tmp_path / "replay_default.py")[0] == 1
    kernel.write_text(model.format("ModelNew", "TWO"))
    assert replay(tmp_path / "replay_default.py") == (0, f"{MATCHES}\n")


def test_a_plain_failure_gets_a_short_script(tmp_path):
    kernelgate.check(ops.double, ops.square, inputs={"x": torch.randn(5)}, save=tmp_path)
    text = (tmp_path / "replay_default.py").read_text()
    functions = [one.name for one in ast.parse(text).body if isinstance(one, ast.FunctionDef)]
    assert (functions, len(text.splitlines()) < 60) == (["guard", "compare"], True)


def test_each_case_of_a_matrix_has_its_own_files(tmp_path, replay):
    words = [f"{first}/{'x' * 40}" for first in "ab"]
    more = AFFINE + f"\ncases: {{s: {{sizes: {{m: 2}}, matrix: {{n: [4], mode: {words}}}}}}}"
    path, _ = write_with(tmp_path, "affine", "affine_bad", more)
    check(path)
    scripts = list((tmp_path / "out").glob("*.py"))
    assert [replay(one)[0] for one in scripts] == [1, 1]


def test_a_case_that_must_raise_has_nothing_to_save(tmp_path):
    more = "cases: {odd: {sizes: {m: 1, n: 3}, raises: ValueError}}"
    record = check(write(tmp_path, "double", "double", more), debug=True)
    assert [one.code for one in record.findings] == ["did_not_raise", "not_saved"]
    assert "nothing to save" in saved_message(record, "not_saved")
    assert not list((tmp_path / "out").iterdir())
