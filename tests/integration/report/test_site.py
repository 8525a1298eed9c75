"""The pages of the HTML report, read as text."""

import html
import json
import re
import subprocess
import sys
from urllib.parse import urldefrag

import nightly_runs
import pytest
import sweep_runs
from sites import (
    h100_site_fixture,  # noqa: F401
    on_gpu,
    real,
    red_site_fixture,  # noqa: F401
    site,
    spec_page,
    stepped,
    with_result,
)

from kernelgate.errors import InputError, MachineError


def text(path):
    markup = re.sub(r"<script.*?</script>|<[^>]*>", " ", path.read_text(), flags=re.S)
    return " ".join(html.unescape(markup).split())


def banner(path):
    return re.search(r'class="verdict (\w+)">\s*<h1>(.*)</h1>', path.read_text()).groups()


def failed(night):
    finding = {"code": "mismatch", "message": "it differs at [3, 17]", "reproduce": "do it again"}
    document = with_result(nightly_runs.record(night, {}), status="incorrect", findings=[finding])
    return document | {"status": "incorrect"}


def foreign(night, names):
    entries = [{"name": name, "fullname": name, "stats": {"median": 1e-3}} for name in names]
    return {"datetime": f"2026-01-{night + 1:02}T00:00:00", "benchmarks": entries}


def test_a_regression_comes_first_with_its_commits(red_site):
    said = text(red_site)
    assert "1 open regression" in said
    assert said.index("op-slow +") < said.index("Night 19") < said.index("Night 20")
    assert said.index("kernelgate bisect") < said.index("of the limit")


def test_a_kernel_is_shown_beside_its_baselines_and_the_copy_rate(tmp_path):
    document = real("h100_record")
    benchmark = document["results"][0]["benchmarks"][2]
    own, *rivals = (timing["median_us"] for timing in benchmark["timings"])
    share = benchmark["moved_bytes"] / benchmark["copy_rate_gb_per_s"] / 1e3 / own
    index = site(tmp_path, [document])
    row = re.search(r" tall (\S+) µs (\S+)\W (\S+)\W (\d+)% copy", text(index))
    expected = [own, *(rival / own for rival in rivals), share * 100]
    assert list(map(float, row.groups())) == pytest.approx(expected, rel=0.01)
    assert "Nothing is red" in text(index)
    assert "Roofline of 15 benchmarks not run : the run took no profiles" in text(index)
    assert 'class="chart' not in index.read_text()


def test_a_profiled_spec_has_its_roof_stalls_and_accuracy(red_site):
    said = text(spec_page(red_site, "dirichlet_problem"))
    assert "0.094% roof" in said
    assert "It is bound by too little parallel work" in said
    assert "long_scoreboard waiting for data from global or local memory 29%" in said
    assert re.search(r"default passed output \d+ not recorded 2\.\de-03 1\.\de-03", said)


def test_what_was_not_measured_gives_its_reason(tmp_path):
    document = real("h200_eval_record")
    benchmark = document["results"][0]["benchmarks"][0]
    benchmark["timings"].append({"contender": "compile", "reason": "no compiler"})
    missing = [{"figure": f, "reason": "no permission"} for f in ("stalls", "roofline")]
    benchmark["profiles"] = [{"contender": "candidate", "missing": missing}]
    said = text(spec_page(site(tmp_path, [document]), "dirichlet_problem"))
    assert "compile not run : no compiler" in said
    assert "Stalls not run : no permission" in said
    assert "Roofline of 1 benchmark not run : no permission" in said


