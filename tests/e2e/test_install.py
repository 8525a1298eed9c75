"""pip installs a wheel and a git URL into new environments that cannot see the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from repository import Git
from starter_project import BROKEN, SLOWED, edit, nox, statuses, undo, verdicts

from kernelgate import bundled
from kernelgate.build.toolchain import find_ninja
from kernelgate.machine import why_no_gpu
from kernelgate.starter.project import example

pytest.importorskip("hatchling", reason="it builds the package, and no network is used")
pytestmark = pytest.mark.xdist_group("install")

OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--quiet")
OPS = """
import sys, torch
from kernelgate import ops
x = torch.randn(5, 300, device="cuda" if torch.cuda.is_available() else "cpu")
try:
    torch.testing.assert_close(ops.mean(x, 1), x.mean(1))
    print("right")
except RuntimeError as error:
    print(error)
print(sys.modules["kernelgate.bundled.mean.model"].__file__)
"""


class Environment:
    """A new virtual environment. It links to the dependencies, which are too large to install."""

    def __init__(self, root, cache):
        venv.create(root, symlinks=True)
        self.root, self.python = root, root / "bin/python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
        (borrowed := root / "borrowed").mkdir()
        for folder in filter(Path.is_dir, map(Path, site.getsitepackages())):
            for entry in folder.iterdir():
                if "kernelgate" not in entry.name and not (borrowed / entry.name).exists():
                    (borrowed / entry.name).symlink_to(entry)
        (self.site / "borrowed.pth").write_text(f"{borrowed}\n")
        (root / "bin/ninja").symlink_to(find_ninja())
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.env |= {"KERNELGATE_CACHE": str(cache), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def __call__(self, program, *words, cwd=None, code=0):
        command = [self.root / "bin" / program, *words]
        done = subprocess.run(
            command, cwd=cwd or self.root, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    top = tmp_path_factory.mktemp("installs")
    git = Git(top / "source")
    for name in ("src", "kernels", "specs"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(bundled.ROOT / name, git.root / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(bundled.ROOT / name, git.root)
    git.commit()
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", top]
    subprocess.run(build, cwd=git.root, check=True, capture_output=True)
    made = {}
    for way, source in {"wheel": next(top.glob("*.whl")), "git": f"git+file://{git.root}"}.items():
        made[way] = Environment(top / way, top / "cache")
        made[way]("python", "-c", "import kernelgate", code=1)
        made[way]("python", "-m", "pip", "install", *OFFLINE, source)
    shutil.rmtree(git.root)
    return made


@pytest.fixture(params=["wheel", "git"])
def installed(request, installs):
    return installs[request.param]


def test_it_has_one_top_level_name_and_its_pytest_plugin(installed, tmp_path):
    names = {path.name for path in installed.site.iterdir() if path.suffix != ".dist-info"}
    assert names == {"kernelgate", "borrowed.pth"}
    assert "--kernelgate-device" in installed("python", "-m", "pytest", "--help", cwd=tmp_path)


def test_it_runs_a_bundled_spec(installed, tmp_path):
    words = ("run", "rms_norm_cpu", "--json=-", "--", "-k", "build or check")
    (result,) = json.loads(installed("kernelgate", *words, cwd=tmp_path))["results"]
    assert result["status"] == "passed"
    assert Path(result["candidate"]).is_relative_to(installed.site)


def test_an_operator_compiles_from_the_installed_sources(installed):
    said, file = installed("python", "-c", OPS).splitlines()
    assert said == ("mean: the tensors must be on a CUDA device" if why_no_gpu() else "right")
    assert Path(file).is_relative_to(installed.site)


def test_init_finds_its_templates(installed, tmp_path):
    written = json.loads(installed("kernelgate", "init", "--json=-", cwd=tmp_path))["written"]
    assert {name: (tmp_path / name).read_text() for name in written[:-5]} == example().files


def test_a_new_project_passes_and_then_fails_for_a_wrong_kernel_and_a_slow_one(installs, tmp_path):
    installed, git = installs["git"], Git(tmp_path)

    def gate(*words):
        return nox(
            tmp_path, *words, "--", "--device=cpu", python=installed.python, env=installed.env
        )

    installed("kernelgate", "init", cwd=tmp_path)
    code, said = gate()
    assert code == 0, said
    assert statuses(tmp_path) == {"softsign": "not_run", "softsign_cpu": "passed"}
    assert "not run: softsign" in said
    assert "compare: skipped (not run" in said
    assert (tmp_path / "results/bench/junit.xml").is_file()

    git("symbolic-ref", "HEAD", "refs/heads/stable")
    git.commit()
    assert not [name for name in git("ls-files").split() if "results" in name or "pyc" in name]
    edit(tmp_path, ("The candidate:", "Ours:"), "kernels/softsign/model.py")
    code, said = gate("-s", "compare")
    assert (code, "skipped: the change was not timed on a GPU" in said) == (0, True), said

    edit(tmp_path, BROKEN)
    assert gate("-s", "bench")[0] == 1
    assert statuses(tmp_path)["softsign_cpu"] == "incorrect"

    undo(tmp_path, BROKEN)
    git("switch", "--quiet", "--create", "tune")
    edit(tmp_path, SLOWED)
    git.commit()
    code, said = gate("-s", "compare")
    assert code == 1, said
    assert verdicts(tmp_path) == {"softsign-large": "not_run", "softsign_cpu-small": "slower"}
