"""Keeps the unit tests fast: they may run git, but no worker, compiler or other program."""

import subprocess
from pathlib import Path

import pytest

from kernelgate.worker.parent import launcher


def _refuse(what):
    pytest.fail(f"A unit test must not start {what}. Move the test to tests/integration.")


@pytest.fixture(autouse=True, scope="module")  # so that it also covers a module's fixtures
def _no_other_programs():
    popen = subprocess.Popen.__init__

    def only_git(self, args, *rest, **options):
        program = Path(args if isinstance(args, str | Path) else args[0]).name
        if program != "git":
            _refuse(program)
        popen(self, args, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", only_git)
        # Hide the fork server of an earlier test, because it makes workers without Popen.
        patch.setattr(launcher, "_server", None)
        patch.setattr(launcher, "_Server", lambda: _refuse("a worker"))
        yield
