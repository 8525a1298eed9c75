"""`kernelgate fuzz` finds, shrinks and saves a failure, and later runs replay it."""

import json
import shutil
from contextlib import closing
from random import Random

import pytest
from workbench import SPEC, codes, model, write_spec

from kernelgate import Source, fuzz
from kernelgate.correctness.runner import CheckContext
from kernelgate.correctness.search.space import Space
from kernelgate.errors import InputError
from kernelgate.finds import Find
from kernelgate.pipeline.stages import Pipeline
from kernelgate.session import tasks
from kernelgate.session.options import Options
from kernelgate.settings import make_settings
from kernelgate.spec.finds import files_of, read_find, write_find
from kernelgate.spec.suite import load_problem

PLAIN = SPEC + "trials: 1\ndomain: {views: false, scales: {x: []}}\n"
RIGHT = "return x * self.weight"
# No probe has such a size.
AT_ONE_SIZE = model(f"{RIGHT} + (x.size(1) == 11)")
FIND = Find(case="small", probes={}, seed=5, sizes={"batch": 2, "dim": 11})


def run(task, spec, **options):
    """A search ends at its find, so its time limit plays no part."""
    options = Options(**{"device": "cpu", "seed": 1, "seconds": 300.0} | options)
    return task(tasks.Task(str(spec), None, options)).results[0]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    spec = write_spec(tmp_path_factory.mktemp("searched"), PLAIN, candidate=AT_ONE_SIZE)
    return spec, run(tasks.check, spec), run(tasks.fuzz, spec)


@pytest.fixture
def spec(searched, tmp_path):
    """A copy of the spec, with its find and the wrong kernel."""
    return shutil.copytree(searched[0].parent, tmp_path / "specs") / searched[0].name


def fix(spec):
    spec.with_name("candidate.py").write_text(model())


def test_a_failure_that_the_check_misses_is_shrunk_and_saved(searched):
    spec, checked, result = searched
    assert (checked.status, result.status) == ("passed", "incorrect")
    assert (result.search.find.sizes, result.search.find.probes) == ({"batch": 1, "dim": 11}, {})
    (file,) = files_of(spec)
    assert read_find(file).find == result.search.find
    assert f"--case small --trial {file.name} " in result.findings[0].reproduce


def test_a_check_under_another_seed_fails_until_the_kernel_is_fixed(spec):
    result = run(tasks.check, spec, seed=2)
    assert (result.status, codes(result)) == ("incorrect", ["wrong_value", "saved_find"])
    assert result.findings[1].file == str(*files_of(spec))
    fix(spec)
    result = run(tasks.check, spec, seed=2)
    assert (result.status, codes(result), result.finds[0].status) == ("passed", [], "passed")


def test_a_find_is_replayed_alone_and_at_other_sizes(spec):
    name = files_of(spec)[0].name
    assert run(tasks.check, spec, trial=name).status == "incorrect"
    result = run(tasks.check, spec, trial=name, trial_sizes={"dim": 12})
    assert (result.status, result.finds[0].status) == ("passed", "not_run")


def test_a_search_does_not_start_while_a_find_fails(spec, in_process):
    done = in_process("fuzz", spec, "--for", 300, "--device=cpu")
    assert (done.returncode, len(files_of(spec))) == (1, 1)
    assert "a failure must be fixed first" in done.stdout
    fix(spec)
    done = in_process("fuzz", spec, "--for", 0.001, "--device=cpu")
    assert (done.returncode, "1 of 1 saved find passed" in done.stdout) == (0, True)
    assert "scale: 1 draw passed" in done.stdout


def test_a_find_that_this_checkout_lacks_is_explained(spec, in_process):
    done = in_process("check", spec, "--case=small", "--trial=0123abcd.find", "--device=cpu")
    assert (done.returncode, "kernelgate history pull &&" in done.stderr) == (2, True)


def test_pytest_replays_the_finds_of_a_case_outside_its_suite(spec, kernelgate, tmp_path):
    other = "  small: {sizes: {batch: 16, dim: 24}, suites: [nightly]}\n  other: {"
    spec.write_text(PLAIN.replace("  small: {", other).replace("24}}", "24}, benchmark: false}"))
    done = kernelgate("run", "--device=cpu", "--seed=1", "--json=record.json")
    assert (done.returncode, "FAILED scale.yaml::check[scale.finds]" in done.stdout) == (1, True)
    (result,) = json.loads((tmp_path / "record.json").read_text())["results"]
    assert [one["status"] for one in (*result["cases"], *result["finds"])] == [
        "passed",
        "incorrect",
    ]


