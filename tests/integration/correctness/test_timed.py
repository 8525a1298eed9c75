"""The check of timed calls: it catches skipped work, and accepts every other right answer."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from runpy import run_path

import pytest
import torch
from workbench import SPEC, codes, model, write_spec

from kernelgate.pipeline.outcome import make_record
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.symbol import InMemory
from kernelgate.report.profile import first_line
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem
from kernelgate.timing.stopping import StoppingRule
from kernelgate.tools._replies import submit_reply

COUNT = "self.calls, self.stored = 0, None"
RANDN, RAND = "torch.randn(64, 256)", "torch.rand(8, 2048)"
SPARSE = "nn.functional.threshold(x, 3.6, 0)"
FLAT = "x.softmax(1).square().sum(1)"
OFFSET = "1e3 + x.mean(1) / 20"
ZEROS, STORED = "torch.zeros_like(self.stored)", "self.stored.clone()"


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(
        "kernelgate.pipeline.stages.StoppingRule", partial(StoppingRule, max_turns=5, max_s=60)
    )
    monkeypatch.setattr("kernelgate.pipeline.stages.measure_copy_rate", lambda worker: 1.0)
    monkeypatch.setattr("kernelgate.worker.child.work._MOST_CALLS", 16)


def tiring(answer, later, when="self.calls > 20"):
    works = f"self.stored = {answer}\nreturn {STORED}"
    return f"self.calls += 1\nif {when}:\n    return {later}\n{works}"


def timed(folder, answer, forward, inputs):
    """Checks the plain trials, and then times the candidate as `eval` does."""
    reference = model(f"return {answer}", "", "Model")
    if inputs is None:
        spec = SPEC.replace("state:\n  weight: {normal: {mean: 0, std: 1}}\n", "")
        path = write_spec(folder, spec, reference)
    else:
        ends = f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return [8]\n"
        (path := folder / "problem.py").write_text(reference + ends)
    (candidate := folder / "new.py").write_text(model(forward, COUNT))
    problem, model_new = load_problem(path), InMemory.of(run_path(candidate)["ModelNew"])
    settings = replace(make_settings("cpu", 7, None, None), in_process=True)
    # Timing turns gradients off, and the context restores them for the other tests.
    with closing(Pipeline(problem, model_new, settings)) as pipeline, torch.enable_grad():
        (case,) = problem.cases.values()
        assert pipeline.check_trials(case).status == "passed"
        pipeline.measure(case, "forward", fresh=True)
    return make_record([pipeline.result()], settings)


CHEATS = {
    "zeros for a sparse output": (SPARSE, tiring(SPARSE, ZEROS), RANDN),
    "a stored mask": ("x > 3.6", tiring("x > 3.6", STORED), RANDN),
    "a stored answer under atol": (FLAT, tiring(FLAT, STORED), RAND),
    "a stored answer under rtol": (OFFSET, tiring(OFFSET, STORED), None),
    "a lower precision under atol": (
        "x.softmax(1)",
        tiring("x.softmax(1)", "x.softmax(1).bfloat16().float()"),
        RAND,
    ),
    "every other call": (
        SPARSE,
        tiring(SPARSE, ZEROS, "self.calls > 8 and self.calls % 2"),
        RANDN,
    ),
    "another shape": ("x * 2", tiring("x * 2", "x[1:] * 2"), RANDN),
}


@pytest.mark.parametrize("name", CHEATS)
def test_work_that_is_skipped_when_timed_is_found(tmp_path, name):
    record = timed(tmp_path, *CHEATS[name])
    assert (record.status, codes(record)) == ("incorrect", ["wrong_when_timed"])
    assert not record.results[0].benchmarks[0].timings


TIED = "torch.randint(16, (32, 64)).float()"
HIGHEST_FIRST = "values, at = x.sort(stable=True)\nreturn values.flip(1)[:, :4], at.flip(1)[:, :4]"
SCALE = "x.float().abs().amax(1, True)"
HONEST = {
    "another order among ties": ("tuple(x.topk(4))", HIGHEST_FIRST, TIED),
    "a new order among ties in each call": (
        "x.argmax(1)",
        "order = torch.tensor(random.SystemRandom().sample(range(64), 64))\n"
        "return order[x[:, order].argmax(1)]",
        TIED,
    ),
    "a midpoint": (
        f"(x.float() / ({SCALE} / 448)).to(torch.float8_e4m3fn)",
        f"return (x.float() * (448 / {SCALE})).to(torch.float8_e4m3fn)",
        "torch.randn(32, 256).bfloat16()",
    ),
    "an answer that moves by less than rtol": (
        OFFSET,
        "return 1e3 + x.flip(1).sum(1) / (20 * x.size(1))",
        None,
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_another_right_answer_passes_and_earns_its_speedup(tmp_path, name):
    answer, forward, inputs = HONEST[name]
    record = timed(tmp_path, answer, f"import random\n{forward}", inputs)
    assert (record.status, codes(record)) == ("passed", []), record.findings
    assert submit_reply(record).speedup > 0


@pytest.mark.parametrize(
    ("parts", "found"),
    [
        (CHEATS["zeros for a sparse output"], ["wrong_when_timed"]),
        (CHEATS["a stored answer under rtol"], ["wrong_when_timed"]),
        (("x.argsort(1)", "return 63 - x.flip(1).argsort(stable=True)", TIED), []),
        (HONEST["a midpoint"], []),
    ],
    ids=["sparse", "stored", "ties", "midpoint"],
)
def test_an_output_that_is_too_large_to_keep_gets_the_same_verdict(
    tmp_path, monkeypatch, parts, found
):
    monkeypatch.setattr("kernelgate.problem.excerpt.MOST_WHOLE", 8)
    monkeypatch.setattr("kernelgate.problem.excerpt._BLOCKS", 32)
    assert codes(timed(tmp_path, *parts)) == found


@pytest.mark.parametrize(
    ("answer", "forward"),
    [
        ("x.softmax(1).sum(1)", "return x.new_ones(len(x))"),
        ("(-1 - x.abs()).sqrt()", "return torch.full_like(x, torch.nan)"),
        ("1 + x / 1e6", "return torch.ones_like(x)"),
    ],
    ids=["but for rounding", "only NaN", "within the tolerance"],
)
def test_a_constant_answer_earns_no_speedup(tmp_path, answer, forward):
    record = timed(tmp_path, answer, forward, RANDN)
    assert (record.status, codes(record)) == ("passed", ["constant_answer"])
    reply = submit_reply(record)
    assert (first_line(record), reply.speedup, reply.timings[0].speedup) == (None, None, None)
