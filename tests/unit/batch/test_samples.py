"""pass@k, the best sample of each problem, and the causes of failure."""

from itertools import combinations
from pathlib import Path

import pytest
from batches import line

from kernelgate.batch.job import Job
from kernelgate.batch.manifest import Entry
from kernelgate.batch.samples import Samples, by_problem
from kernelgate.batch.score import Score, score
from kernelgate.session.options import Options

PASS, FAIL, LOST = line(speedup=1.2), line("incorrect", code="mismatch"), line("not_run")


def score_of(*problems):
    return score([one if isinstance(one, Samples) else Samples(one) for one in problems], 0, 1)


@pytest.mark.parametrize("passes", range(8))
def test_pass_at_k_is_the_share_of_all_draws_of_k_that_hold_a_pass(passes):
    total = score_of([PASS] * passes + [FAIL] * (7 - passes))
    assert list(total.pass_at_k) == ["1", "2", "5", "7"]
    for k, found in total.pass_at_k.items():
        draws = list(combinations(range(7), int(k)))
        assert found == pytest.approx(sum(min(draw) < passes for draw in draws) / len(draws))


def test_a_problem_with_fewer_than_k_samples_counts_as_zero_and_the_score_says_so():
    total = score_of([PASS], [PASS, FAIL])
    assert total.pass_at_k == {"1": 0.75, "2": 0.5}
    assert [finding.code for finding in total.findings] == ["few_samples"]


def test_a_sample_that_did_not_run_or_is_missing_scores_as_one_that_failed():
    failed = score_of([PASS, FAIL], [FAIL, FAIL])
    lost = score_of([PASS, LOST], [LOST, LOST])
    missing = score_of(Samples([PASS], missing=1), Samples([], missing=2))
    for total in (failed, lost, missing):
        assert (total.pass_at_k, total.best_fast_p["1"]) == ({"1": 0.25, "2": 0.5}, 0.5)
    assert "3 of 4 samples have no file" in missing.findings[0].message
    assert score_of([LOST]).pass_at_k == score_of([LOST]).best_fast_p == {}


def test_the_best_sample_is_the_fastest_that_passed():
    total = score_of([PASS, line(speedup=2), FAIL], [line()], [line("crashed", 9)], [PASS])
    assert total.best_fast_p == {"0": 0.75, "0.5": 0.5, "0.8": 0.5, "1": 0.5, "1.5": 0.25, "2": 0}


def test_failures_are_counted_by_cause_with_the_most_common_first():
    total = score_of([PASS, line("crashed", code="signal", name="b"), FAIL], [FAIL, LOST])
    assert [tuple(one.model_dump().values()) for one in total.failures] == [
        ("incorrect", "mismatch", 2, "a"),
        ("crashed", "signal", 1, "b"),
        ("not_run", "not_checked", 1, "a"),
    ]


def test_samples_share_a_problem_if_they_have_its_file_and_dtype():
    named = [("/p.py", None), ("/x/../p.py", None), ("/p.py", "float16"), ("/q.py", None)]
    jobs = [Job(Entry("", Path(path), Path(), dtype), Options()) for path, dtype in named]
    found = by_problem(jobs, [PASS] * 4, {Path("/q.py"): 3, Path("/r.py"): 3})
    assert [(len(one.lines), one.missing) for one in found] == [(2, 0), (1, 0), (1, 2), (0, 3)]


def test_a_score_without_the_optional_keys_opens():
    optional = {"problems", "pass_at_k", "best_fast_p", "failures"}
    text = score_of([PASS]).model_dump_json(exclude=optional)
    assert Score.model_validate_json(text).model_dump_json(exclude_unset=True) == text