def test_a_pass_on_other_values_than_those_that_failed_is_reported(spec):
    fix(spec)
    spec.write_text(PLAIN.replace("float32, normal: {mean: 0", "float32, normal: {mean: 1"))
    assert codes(run(tasks.check, spec, trial=files_of(spec)[0].name)) == ["find_changed"]


def test_a_failure_that_needs_a_layout_and_special_values_keeps_just_those(tmp_path):
    spec = SPEC + "domain: {views: true, zero_rows: true, outliers: true}\n"
    wrong = model(f"{RIGHT} + (x.stride(1) == 2 and bool((x == 0).all(1).any()))")
    spec = write_spec(tmp_path, spec, candidate=wrong)
    probes = run(tasks.fuzz, spec).search.find.probes
    assert probes.keys() in ({"strided", "zero_rows"}, {"strided", "all_zeros"})
    assert run(tasks.check, spec, trial=files_of(spec)[0].name).status == "incorrect"


def test_a_crash_is_a_find(tmp_path):
    wrong = model(f"if x.size(1) > 1: os.abort()\n{RIGHT}")
    result = run(tasks.fuzz, write_spec(tmp_path, PLAIN, candidate=wrong))
    assert (result.status, result.search.find.sizes) == ("crashed", {"batch": 1, "dim": 2})


def test_a_failure_that_needs_earlier_calls_is_reported_and_not_saved(tmp_path):
    wrong = model(f"{RIGHT} + (next(calls) > 5)", top="calls = iter(range(999))")
    result = run(tasks.fuzz, spec := write_spec(tmp_path, PLAIN, candidate=wrong))
    assert (result.status, codes(result)[-1], files_of(spec)) == ("incorrect", "not_saved", [])


def test_finds_that_no_longer_fit_the_spec_are_bad_input(tmp_path, in_process):
    spec = write_spec(tmp_path, PLAIN)
    changes = {
        "case: unknown case": {"case": "smal"},
        "sizes.width: unknown size": {"sizes": {"width": 3}},
        "probes.nan: unknown probe": {"probes": {"nan": ""}},
    }
    for seed, change in enumerate(changes.values()):
        write_find(spec, FIND.model_copy(update={"seed": seed, **change}))
    done = in_process("check", spec, "--device=cpu")
    said = done.stdout + done.stderr
    assert done.returncode == 2
    for words in changes:
        assert words in said.replace("the find can no longer be replayed: ", "")


def test_the_finds_of_a_renamed_spec_are_not_forgotten_in_silence(spec):
    result = run(tasks.check, spec.rename(spec.with_name("renamed.yaml")), trial="0")
    assert (codes(result), result.findings[0].file) == (["not_replayed"], f"{spec}.finds")


@pytest.mark.parametrize("problem", [Source(SPEC, "scale.yaml"), abs])
def test_a_problem_without_a_folder_for_its_finds_is_refused(problem):
    with pytest.raises(InputError, match="a search needs the path"):
        fuzz(problem)


def test_a_damaged_find_stops_the_run(spec):
    files_of(spec)[0].write_text("version: 1\n")
    with pytest.raises(InputError, match=r"\.find:1: the key `case` is missing"):
        run(tasks.check, spec)


def test_draws_stay_within_what_the_spec_promises(tmp_path):
    domain = "domain: {smallest: {batch: 3}, multiple_of: {dim: 4}, views: false, nan: true}\n"
    text = SPEC + domain + "properties: {differentiable: [x]}\n"
    problem = load_problem(write_spec(tmp_path, text))
    with closing(Pipeline(problem, None, make_settings("cpu", 1, None, None))) as pipeline:
        space, random = Space(CheckContext(pipeline.pool, str), problem.cases["small"]), Random(0)
    draws = [space.draw(random) for _ in range(400)]
    draws += [space.draw_near(one, random) for one in draws]
    assert {one.sizes["batch"] for one in draws} == set(range(3, 21))
    assert {one.sizes["dim"] for one in draws} == set(range(4, 29, 4))
    names = {name for one in draws for name in one.probes}
    assert {"nan", "nan_bands", "later_calls", "strided_gradients"} <= names
    assert not names & {"outliers", "zero_rows", "strided", "second_backward", "empty_batch"}
    with_nan = (space.probe_for(one) for one in draws if "nan" in one.probes)
    assert len({one.trial.variation.values["x"].pattern.seed for one in with_nan}) > 10
