"""A real matrix, checked and timed."""

import json
import os
import statistics
import subprocess

import pytest
from workbench import SPEC, model, write_spec

from kernelgate.problem.definition import Trial
from kernelgate.record import Record
from kernelgate.spec import unused
from kernelgate.spec.suite import load_problem

SWEEP = SPEC.replace(
    "  small: {sizes: {batch: 16, dim: 24}}",
    "  sweep: {sizes: {dim: 8}, matrix: {batch: [4, 41, 42, 43, 44, 45]}}\n"
    "trials: 1\ndomain: {large_sizes: false}\n"
    "work: {bytes: 8 * batch * dim, operations: batch * dim}",
)


@pytest.fixture(scope="module")
def ran(tmp_path_factory, python):
    """The output and the result of a run in which five of six cases fail in the same way."""
    folder = tmp_path_factory.mktemp("sweep")
    spec = write_spec(folder, SWEEP, candidate=model("return x * self.weight + (len(x) > 20)"))
    words = ["run", spec, "--device", "cpu", "--json", "record.json", "--", "--junitxml=junit.xml"]
    done = subprocess.run(
        [python, "-m", "kernelgate", *words],
        cwd=folder,
        env=os.environ | {"CI": "true"},  # which makes pytest print more
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert (folder / "junit.xml").read_text().count("<failure") == 5
    record = Record.model_validate(json.loads((folder / "record.json").read_text()))
    return done.stdout, record.results[0]


def test_the_record_has_each_cases_place_and_work(ran):
    _, result = ran
    assert [case.matrix.values["batch"] for case in result.cases] == [4, 41, 42, 43, 44, 45]
    (timed,) = result.benchmarks
    assert (timed.matrix.name, timed.matrix.values) == ("sweep", {"batch": 4})
    assert (timed.work_bytes, timed.work_operations) == (256, 32)


def test_a_case_of_a_matrix_keeps_few_samples_with_the_same_median(ran):
    own = ran[1].benchmarks[0].timing("candidate")
    assert len(own.samples_us) == min(own.count, 51)
    assert statistics.median(own.samples_us) == pytest.approx(own.median_us, abs=1e-3)


def test_only_the_first_three_like_failures_are_shrunk(ran):
    failed = ran[1].cases[1:]
    assert [case.status for case in failed] == ["incorrect"] * 5
    assert ["shrunk" in case.findings[0].message for case in failed] == [True] * 3 + [False] * 2
    assert all(case.findings[0].reproduce for case in failed)


def test_run_prints_three_like_failures_and_counts_them_all(ran):
    said, _ = ran
    assert said.count("reproduce with") == said.count("FAILED") == 3
    assert "5 of the 6 cases of sweep have this finding" in said
    assert "2 more failed alike" in said
    assert "5 failed" in said
    assert "not timed: 5 incorrect" in said


def test_drawing_a_trial_does_not_go_through_the_other_cases(tmp_path, monkeypatch):
    problem, seen, tensors = load_problem(write_spec(tmp_path, SWEEP)), [], unused.tensors
    monkeypatch.setattr(unused, "tensors", lambda *given: seen.append(given) or tensors(*given))
    problem.draw(Trial("sweep-batch_4", 0, 0), "cpu")
    assert len(seen) <= 1
