"""`kernelgate.check`, `benchmark`, `evaluate`, `Session` and `Source`."""

import importlib
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
import torch
from workbench import SPEC, codes, model, write_spec

import kernelgate
from kernelgate import InputError, MachineError, Record, Session, Source, Status

PROBLEM = model(name="Model") + (
    "\ndef get_inputs(): return [torch.randn(4, 6)]\ndef get_init_inputs(): return [6]\n"
)
FUNCTIONS = """\
version: 1
reference: torch:relu
inputs: {x: {shape: [n], normal: {}}}
baselines: [eager]
cases: {small: {sizes: {n: 9}}, large: {sizes: {n: 99}}}
"""


@pytest.fixture(scope="module")
def session():
    with Session(device="cpu", seed=1) as made:
        yield made


def test_a_wrong_kernel_is_a_record_whose_command_replays_it(session, tmp_path):
    spec = write_spec(tmp_path)
    assert session.check(spec).status is Status.PASSED
    (tmp_path / "wrong.py").write_text(model("return x + 1"))
    record = session.check(str(spec), tmp_path / "wrong.py", cases="small", seed=2)
    assert (record.status, codes(record), record.seed) == (Status.INCORRECT, ["wrong_value"], 2)
    assert record.findings[0].reproduce.startswith("kernelgate check ")
    assert Record.model_validate_json(record.model_dump_json()) == record
    [trial] = session.check(spec, trial="3", sizes={"batch": 5}).results[0].cases[0].trials
    assert (trial.index, trial.sizes["batch"]) == (3, 5)


def test_source_has_a_display_name_and_a_replay_in_python(session):
    record = session.check(Source(PROBLEM), Source(model("return x.view(7)"), "try_3.py"))
    [finding] = record.findings
    assert (finding.file, finding.line, record.results[0].spec) == ("try_3.py", 10, "problem")
    assert finding.traceback == 'File "try_3.py", line 10, in forward\n  return x.view(7)'
    assert finding.reproduce.startswith("kernelgate.check(..., trial='0', trial_sizes={")
    assert "kernelgate-" not in record.model_dump_json()
    with pytest.raises(InputError, match=r"^problem\.py: a problem file must define `Model`"):
        session.check(Source("x = 1"), Source(model()))


def test_evaluate_lints_and_times_and_benchmark_times_the_specs_baselines(session, tmp_path):
    record = session.evaluate(Source(PROBLEM), Source(model()), profile=False)
    assert (record.status, record.kernelbench.correctness) == (Status.PASSED, True)
    strict = session.evaluate(Source(PROBLEM), Source(model()), require_kernel=True)
    assert strict.status is Status.REJECTED
    [timed] = session.benchmark(write_spec(tmp_path)).results[0].benchmarks
    assert timed.speedup("eager").ratio > 0


def test_a_crash_ends_no_session_and_its_process_is_kept(session, tmp_path):
    reference = model(
        name="Model", top=f"print(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a'))"
    )
    spec, firsts = write_spec(tmp_path, reference=reference), []
    for forward, status in [("os._exit(1)", "crashed"), ("return x * self.weight", "passed")]:
        (tmp_path / "pids").write_text("")
        assert session.check(spec, Source(model(forward))).status == status
        firsts.append(int((tmp_path / "pids").read_text().split()[0]))
    assert firsts[0] == firsts[1] != psutil.Process().pid


def test_checks_share_the_references_worker_while_it_is_current(session, tmp_path, monkeypatch):
    log = tmp_path / "pids"
    top = f"print(os.getpid(), file=open({str(log)!r}, 'a'))"
    spec = write_spec(tmp_path, reference=model(name="Model", top=top))

    def reference_worker(**options):
        log.write_text("")
        [case] = session.check(spec, trial="odd", **options).results[0].cases
        assert [probe.status for probe in case.probes] == [Status.PASSED]
        return int(log.read_text().split()[-1])

    first = reference_worker()
    assert reference_worker() == first
    psutil.Process(first).kill()
    workers = [first, reference_worker(), reference_worker(timeout=50)]
    monkeypatch.setenv("ANOTHER_SETTING", "1")
    assert len({*workers, reference_worker(timeout=50)}) == 4


def test_any_thread_may_call_and_the_stages_reach_the_log(session, tmp_path, caplog):
    spec = write_spec(tmp_path, candidate=model("print('hello'); return x * self.weight"))
    with caplog.at_level(logging.DEBUG, "kernelgate"), ThreadPoolExecutor() as threads:
        assert {record.status for record in threads.map(session.check, [spec] * 2)} == {"passed"}
    assert "scale: checking small (case 1 of 1)" in caplog.messages
    assert any("hello" in message for message in caplog.messages)