def test_a_failed_spec_is_red_until_it_passes_on_that_gpu(tmp_path):
    said = text(site(tmp_path, [failed(0)]))
    assert "1 failed spec" in said
    assert "it differs at [3, 17] do it again" in said
    skipped = with_result(nightly_runs.record(1, {}), status="not_run")
    skipped["results"] += with_result(nightly_runs.record(1, {"a": 1}), spec="other")["results"]
    assert re.search("1 failed spec .* 1 spec not run", text(site(tmp_path, [skipped])))
    site(tmp_path, [on_gpu(failed(1), "A100")])
    assert "1 failed spec" in text(
        site(tmp_path, [on_gpu(nightly_runs.record(2, {"a": 1}), "A100")])
    )
    said = text(site(tmp_path, [nightly_runs.record(3, {"a": 1})]))
    assert "failed spec" not in said
    assert "1 unchecked spec" in said  # `other`, which has missed a night


def test_a_failure_on_a_gpu_that_left_a_week_ago_is_not_red(tmp_path):
    documents = [failed(0), on_gpu(nightly_runs.record(9, {"a": 1}), "A100")]
    index = site(tmp_path, documents)
    assert banner(index) == ("amber", "Nothing is red on the devices in use")
    assert "op failed on NVIDIA H100 80GB HBM3, where it has not run since" in text(index)


def test_damaged_files_are_named_and_the_rest_is_shown(tmp_path):
    nightly_runs.add(tmp_path / "history", nightly_runs.record(0, {"a": 123}))
    path = nightly_runs.add(tmp_path / "history", nightly_runs.record(1, {"a": 456}))
    first, second = path.read_bytes().splitlines()
    path.write_bytes(b"%s\n%s\n" % (first, b"x" * len(second)))
    (tmp_path / "history/cut.jsonl").write_text("{")
    said = text(site(tmp_path))
    assert "123 µs" in said
    assert "cut.jsonl:1" in said
    assert f"{path.name}:2" in said
    assert banner(site(tmp_path)) == ("amber", "2 unreadable runs")
    assert banner(spec_page(site(tmp_path), "op"))[0] == "amber"


def not_run(night):
    return with_result(nightly_runs.record(night, {}), status="not_run") | {"status": "not_run"}


def steady(count, first=0, time_us=100, **more):
    return [nightly_runs.record(n, {"a": time_us}, **more) for n in range(first, first + count)]


def on_another_gpu(documents):
    return [on_gpu(document, "A100") for document in documents]


INTERRUPT = {"status": "not_run", "findings": [{"code": "machine_fault", "message": "interrupted"}]}
SKIPPED_CASE = [{"name": "large", "status": "not_run"}]
DOUBTS = {
    "a slow last night": ([*steady(5), *steady(1, 5, 200)], "1 large slowdown"),
    "a slower machine": ([*steady(8), *steady(8, 8, 200, eager_us=400)], "1 large slowdown"),
    "a slower GPU": ([*steady(2), *on_another_gpu(steady(2, 2, 200))], "1 large slowdown"),
    "a night on which nothing ran": ([*steady(2), not_run(2)], "1 unchecked spec"),
    "a skipped case": ([with_result(*steady(1), cases=SKIPPED_CASE)], "1 unchecked spec"),
    "a spec that is gone": ([*steady(1), with_result(*steady(1, 9), spec="b")], "1 unchecked spec"),
    "a spec that missed a night": (
        [*steady(2), *(with_result(nightly_runs.record(n, {"b": 1}), spec="b") for n in range(3))],
        "1 unchecked spec",
    ),
    "a failed spec that was removed": (
        [failed(0), with_result(*steady(1, 9), spec="b")],
        "1 unchecked spec",
    ),
    "an interrupted run": ([steady(1)[0] | INTERRUPT], "1 failed run"),
}


@pytest.mark.parametrize(("documents", "said"), DOUBTS.values(), ids=DOUBTS)
def test_the_banner_is_amber_for_what_was_not_judged(tmp_path, documents, said):
    index = site(tmp_path, documents)
    assert banner(index) == ("amber", said)
    assert banner(spec_page(index, "op"))[0] == "amber"


