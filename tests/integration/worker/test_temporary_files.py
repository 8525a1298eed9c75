"""A candidate's temporary files are removed when it ends."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from batches import wait_until
from workbench import model

from kernelgate.limits import Limits
from kernelgate.record import VerdictError
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.protocol import Load

LITTERS = """
import os, subprocess, tempfile, time
made = [tempfile.mkstemp()[1], tempfile.mkdtemp()]
open(f"{made[1]}/inside", "w").close()
os.chmod(made[1], 0o500)
print(*made, file=open(__file__ + ".made", "w"), flush=True)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    return folder


def run(candidate, source, wrapper=()):
    candidate.write_text(f"{source}\n{model()}")
    with closing(ProcessWorker(Limits(5), wrapper)) as worker:
        worker.call("import", Load("candidate", None, candidate, "cpu"))


@pytest.mark.parametrize(
    "end", ["1 / 0", "os.abort()", "time.sleep(600)", "os.kill(os.getppid(), 9); time.sleep(600)"]
)
def test_temporary_files_are_removed_however_the_candidate_ends(tmp_path, temporary, end):
    with pytest.raises(VerdictError):
        run(tmp_path / "a.py", f"{LITTERS}subprocess.run('mktemp')\n{end}")
    assert (tmp_path / "a.py.made").read_text().startswith(str(temporary))
    assert [*temporary.iterdir()] == []


def test_temporary_files_are_removed_when_the_parent_is_killed(tmp_path, temporary):
    (candidate := tmp_path / "a.py").write_text(f"{LITTERS}time.sleep(600)")
    command = [sys.executable, "-m", "kernelgate", "build", candidate]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as parent:
        wait_until((tmp_path / "a.py.made").exists, parent)
        parent.kill()
    wait_until(lambda: not any(temporary.iterdir()))


def test_a_wrapper_keeps_the_usual_folder_and_its_python_does_not(tmp_path, temporary):
    source = f"{LITTERS}assert os.environ['TMPDIR'] == {str(temporary)!r}"
    run(tmp_path / "a.py", source, wrapper=["/usr/bin/env"])
    assert [*temporary.iterdir()] == []


def test_the_cache_of_torch_compile_stays_where_pytorch_puts_it(tmp_path, temporary):
    run(tmp_path / "a.py", "import os; os.mkdir(os.environ['TORCHINDUCTOR_CACHE_DIR'])")
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    assert os.listdir(temporary) == [Path(default_cache_dir()).name]  # noqa: PTH208
