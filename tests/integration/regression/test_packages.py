"""A real repository with a compiled package: its build command, and `compare` on it."""

import json
import os
import site
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path

import pytest
from package import FILES, SOURCE, YAML, source
from repository import Git
from typer.testing import CliRunner

from kernelgate.build.shell import packages_of
from kernelgate.cli import app
from kernelgate.compare.dependencies import DependencyGraph
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

MAKE = "build: make -C .."
LOADER, PLAIN = FILES["tinyops/__init__.py"], FILES["tinyops/reference.py"]


@pytest.fixture
def git(tmp_path, monkeypatch):
    git = Git(tmp_path / "tiny repo")
    git.commit(FILES)
    monkeypatch.chdir(git.root)
    for rounds in ("_ROUNDS_TO_PASS", "_ROUNDS_IN_DOUBT"):  # no extra rounds on a busy machine
        monkeypatch.setattr(f"kernelgate.compare.sequence.{rounds}", 4)
    monkeypatch.setattr("kernelgate.regression.comparison._PAIRS_OF_TURNS", 2)
    yield git
    for name in ("tinyops", "tinyops.reference"):
        sys.modules.pop(name, None)


def built_by(command, candidate="tinyops:add_scale"):
    spec = FILES[YAML].replace(MAKE, f"build: {json.dumps(command)}" if command else "#")
    return spec.replace("tinyops:add_scale", candidate)


def run(*words):
    done = CliRunner().invoke(app, [*words, "--json=out.json", "--device=cpu"])
    return done.exit_code, json.loads(Path("out.json").read_text())


def verdicts(said):
    return [one["verdict"] for one in said["benchmarks"]]