def test_a_call_on_files_leaves_pytorch_unimported_and_no_process_behind(tmp_path):
    script = """\
import sys, kernelgate, psutil, random
state = random.getstate()
with kernelgate.Session(device="cpu") as session:
    print(session.check(sys.argv[1]).status)
print("torch" in sys.modules, psutil.Process().children(), state == random.getstate())
"""
    command = [sys.executable, "-c", script, write_spec(tmp_path)]
    assert subprocess.check_output(command, text=True) == "passed\nFalse [] True\n"


def test_a_callable_is_checked_and_timed_against_a_spec_in_this_process(tmp_path, brief_timing):
    (spec := tmp_path / "relu.yaml").write_text(FUNCTIONS)
    sizes = set()
    record = kernelgate.check(spec, lambda x: sizes.add(len(x)) or x.clamp(min=0), device="cpu")
    assert (record.status, sizes) == (Status.PASSED, {9, 99})
    assert kernelgate.check(spec, torch.abs, device="cpu").status is Status.INCORRECT
    record = kernelgate.benchmark(torch.relu, lambda x: x.clamp(min=0), inputs=torch.randn(9))
    assert [one.contender for one in record.results[0].benchmarks[0].timings] == [
        "candidate",
        "eager",
    ]
    with pytest.raises(InputError, match="which a function cannot be given"):
        kernelgate.check(write_spec(tmp_path, SPEC), lambda x, dim: x, device="cpu")


@pytest.mark.parametrize("call", [kernelgate.benchmark, kernelgate.evaluate, kernelgate.check])
def test_only_the_calls_that_time_take_the_gpu_lock(call, monkeypatch, brief_timing):
    held, seen = [], set()

    @contextmanager
    def lock(device):
        held.append(device)
        yield
        held.pop()

    monkeypatch.setattr("kernelgate.session.tasks.gpu_lock", lock)
    record = call(torch.relu, lambda x: seen.add(bool(held)) or x.relu(), inputs=torch.randn(9))
    assert (record.status, seen) == ("passed", {call is not kernelgate.check})


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["missing.yaml"], {}, "missing.yaml: no such file"),
        (["mean", "class ModelNew:\n  pass"], {}, "Pass code as kernelgate.Source"),
        ([3], {}, "the problem must be a path"),
        (["mean"], {"device": "tpu"}, "device must be 'auto', 'cuda' or 'cpu'"),
        (["mean"], {"case": "small"}, "did you mean `cases`"),
        (["mean"], {"cases": ["none"]}, "unknown case `none`"),
        (["mean"], {"timeout": 0}, "positive number of seconds"),
        (["mean"], {"require_kernel": True}, "unknown option"),
    ],
)
def test_bad_input_raises(session, arguments, options, words):
    with pytest.raises(InputError, match=words):
        session.check(*arguments, **options)


@pytest.mark.parametrize("name", ["../x.py", "", "..", "a\0b"])
def test_a_source_is_never_written_outside_its_folder(name):
    with pytest.raises(InputError, match="a file name such as"):
        Source("", name)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_machine_that_cannot_start_raises(session):
    with pytest.raises(MachineError, match="no GPU"):
        session.check("mean", device="cuda")


def test_a_compiled_candidate_stays_compiled_for_every_size_and_afterwards():
    compiled = partial(torch.compile, backend="eager", dynamic=False, fullgraph=True)
    ours, given = compiled(lambda x: x * 2), lambda n, d: torch.randn(n, d)
    options = {"inputs": given, "sizes": {"n": 40, "d": 50}, "device": "cpu"}
    assert kernelgate.check(lambda x: x + x, ours, **options).status is Status.PASSED
    assert ours(torch.ones(3)).tolist() == [2] * 3
    layers = torch.nn.Linear(3, 2), compiled(torch.nn.Linear(3, 2))
    assert kernelgate.check(*layers, inputs=torch.randn(4, 3), views=False).status is Status.PASSED


KERNELS = """\
import functools, torch

class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
    def forward(self, x):
        return x * self.factor

class Triple(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 3)

def narrow(x):
    return (x * 2).half()

WRONG = [Scale(3), Triple.apply, functools.partial(torch.mul, other=3), narrow]
"""


def test_a_saved_script_fails_for_any_kind_of_candidate(session, tmp_path, monkeypatch):
    (tmp_path / "my_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    for number, wrong in enumerate(importlib.import_module("my_kernels").WRONG):
        kernelgate.check(lambda x: x * 2, wrong, inputs=torch.randn(5), save=tmp_path / str(number))
    session.check(Source(PROBLEM), Source(model("return x + 1")), save=tmp_path / "4")
    script = """\
import runpy, sys
for number in range(5):
    try:
        runpy.run_path(f"{sys.argv[1]}/{number}/replay_default.py")
    except AssertionError as error:
        print(str(error).split()[0])
"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert said.split() == ["output:"] * 3 + ["output", "output:"]
