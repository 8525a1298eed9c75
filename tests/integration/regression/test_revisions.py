"""`compare` and `bisect` on revisions of a candidate that sleeps, so that its time is known."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from repository import Git
from typer.testing import CliRunner
from workbench import SPEC, model

from kernelgate.cli import app
from kernelgate.compare.dependencies import DependencyGraph
from kernelgate.git import Repository
from kernelgate.pipeline.stages import Pipeline
from kernelgate.record import not_run

YAML, CANDIDATE, ACCEPTED = "specs/scale.yaml", "kernel/model.py", "accepted-regressions.txt"
BASE_SPEC = SPEC.replace("candidate.py", "../kernel/model.py") + "trials: 1\n"


def sleeping(ms, forward="return x * self.weight", top=""):
    return model(f"time.sleep({ms} / 1000)\n{forward}", top=top)


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rounds in ("_ROUNDS_TO_PASS", "_ROUNDS_IN_DOUBT"):  # no extra rounds on a busy machine
        monkeypatch.setattr(f"kernelgate.compare.sequence.{rounds}", 4)
    git = Git(tmp_path)
    files = {YAML: BASE_SPEC, "specs/scale.py": model(name="Model"), CANDIDATE: sleeping(0.3)}
    git.commit(files | {".gitignore": "out.*\n__pycache__/\n"})
    return git


def run(*words):
    done = CliRunner().invoke(app, [*words, "--json=out.json", "--device=cpu"])
    return done.exit_code, json.loads(Path("out.json").read_text())


def verdicts(said):
    return {one["name"]: one["verdict"] for one in said["benchmarks"]}


def findings(said):
    return {one["code"]: one for one in said["findings"]}


@contextmanager
def untouched(git):
    def state():
        return (git.root / ".git/index").read_bytes(), git("for-each-ref"), git("worktree", "list")

    before, edits = state(), (git.root / CANDIDATE).read_text()
    yield
    assert (state(), (git.root / CANDIDATE).read_text()) == (before, edits)


def test_an_edit_that_is_not_committed_is_timed_and_left_as_it_is(git):
    git.write({CANDIDATE: sleeping(6)})
    with untouched(git):
        code, said = run("compare", "main")
    assert (code, said["status"], verdicts(said)) == (1, "rejected", {"scale-small": "slower"})
    assert said["head"]["commit"]["dirty"]
    assert "a first measurement gave" in said["benchmarks"][0]["note"]


def test_the_merge_base_hides_what_the_other_branch_did_since(git):
    git("branch", "topic")
    git.commit({CANDIDATE: sleeping(6)})
    git("switch", "--quiet", "topic")
    git.commit({"README.md": "Words", "kernel/NOTES.md": "Words", "tests/test_it.py": "import os"})
    code, said = run("compare", "--merge-base", "main", "topic")
    assert (code, verdicts(said)) == (0, {"scale-small": "skipped"})
    assert verdicts(run("compare", "main", "topic")[1]) == {"scale-small": "faster"}


def test_all_times_a_revision_against_itself(git):
    code, said = run("compare", "HEAD", "HEAD", "--all", "--threshold=200")
    assert (code, said["benchmarks"][0]["rounds"]) == (0, 4)


LOGS_ITS_PROCESS = """
def log(event):
    with open({path!r}, "a") as file:
        print(event, os.getpid(), file=file)

log("import")
with open({path!r}) as lines:
    pids = {{line.split()[1] for line in lines}}
if sum(os.path.exists(f"/proc/{{pid}}") for pid in pids) > 2:
    log("crowded")
