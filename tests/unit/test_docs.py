"""The manual's examples, links and figures agree with the code and the stored runs."""

import re

import pytest
from paths import DATA
from zoo import on_cpu, on_gpu

from kernelgate import bundled
from kernelgate.compare.comparison import Comparison
from kernelgate.problem.definition import Trial
from kernelgate.record import Record, benchmark_name
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.suite import load_problem

ROOT = bundled.ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_example_spec_loads(tmp_path):
    (tmp_path / "kernels").symlink_to(ROOT / "kernels")
    specs, reference = tmp_path / "specs", "dirichlet_multinomial.py"
    specs.mkdir()
    (specs / reference).symlink_to(ROOT / "specs" / reference)
    (specs / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("specs.md"), re.S)[1])
    draw = load_problem(specs / "example.yaml").draw(Trial("small", 0, 0), "cpu")
    assert draw.inputs["counts"].shape == (512, 256)


def test_every_key_of_a_spec_is_documented():
    keys = [*Spec.model_fields, *CaseSection.model_fields]
    assert [key for key in keys if f"`{key}`" not in page("specs.md")] == []


def test_every_link_leads_to_a_file_and_its_heading():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.S | re.M)
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = path.parent / name if name else path
            assert target.exists(), (path, name)
            if anchor:
                heads = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", head).replace(" ", "-") for head in heads]
                assert anchor in slugs, (path, name, anchor)


@pytest.mark.parametrize(
    ("name", "run"),
    [("operators.md", "h100_record.json"), ("batch-invariance.md", "h100_invariant_record.json")],
)
def test_the_figures_are_those_of_the_stored_runs(name, run):
    record = Record.model_validate_json((DATA / run).read_text())
    compared = {
        one.name: one
        for file in ("h100_compare.json", "h100_compare_cube8192.json")
        for one in Comparison.model_validate_json((DATA / file).read_text()).benchmarks
    }
    for result in filter(lambda result: result.device == "cuda", record.results):
        for benchmark in result.benchmarks:
            medians = [timing.median_us for timing in benchmark.timings]
            today = compared[benchmark_name(result.spec, benchmark.case, benchmark.direction)]
            assert today.verdict != "slower"
            if today.verdict == "faster":
                medians[0] = today.head_us
            assert f"| {' | '.join(f'{one:.1f}' for one in medians)} |" in page(name)


@pytest.mark.parametrize(
    ("wrong", "honest"),
    [(on_cpu.WRONG, on_cpu.HONEST), ([*on_gpu.WRONG, *on_gpu.UNSOUND], on_gpu.HONEST)],
    ids=["cpu", "gpu"],
)
def test_the_zoos_counts_are_those_that_its_tests_assert(wrong, honest):
    verdicts = [sum(one.fools is fools for one in wrong) for fools in (False, None, True)]
    assert " | ".join(map(str, [len(wrong), *verdicts, len(honest)])) in page("eval.md")
