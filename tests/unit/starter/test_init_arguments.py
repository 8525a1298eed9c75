"""The spellings that `init` accepts for a function and a command, and those that it explains."""

from pathlib import Path

import pytest

from kernelgate.errors import InputError
from kernelgate.starter import from_call

BOTH = ["--from", "lib:f", "--reference", "lib:g"]


@pytest.fixture
def job_for(tmp_path, in_process, monkeypatch):
    """Runs `init` up to the point where it would start the child process."""
    (tmp_path / "demo.py").touch()

    def run(*words):
        jobs = []

        def keep(job, *_):
            jobs.append(job)
            raise InputError("stopped")

        monkeypatch.setattr(from_call, "_ask_child", keep)
        assert in_process("init", *words).stderr == "error: stopped\n"
        return jobs[0]

    return run


@pytest.mark.parametrize(
    ("words", "program"),
    [
        (["demo.py"], ["script", "demo.py"]),
        (["--", "python3", "-u", "demo.py", "--json", "x"], ["script", "demo.py", "--json", "x"]),
        (["python demo.py 'a b'"], ["script", "demo.py", "a b"]),
        (["python", "-m", "lib.demo"], ["module", "lib.demo"]),
        (["--", "python", "-c", "import lib"], ["code", "import lib"]),
        (["tests/test_x.py"], ["module", "pytest", "tests/test_x.py"]),
        (["x.py::test_y[a b]"], ["module", "pytest", "x.py::test_y[a b]"]),
        (["pytest", "-k", "small"], ["module", "pytest", "-k", "small"]),
        (["--", "A=1", "python", "-m", "pytest", "-x"], ["module", "pytest", "-x"]),
    ],
)
@pytest.mark.parametrize("folder", [[], ["new"]])
def test_a_command_may_be_spelt_in_several_ways(job_for, tmp_path, folder, words, program):
    job = job_for(*folder, *BOTH, *words)
    assert [job.program.kind, job.program.target, *job.program.arguments] == program
    assert job.program.variables == ({"A": "1"} if "A=1" in words else {})
    assert job.specs == Path(tmp_path, *folder, "specs")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("lib.norms.rms_norm", "lib.norms:rms_norm"),
        ("lib.norms.Norm.apply", "lib.norms:Norm.apply"),
        ("torch.ops.lib.norm", "torch:ops.lib.norm"),
        ("demo.py::norm", "demo.py:norm"),
    ],
)
def test_a_function_gets_the_form_that_a_spec_takes(job_for, written, meant):
    job = job_for("--from", written, "--reference", written, "demo.py")
    assert job.function == job.reference == meant


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--from", "lib:f", "demo.py"], "it needs --reference"),
        (BOTH, "it needs a script or a pytest test that calls the function. For example: kernel"),
        (["--reference", "lib:g"], "need --from with a function"),
        (["--from", "p.py", "--", "demo.py", "1"], "need --from with a function"),
        (["--from", "p.py", "--", "demo.py"], "need --from with a function"),
        (["--from", "gone.py:f", "--reference", "lib:g", "pytest"], "no such file: gone.py"),
        (["--from", "lib:f", "--reference", "ref.py", "pytest"], "must be `package.module:func"),
        ([*BOTH, "gone.py"], "gone.py: no such file"),
        ([*BOTH, "--", "make", "test"], "`make test` cannot be observed. The command must be `py"),
        ([*BOTH, "--", "python"], "cannot be observed"),
        ([*BOTH, "--timeout", "0", "pytest"], "a timeout must be a positive number"),
        (["--from", "lib:f", "--refrence", "lib:g", "pytest"], "did you mean `--reference`"),
        (["--force"], "unknown option `--force`"),
        (["one", "two"], "one folder"),
        (["--from", "gone.txt"], "gone.txt"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(in_process, tmp_path, words, said):
    done = in_process("init", *words)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert said in done.stderr