@pytest.mark.parametrize(
    "documents",
    [
        steady(3),
        [*steady(5), *steady(1, 5, 200), *steady(1, 6)],
        [*steady(5), *steady(1, 5, 200, batch=16)],
        [*steady(8), *steady(8, 8, 200, eager_us=400), *steady(1, 50, 200, eager_us=400)],
    ],
    ids=["a young history", "a bad night before", "larger sizes", "a machine that slowed long ago"],
)
def test_the_banner_is_green_without_a_doubt(tmp_path, documents):
    assert banner(site(tmp_path, documents)) == ("green", "Nothing is red")


@pytest.mark.parametrize(
    ("shares", "shown"),
    [
        ((0.1, 0.62), "62%"),
        ((0.5, 1.001), "101%"),
        ((1e-9, 0), "<0.1%"),
        ((0.1, None), "not recorded"),
    ],
)
def test_accuracy_shows_the_share_of_the_tolerance_in_the_worst_trial(tmp_path, shares, shown):
    document = real("h200_eval_record")
    for index, trial in enumerate(document["results"][0]["cases"][0]["trials"]):
        trial["outputs"][0]["tolerance_share"] = shares[index == 1]
    said = text(spec_page(site(tmp_path, [document]), "dirichlet_problem"))
    assert re.search(rf"output \d+ {shown} 2\.\de-03", said)


def test_another_projects_benchmarks_go_by_their_test_file(tmp_path):
    names = ["tests/test_x.py::test_a[1-2]", "alone"]
    index = site(tmp_path, [foreign(night, names) for night in range(3)])
    said = text(spec_page(index, "tests-test_x-py"))
    assert "test_a[1-2] 1,000 µs" in said
    for figure in ("Hardware limit", "Stalls", "Accuracy"):
        assert f"{figure} not run : pytest-benchmark saves only times" in said
    assert "alone" in text(spec_page(index, "other-benchmarks"))


def test_every_name_gets_a_file_and_every_link_a_target(tmp_path):
    specs = ["Op", "op", "../../up", "x" * 999, "索引", "index", "a/b", "a-b", "nul\0"]
    documents = [with_result(nightly_runs.record(n, {"a": 1}), spec=s) for n, s in enumerate(specs)]
    nightly_runs.add(tmp_path / "history", documents[0])
    (tmp_path / "history/\udcff.jsonl").write_text("{")
    index = site(tmp_path, documents)
    pages = list(index.parent.glob("specs/*"))
    assert len({page.name.lower() for page in pages}) == len(specs)
    assert_links_lead_somewhere(index)


def assert_links_lead_somewhere(index):
    for page in [index, *index.parent.glob("specs/*")]:
        for link in re.findall(r'(?:href|src)="(?!data:)([^"]*)"', page.read_text()):
            file, anchor = urldefrag(link)
            target = page.parent / file if file else page
            assert target.is_file()
            assert not anchor or f'id="{anchor}"' in target.read_text()


def test_a_large_matrix_is_one_row_and_its_benchmarks_have_pages_of_their_own(tmp_path):
    points = sweep_runs.grid(n=[1000 * k for k in range(1, 41)], dtype=["fp16", "bf16", "fp32"])

    def status(values):
        return "incorrect" if values["dtype"] == "fp32" else "passed"

    nights = [sweep_runs.document(points, status, n, stepped(n, 8) / 100) for n in range(12)]
    index = site(tmp_path, nights)
    assert re.search(r"sweep 80 slower 3\.\d+ µs to 46\.\d µs", text(index))
    said = text(page := spec_page(index, "op"))
    assert "40 of the 120 cases of sweep have this finding" in said
    assert "80 cases of sweep passed out 80 25%" in said
    assert "40 cases of sweep incorrect out 40 30.0" in said
    cards = [path.read_text().count("chart trend") for path in index.parent.glob("specs/sweep-*")]
    assert (sorted(cards), page.read_text().count("chart trend")) == ([30, 50], 0)
    assert_links_lead_somewhere(index)


