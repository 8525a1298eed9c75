"""Settings and fixtures for the tests of every tier."""

import gc
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
from forked_commands import forking_python
from hypothesis import settings

# Each test runs several processes, whose idle OpenMP threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A test gives the same result in every run. Set another value to try the tests on other inputs.
SEED = int(os.environ.setdefault("KERNELGATE_SEED", "52817"))

collect_ignore = ["support"]  # the zoo holds a spec that has no candidate

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def unfreeze_gc():
    """Undoes the `gc.freeze` of a command run in this process, which confuses Hypothesis."""
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seed_generators():
    """Makes what a test draws independent of the tests that ran before it."""
    from kernelgate.problem.definition import seed_everything

    seed_everything(SEED)


@pytest.fixture(scope="session")
def python():
    """A program that starts commands quickly. With a GPU, they start exactly as a user's do."""
    from kernelgate.confinement import has_gpu_devices

    with nullcontext(sys.executable) if has_gpu_devices() else forking_python() as program:
        yield str(program)


@pytest.fixture
def kernelgate(tmp_path, python):
    """Runs the command line in the test's own folder. With `fresh`, it is never forked."""

    def run(*words, fresh=False, **env):
        command = [sys.executable if fresh else python, "-m", "kernelgate", *map(str, words)]
        if "PYTHONPATH" in env and (usual := os.environ.get("PYTHONPATH")):
            env["PYTHONPATH"] = f"{env['PYTHONPATH']}{os.pathsep}{usual}"
        env = os.environ | {name: str(value) for name, value in env.items()}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def in_process(tmp_path, monkeypatch, capfd):
    """Like `kernelgate`, but runs the command in this process, to save importing PyTorch twice."""
    from kernelgate.cli import app

    def run(*words):
        capfd.readouterr()
        # `--json -` redirects file descriptor 1, so sys.stdout must really write to it.
        with open(1, "w", closefd=False) as stdout, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout)
            patch.chdir(tmp_path)
            with pytest.raises(SystemExit) as ended:
                app([*map(str, words)])
        return subprocess.CompletedProcess(words, ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def brief_timing(monkeypatch):
    """Limits each timing to 0.2 s. On a busy CPU the median never converges by itself."""
    from kernelgate.timing.stopping import StoppingRule

    monkeypatch.setattr("kernelgate.pipeline.stages.StoppingRule", partial(StoppingRule, max_s=0.2))