def test_a_command_runs_once_for_all_workers_and_specs_with_this_python(git, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    command = "python -c 'import sys; print(sys.prefix)' >> out.log; cp ../tinyops/ref*.py made.py"
    spec = built_by(command, "made:add_scale").replace("tinyops.reference", "use.py")
    spec = spec.replace("made:", "use.py:")
    git.write({YAML: spec, "specs/twin.yaml": spec, "specs/use.py": "from made import *"})
    monkeypatch.setattr("sys.path", [*sys.path])
    settings = make_settings("cpu", 7, None, None)
    for path in Path("specs").glob("*.yaml"):
        with closing(Pipeline(problem := load_problem(path), None, settings)) as pipeline:
            assert pipeline.check(problem.cases["small"]).status == "passed"
    assert Path("specs/out.log").read_text() == f"{sys.prefix}\n"
    assert [build.name for build in pipeline.result().builds] == [command]


@pytest.mark.parametrize(
    ("command", "code", "finding", "place", "words"),
    [
        ("make -C ..", 1, "compile_error", (SOURCE, 5), "undeclared"),
        (
            "cd ..; make 2>&1 | sed 's/^/    /'; false",
            1,
            "compile_error",
            (SOURCE, 5),
            "undeclared",
        ),
        ("echo no luck; false; true", 1, "compile_error", (YAML, 4), "exit code 1\nno luck"),
        ("kill -9 $$", 3, "machine_fault", None, "killed"),
        ("absent-tool || echo undefined reference; false", 1, "compile_error", (YAML, 4), "undef"),
        ("absent-tool ..", 3, "machine_fault", None, "absent-tool"),
        ("echo 'a:;absent-cc' | make -f -", 3, "machine_fault", None, "absent-cc"),
        (
            "echo OSError: CUDA_HOME environment variable is not set; false",
            3,
            "needs_gpu",
            None,
            "CUDA",
        ),
    ],
)
def test_a_failed_build_says_where_and_whose_fault(git, command, code, finding, place, words):
    git.write({YAML: built_by(command), SOURCE: source(step="total[i] += y[i]")})
    exit_code, said = run("build")
    found = said["findings"][0]
    assert (exit_code, found["code"], words in found["message"]) == (code, finding, True)
    assert (found["file"] and (os.path.relpath(found["file"]), found["line"])) == place


def test_a_build_that_hangs_is_killed_whole(git):
    git.write({YAML: built_by("setsid sleep 600 & echo $! > out.pid; wait")})
    code, said = run("build", "--timeout=2")
    assert (code, said["findings"][0]["code"]) == (1, "build_timeout")
    assert not Path("/proc", Path("specs/out.pid").read_text().strip()).exists()


def test_waiting_for_another_runs_build_counts_against_no_limit(git):
    git.write(
        {YAML: built_by("true", "torch:add").replace("tinyops.reference:add_scale", "torch:add")}
    )
    with subprocess.Popen(
        ["flock", "specs", "sh", "-c", "echo; sleep 4"], stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert run("build", "--timeout=2")[0] == 0


def test_prose_is_skipped_without_a_build(git):
    git.commit({YAML: built_by("false")})
    git.write({"README.md": "Words"})
    code, said = run("compare", "HEAD")
    assert (code, verdicts(said)) == (0, ["skipped"])


def test_the_same_c_is_timed_on_both_sides_and_passes(git):
    git.write({SOURCE: source() + "// words", "tinyops/reference.py": f"{PLAIN}# words"})
    code, said = run("compare", "HEAD", "--threshold=200")
    assert (code, said["benchmarks"][0]["rounds"]) == (0, 4)
    assert "add_scale: its reference changed" in [one["message"] for one in said["findings"]]


def test_slower_c_fails_and_the_working_tree_is_not_built_in(git):
    git.write({SOURCE: source(sleep_us=6000)})
    code, said = run("compare", "HEAD")
    assert (code, verdicts(said), list(git.root.rglob("*.so"))) == (1, ["slower"], [])


@pytest.mark.parametrize(
    ("step", "code", "file"),
    [("total[i] -= x[i]", "wrong_value", None), ("total[i] += y[i]", "compile_error", SOURCE)],
)
def test_broken_c_fails(git, step, code, file):
    git.commit({SOURCE: source(step=step)})
    exit_code, said = run("compare", "HEAD~", "HEAD")
    assert (exit_code, said["findings"][0]["code"], said["findings"][0]["file"]) == (1, code, file)


def test_the_change_that_repairs_the_c_passes(git):
    git.commit({SOURCE: source(step="total[i] += y[i]")})
    git.write({SOURCE: source()})
    code, said = run("compare", "HEAD")
    assert (code, said["findings"][-1]["code"]) == (0, "broken_base")


def test_a_reference_in_the_package_that_changes_with_the_kernel_is_no_repair(git):
    git.write({SOURCE: source(6000, "total[i] -= x[i]")})
    git.write({"tinyops/reference.py": PLAIN.replace("+=", "-=")})
    code, said = run("compare", "HEAD")
    assert (code, verdicts(said)) == (1, ["slower"])


def test_slower_python_needs_no_build(git):
    def package(ms):
        sleeping = f"import time\n{PLAIN}    time.sleep({ms} / 1000)"
        return {"tinyops/__init__.py": "from .fast import *", "tinyops/fast.py": sleeping}

    git.commit({YAML: built_by(None), **package(0.3)})
    git.write(package(6))
    assert verdicts(run("compare", "HEAD")[1]) == ["slower"]


@pytest.mark.parametrize(
    ("spec", "loader", "words"),
    [
        (built_by(None), LOADER, "for one revision only"),
        (
            built_by(None),
            "try: from . import libtiny\nexcept Exception: pass\n" + PLAIN,
            "one revision",
        ),
        (FILES[YAML], LOADER.replace("__file__", "'tinyops/x'"), "for one revision only"),
        (built_by("true", "numpy:add"), LOADER, "both revisions would run the same code"),
    ],
    ids=["no build", "a fallback", "the working tree's library", "another's package"],
)
def test_two_sides_that_may_run_the_same_code_are_no_pass(git, monkeypatch, spec, loader, words):
    subprocess.run("make", check=True, capture_output=True)
    reference = f"import sys; sys.path.append({str(git.root)!r})\n{PLAIN}"
    spec = spec.replace("tinyops.reference", "plain.py")
    git.commit({YAML: spec, "tinyops/__init__.py": loader, "specs/plain.py": reference})
    git.write({SOURCE: source(sleep_us=6000), YAML: spec + "tolerance: {atol: 1e-5}"})
    monkeypatch.setattr("sys.path", [*sys.path])
    code, said = run("compare", "HEAD")
    assert (code, said["status"], words in said["findings"][0]["message"]) == (3, "not_run", True)


def test_pip_installs_for_a_run_and_leaves_the_environment_alone_in_a_comparison(git, tmp_path):
    venv.create(environment := tmp_path / "environment", symlinks=True)
    outer = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (packages_of(environment) / "outer.pth").write_text(outer)

    def kernelgate(*words):
        command = [environment / "bin/python", "-P", "-m", "kernelgate", *words, "--json=-"]
        return json.loads(subprocess.run(command, capture_output=True, text=True).stdout)

    def installed():
        files = [*packages_of(environment).rglob("*"), *git.root.rglob("*.so")]
        return {path: path.read_bytes() for path in files if path.is_file()}

    git.commit({YAML: built_by("pip install --no-build-isolation --no-index -e ..")})
    assert kernelgate("check", YAML)["status"] == "passed"
    git.write({SOURCE: source(step="total[i] -= x[i]")})
    before = installed()
    assert kernelgate("compare", "HEAD")["findings"][0]["code"] == "wrong_value"
    assert installed() == before


def test_a_function_reaches_its_package_and_the_module_of_its_reference(git):
    files = {"src/fast/__init__.py": "import shared", "src/fast/tuned.json": "", "shared.py": ""}
    files |= {"slow/norms.py": "", "s.yaml": "reference: slow.norms:f\ncandidate: fast:f"}
    git.write(files | {"idle.py": ""})
    graph = DependencyGraph(git.root, [*files, "idle.py"])
    assert graph.of_package("s.yaml", "fast") == set(files)
    assert "idle.py" in graph.of_package("s.yaml", "renamed_by_its_setup")