@pytest.mark.parametrize(
    ("bounds", "shown"),
    [
        ({}, "atol 0.0001, rtol 0.0001"),
        ({"relative_rms": 0.005, "atol": 0.25, "rtol": 0.25}, "relative RMS 0.005"),
        ({"steps": 1, "atol": 0, "rtol": 0}, "1 step"),
        ({"steps": 2, "rtol": 0}, "2 steps or atol 0.0001, rtol 0"),
    ],
)
def test_accuracy_names_the_bound_that_applied(tmp_path, bounds, shown):
    document = sweep_runs.document([{"n": 1}])
    document["results"][0]["cases"][0]["trials"][0]["outputs"][0].update(bounds)
    assert f"not run {shown} From" in text(spec_page(site(tmp_path, [document]), "op"))


@pytest.mark.parametrize(
    ("truth", "note"), [("mixed", "is not all float64"), ("reference", "is the reference's own")]
)
def test_accuracy_says_when_the_truth_was_not_float64(tmp_path, truth, note):
    document = sweep_runs.document([{"n": 1}, {"n": 2}])
    document["results"][0]["cases"][1]["trials"][0].update(truth=truth, truth_reason="it casts")
    said = text(spec_page(site(tmp_path, [document]), "op"))
    assert "sweep-n_1 passed" in said
    assert f"sweep-n_2 {truth} truth passed" in said
    assert re.search(f"The truth {note}[^.]*: it casts", said)


def test_a_new_report_replaces_only_its_own_files(tmp_path):
    index = site(tmp_path, [nightly_runs.record(0, {"a": 1})])
    stale = spec_page(index, "op")
    theirs = [index.parent / name for name in ("notes.txt", "specs/op.yaml", "specs/copy.html")]
    for path in theirs:
        path.write_bytes(stale.read_bytes())
    next((tmp_path / "history").iterdir()).unlink()
    site(tmp_path, [with_result(nightly_runs.record(1, {"a": 1}), spec="new")])
    assert not stale.exists()
    assert spec_page(index, "new")
    assert all(path.exists() for path in theirs)


@pytest.mark.parametrize("name", ["site", "site/index.html", "site/specs", "site/assets/site.css"])
def test_a_file_of_the_users_is_never_overwritten(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="another folder"):
        site(tmp_path, [nightly_runs.record(0, {"a": 1})])
    assert path.read_text() == "mine"
    assert {file for file in tmp_path.glob("site/**/*") if file.is_file()} <= {path}


def test_a_folder_that_cannot_be_made_is_the_machines_fault(tmp_path):
    with pytest.raises(MachineError, match="cannot be written"):
        site(tmp_path, [nightly_runs.record(0, {"a": 1})], out="x" * 999)


def test_it_does_not_import_torch():
    code = "import sys, kernelgate.report.site; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_page_calls_the_commits_good_and_bad(red_site):
    good, bad = (nightly_runs.commit_id(night)[:10] for night in (19, 20))
    for page in (red_site, spec_page(red_site, "op")):
        assert f"good {good} Night 19 bad {bad} Night 20" in text(page)
    assert f"{good}..{bad} (good..bad)" in text(spec_page(red_site, "op"))


def test_the_roofline_puts_a_kernel_above_its_reference_by_its_speed_up(h100_site):
    page = spec_page(h100_site, "matmul").read_text()
    chart = json.loads(re.search(r'"chart roofline".*?json">(.*?)</script>', page)[1])
    reference, kernel = (one for one in chart["data"] if one.get("name") == "bf16_m16")
    assert kernel["y"][0] / reference["y"][0] == pytest.approx(1.08, abs=0.005)
    assert kernel["y"][0] == pytest.approx(2 * 16 * 4096 * 4096 / 16.2e6, rel=0.01)
    assert kernel["x"][0] == pytest.approx(reference["x"][0], rel=0.02)
    assert "executes 4.00\N{MULTIPLICATION SIGN} the useful operations" in kernel["text"][0]