"""


def test_a_spec_is_checked_in_the_workers_that_built_it_and_they_end_before_the_next(git):
    top = LOGS_ITS_PROCESS.format(path=str(log := git.root / "out.log"))
    candidate = sleeping(0.3, "log('call')\nreturn x * self.weight", top)
    unchanged = {"specs/a.yaml": BASE_SPEC.replace("kernel/", "a/"), "a/model.py": model(top=top)}
    git.commit(unchanged | {"specs/z.yaml": BASE_SPEC.replace("kernel/", "z/")})
    git.commit({CANDIDATE: candidate, "z/model.py": candidate})
    git.commit({"kernel/notes.txt": "", "z/notes.txt": ""})
    code, said = run("compare", "HEAD~", "HEAD", "--threshold=200")
    assert (code, verdicts(said)["a-small"]) == (0, "skipped")
    events = [line.split() for line in log.read_text().splitlines()]
    imported, called, crowded = (
        {pid for event, pid in events if event == kind} for kind in ("import", "call", "crowded")
    )
    assert (len(imported - called), crowded) == (2, set())  # those two built the skipped spec


@pytest.mark.parametrize("installed", ["src", ".venv/site-packages"])
def test_an_installed_package_is_taken_from_each_revision(git, monkeypatch, installed):
    on_path = f"import sys; sys.path.append({str(git.root / installed)!r})\n"
    reference = on_path + model(name="Model", top="import pace.settings")
    candidate = sleeping("pace.settings.MS", top="import pace.settings")
    package = {"pace/__init__.py": "from . import _version", "pace/settings.py": "MS = 0.3"}
    git.write({f"{installed}/{name}": text for name, text in package.items()})
    git.write({f"{installed}/pace/_version.py": "", ".gitignore": "_version.py\n.venv\n*.pyc"})
    files = {f"src/{name}": text for name, text in package.items()}
    git.commit(files | {"specs/scale.py": reference, CANDIDATE: candidate})
    git.write({"src/pace/settings.py": "MS = 6.00"})
    monkeypatch.setattr("sys.path", [*sys.path])
    assert verdicts(run("compare", "HEAD")[1]) == {"scale-small": "slower"}


def test_new_names_hide_no_slowdown(git):
    renamed = {YAML: None, "specs/other.yaml": BASE_SPEC.replace("small:", "tiny:")}
    git.commit(renamed | {CANDIDATE: sleeping(6)})
    code, said = run("compare", "HEAD~", "HEAD")
    assert (code, verdicts(said)) == (1, {"other-tiny": "slower"})
    assert findings(said)["changed_benchmark"]["message"] == "other-tiny: it was named scale-small"


def test_sources_that_the_candidate_does_not_compile_are_named(git):
    git.commit({"csrc/kernel.cu": ""})
    said = run("compare", "HEAD~", "HEAD", "--threshold=200")[1]
    assert findings(said)["not_built"]["message"].endswith("csrc/kernel.cu")


def test_a_line_accepts_the_slowdown_of_its_own_change_and_no_later_one(git):
    git.commit({CANDIDATE: sleeping(3), ACCEPTED: "scale-small time +9000%: it rests"})
    code, said = run("compare", "HEAD~", "HEAD")
    assert (code, findings(said)["slower"]["severity"]) == (0, "warning")
    assert findings(said)["slower"]["message"].endswith("Accepted: it rests")
    git.commit({CANDIDATE: sleeping(15)})
    assert run("compare", "HEAD~", "HEAD")[0] == 1


def errors(said):
    return [one["code"] for one in said["findings"] if one["severity"] == "error"]


def test_an_uncommitted_rename_into_a_subfolder_with_new_sizes_hides_no_slowdown(git):
    spec = BASE_SPEC.replace("../kernel/", "../../moved/").replace("scale.py", "plain.py")
    spec = spec.replace("small: {sizes: {batch: 16", "tiny: {sizes: {batch: 17")
    git.write({YAML: None, CANDIDATE: None, "specs/scale.py": None, "moved/model.py": sleeping(6)})
    git.write({"specs/sub/other.yaml": spec, "specs/sub/plain.py": model(name="Model")})
    objects = git("count-objects")
    code, said = run("compare", "HEAD", "--spec=other")
    assert (code, verdicts(said), errors(said)) == (1, {"other-tiny": "slower"}, ["slower"])
    assert (said["benchmarks"][0]["base_name"], git("count-objects")) == ("scale-small", objects)


def test_a_new_case_is_timed_if_base_can_run_it(git):
    git.commit({CANDIDATE: sleeping(0.3, "assert x.shape[0] < 500; return x * self.weight")})
    cases = "  more: {sizes: {batch: 200, dim: 24}}\n  fixed: {sizes: {batch: 999, dim: 24}}\n"
    cases += "  huge: {sizes: {batch: 9999, dim: 24}, needs_gpu: true}\ntrials:"
    git.write({YAML: BASE_SPEC.replace("trials:", cases)})
    git.write({CANDIDATE: sleeping("(6 if x.shape[0] > 99 else 0)")})
    code, said = run("compare", "HEAD")
    assert (code, errors(said)) == (1, ["slower"])
    found = verdicts(said)
    assert [found[f"scale-{one}"] for one in ("more", "fixed", "huge")] == ["slower", "new", "new"]


def test_a_machine_fault_in_base_does_not_excuse_a_new_case(git, monkeypatch):
    def check_trials(self, case, original=Pipeline.check_trials):
        in_base = git.root not in self.candidate.resolve().parents
        lost = not_run("machine_fault", "the GPU was lost")
        return lost if in_base and case.name == "more" else original(self, case)

    monkeypatch.setattr(Pipeline, "check_trials", check_trials)
    more = "  more: {sizes: {batch: 200, dim: 24}}\ntrials:"
    git.write({YAML: BASE_SPEC.replace("trials:", more)})
    code, said = run("compare", "HEAD")
    assert (code, verdicts(said)["scale-more"]) == (3, "not_run")


@pytest.mark.parametrize("spec", [None, BASE_SPEC.replace("candidate:", "# candidate:")])
def test_a_spec_that_is_no_longer_run_fails_until_its_suggested_line_accepts_that(git, spec):
    git.write({YAML: spec})
    code, said = run("compare", "HEAD")
    assert (code, errors(said)) == (1, ["removed_benchmark"])
    assert "`scale removed: the reason`" in said["findings"][0]["message"]
    git.write({ACCEPTED: "scale removed: nothing calls it"})
    assert run("compare", "HEAD")[0] == 0


def test_a_looser_tolerance_fails_until_a_line_accepts_it(git):
    git.write({YAML: BASE_SPEC.replace("atol: 1e-4", "atol: 1e-2")})
    code, said = run("compare", "HEAD", "--threshold=900")
    assert (code, errors(said)) == (1, ["loosened_tolerance"])
    git.write({ACCEPTED: "scale tolerance: it sums in another order"})
    assert run("compare", "HEAD", "--threshold=900")[0] == 0


def test_a_base_that_only_a_stricter_spec_finds_wrong_is_still_timed(git):
    rough = sleeping(0.3, "return x * self.weight * (1 + 1e-5)")
    git.commit({CANDIDATE: rough})
    git.write({YAML: BASE_SPEC.replace("1e-4", "1e-6"), CANDIDATE: sleeping(6)})
    code, said = run("compare", "HEAD")
    assert (code, errors(said)) == (1, ["slower"])


def test_a_reference_that_is_changed_to_match_the_kernel_needs_a_line(git):
    wrong = "return x * self.weight + 1"
    git.write({"specs/scale.py": model(wrong, name="Model"), CANDIDATE: sleeping(0.3, wrong)})
    code, said = run("compare", "HEAD", "--threshold=900")
    assert (code, "loosened_checks" in errors(said)) == (1, True)


@pytest.mark.parametrize("edit", ["", "properties: {deterministic: true}"])
def test_a_changed_helper_of_the_reference_needs_a_line(git, monkeypatch, edit):
    monkeypatch.delitem(sys.modules, "bias", raising=False)
    monkeypatch.setattr("sys.path", [*sys.path])
    reference = model("return x * self.weight + BIAS", name="Model", top="from bias import BIAS")
    git.commit({"specs/scale.py": reference, "specs/bias.py": "BIAS = 0"})
    git.write({"specs/bias.py": "BIAS = 1.0", CANDIDATE: sleeping(6, "return x * self.weight + 1")})
    git.write({YAML: BASE_SPEC + edit})
    code, said = run("compare", "HEAD")
    assert (code, verdicts(said)) == (1, {"scale-small": "slower"})
    assert "loosened_checks" in errors(said)


def test_a_kernel_is_timed_though_its_spec_could_not_be_read_in_base(git):
    git.commit({YAML: BASE_SPEC + "  : ["})
    git.write({YAML: BASE_SPEC, CANDIDATE: sleeping(6)})
    assert verdicts(run("compare", "HEAD")[1]) == {"scale-small": "slower"}


def test_a_library_that_both_sides_would_load_from_the_working_tree_is_no_pass(git):
    library = git.root / "out.so"
    loading = sleeping(0, top=f"import ctypes; ctypes.CDLL({str(library)!r})")
    git.commit({CANDIDATE: loading, "csrc/kernel.c": "int a;"})
    git.write({"csrc/kernel.c": "int b;"})
    subprocess.run(["cc", "-shared", "-o", library, "csrc/kernel.c"], check=True)
    code, said = run("compare", "HEAD", "--threshold=900")
    assert (code, "for one revision only" in said["findings"][0]["message"]) == (3, True)


def test_a_larger_error_is_a_regression_though_it_is_within_the_tolerance(git):
    git.commit({CANDIDATE: sleeping(0.3, "return x * self.weight * (1 + 1e-5)")})
    code, said = run("compare", "HEAD~", "HEAD", "--threshold=200")
    assert (code, list(findings(said))) == (1, ["larger_error"])


def test_a_wrong_head_fails_with_its_place_in_the_working_tree(git):
    git.commit({CANDIDATE: sleeping(0, "return x * self.wieght")})
    code, said = run("compare", "HEAD~", "HEAD")
    assert (code, verdicts(said)) == (1, {"scale-small": "not_run"})
    assert (said["findings"][0]["file"], said["findings"][0]["line"]) == (CANDIDATE, 11)


@pytest.mark.parametrize(
    "base",
    [
        sleeping(0, "return x"),
        sleeping(0, "raise RuntimeError('oops')"),
        sleeping(0, top="import absent"),
        "def",
        sleeping(0, "return x * float('nan')"),
        None,
    ],
    ids=["wrong", "crashes", "does not import", "does not compile", "NaN", "was not committed"],
)
def test_the_change_that_repairs_base_passes_with_a_warning(git, base):
    git.commit({CANDIDATE: base})
    git.write({CANDIDATE: sleeping(0, "return x * self.weight * (1 + 1e-6)")})
    code, said = run("compare", "HEAD")
    assert (code, findings(said)["broken_base"]["severity"]) == (0, "warning")


READS = "open(os.path.dirname(__file__) + '/out.bin')"
NEEDS = "assert len([n for n in os.listdir(os.path.dirname(__file__)) if 'out' in n])"


@pytest.mark.parametrize(
    ("base", "head", "spec"),
    [
        (NEEDS, NEEDS, ""),
        (READS, "", ""),
        (READS, READS, "properties: {deterministic: true}"),
        ("", "raise RuntimeError('x must be a CUDA tensor')", ""),
    ],
    ids=["both need an ignored file", "only base does", "with a new spec", "head needs a GPU"],
)
def test_a_change_that_goes_untimed_is_no_pass_whatever_is_skipped(git, base, head, spec):
    idle = {"specs/idle.yaml": BASE_SPEC.replace("kernel/", "idle/"), "idle/model.py": model()}
    git.commit(idle | {CANDIDATE: sleeping(0, top=base), "kernel/out.bin": ""})
    git.write({CANDIDATE: sleeping(6, top=head), YAML: BASE_SPEC + spec})
    code, said = run("compare", "HEAD")
    assert (code, errors(said), verdicts(said)["idle-small"]) == (3, ["not_compared"], "skipped")


def test_base_gets_the_ignored_data_without_which_it_would_take_a_slower_path(git):
    tuned = "TUNED = os.path.exists(os.path.dirname(__file__) + '/../tables/out.json')"
    git.commit({CANDIDATE: sleeping("(0.3 if TUNED else 20)", top=tuned), "tables/out.json": ""})
    git.write({CANDIDATE: sleeping("(6 if TUNED else 20)", top=tuned)})
    assert verdicts(run("compare", "HEAD")[1]) == {"scale-small": "slower"}


def test_a_change_to_a_kernel_that_needs_a_missing_gpu_is_not_run(git):
    git.commit({YAML: BASE_SPEC + "device: cuda"})
    git.write({CANDIDATE: sleeping(6)})
    code, said = run("compare", "HEAD")
    assert (code, errors(said), "needs_gpu" in findings(said)) == (3, [], True)


def test_a_cancelled_comparison_leaves_no_copy_and_no_earlier_verdict(git, tmp_path):
    git.commit({CANDIDATE: sleeping(0, top="os.kill(int(open('out.pid').read()), 15)")})
    git.write({"out.json": '{"status": "passed"}', "out.tmp/kept": ""})
    command = [sys.executable, "-m", "kernelgate", "compare", "HEAD~", "HEAD", "--json=out.json"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": f"{tmp_path}/out.tmp"}) as process:
        git.write({"out.pid": str(process.pid)})
    assert (process.returncode, json.loads(Path("out.json").read_text())["status"]) == (
        130,
        "not_run",
    )
    assert not list(tmp_path.glob("out.tmp/kernelgate-*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["mian", "HEAD"], "`mian` is not a commit"),
        (["--", "--output=x", "HEAD"], "`--output=x` is not a commit"),
        (["HEAD~", "HEAD:specs"], "is not a commit"),
        (["HEAD", "--spec=nope"], "nope: neither revision has such a spec"),
        (["HEAD", "--threshold=0"], "--threshold must be above 0"),
        (["HEAD~", "HEAD"], "specs/scale.yaml:1: version: this kernelgate reads version 1"),
        (["base.json"], "a file can only be compared with another file"),
    ],
)
def test_bad_usage_is_named(git, words, cause):
    git.commit({YAML: BASE_SPEC.replace("version: 1", "version: 7")})
    done = CliRunner().invoke(app, ["compare", *words])
    assert (done.exit_code, cause in done.output, "kernelgate-" in done.output) == (2, True, False)


def test_bisect_enters_a_merge_and_names_the_commits_that_a_broken_one_hides(git):
    good = git.commit()
    git("switch", "--quiet", "--create", "topic")
    broken = git.commit({CANDIDATE: "def"})
    slow = git.commit({CANDIDATE: sleeping(6)})
    git("switch", "--quiet", "main")
    git("merge", "--quiet", "--no-ff", "--no-edit", "topic")
    code, said = run("bisect", good, "--benchmark=scale-small")
    assert (code, [one["id"] for one in said["culprits"][0]["commits"]]) == (0, [broken, slow])


def test_bisect_follows_a_benchmark_that_is_renamed_after_its_slowdown(git):
    good, slow = git.commit(), git.commit({CANDIDATE: sleeping(6)})
    moved = BASE_SPEC.replace("../", "../../").replace("scale.py", "../scale.py")
    git.commit({YAML: None, "specs/sub/other.yaml": moved})
    code, said = run("bisect", good, "--benchmark=other-small")
    assert (code, [one["id"] for one in said["culprits"][0]["commits"]]) == (0, [slow])


def test_bisect_blames_no_commit_where_nothing_is_slower(git):
    git.commit({"README.md": "Words"})
    assert run("bisect", "HEAD~")[0] == run("bisect", "HEAD~", "--benchmark=scale-small")[0] == 2


def test_a_revision_has_its_submodules_and_the_files_that_archives_leave_out(git, tmp_path):
    inner = Git(tmp_path / "library")
    inner.commit({"a.h": "old"})
    pinned = git.commit({".gitattributes": "kernel export-ignore"})
    inner.commit({"a.h": "new"})
    Repository(git.root).export(pinned, out := tmp_path / "out.tree")
    assert ((out / "library/a.h").read_text(), (out / CANDIDATE).is_file()) == ("old", True)


def test_the_line_of_commits_follows_a_merge_to_where_the_good_one_is(git):
    git("switch", "--quiet", "--create", "topic")
    good, second = git.commit({"a": "1"}), git.commit({"a": "2"})
    git("switch", "--quiet", "main")
    git.commit({"b": "1"})
    git("merge", "--quiet", "--no-edit", "topic")
    repository = Repository(git.root)
    merge = repository.commit("HEAD")
    assert repository.line(repository.commit(good), merge) == [good, second, merge.id]


def test_a_spec_depends_on_what_it_names_and_imports_however_late(git):
    lazy = """def f(gpu):
        from pkg.deep import tables
        open('../data/table.bin'), open(f'tuning/{gpu}.json'), import_module('backends.hopper')"""
    files = {CANDIDATE: lazy, "pkg/deep/tables.py": "import far"}
    files |= dict.fromkeys(["kernel/k.cu", "data/table.bin", "pkg/__init__.py", "far.py"], "")
    files |= dict.fromkeys(["pkg/tuning/h100.json", "backends/hopper.py"], "")
    idle = dict.fromkeys(["other/model.py", "idle.py", "other/idle.json", "submodule/a.py"], "")
    git.write(files | idle)
    used = {*files, YAML, "specs/scale.py", "submodule"}
    assert DependencyGraph(git.root, [*used, *idle]).of(YAML, CANDIDATE) == used


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_spec_in_any_encoding_depends_on_the_files_that_it_names(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text("reference: ref.py\nrivals: {a: my rival.py:f}", encoding)
    used = {"s.yaml", "ref.py", "my rival.py", CANDIDATE}
    assert DependencyGraph(tmp_path, [*used, "idle.py"]).of("s.yaml", CANDIDATE) == used


@pytest.mark.parametrize(
    "source",
    [
        "# coding: gbk\nopen('数据.json')".encode("gbk"),
        "# coding: unknown\nopen('数据.json')".encode(),
        f"open('数据.json')\n{'-' * 100_000}a".encode(),
    ],
    ids=["declared encoding", "unknown encoding", "too deep to parse"],
)
def test_an_unusual_python_file_reaches_the_files_that_it_names(tmp_path, source):
    (tmp_path / "a.py").write_bytes(source)
    used = {"a.py", "far/数据.json"}
    assert DependencyGraph(tmp_path, [*used, "idle.json"]).of_file("a.py") == used


@pytest.mark.parametrize(
    ("code", "reached"),
    [
        ("import_module(os.environ['BACKEND'])", {"far/a.py", "far/b.json"}),
        ("import_module(f'far.{name}')", {"far/a.py", "far/b.json"}),
        ("json.load(open(folder / f'{name}.json'))", {"far/b.json"}),
        ("tl.load(pointer + offsets), import_module('torch')", set()),
    ],
)
def test_a_name_that_is_made_at_run_time_may_be_any_file(git, code, reached):
    git.write({CANDIDATE: code})
    found = DependencyGraph(git.root, [CANDIDATE, "far/a.py", "far/b.json"]).of(YAML, CANDIDATE)
    assert found - {YAML, CANDIDATE} == reached
