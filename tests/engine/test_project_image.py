"""The project's Dockerfile and `nox -s container`, under Podman as a user who is not root."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from paths import ROOT
from real_podman import BASE, Podman, ordinary_user

KEPT_SPECS = ("rms_norm_cpu", "log_softmax")
# It ends slowly, because Python can lose the status of a child that dies of the same Ctrl-C.
WAITING_SESSION = """
@nox.session
def wait(session):
    script = "trap 'sleep 0.2; exit 1' INT; echo now $0; while :; do sleep 0.1; done"
    session.run("sh", "-c", script, "waiting", external=True)
"""


class Runner:
    """A clone of this working tree on a host that has only Python, nox, git and Podman."""

    def __init__(self):
        self.podman = Podman(account := ordinary_user())
        self.folder = self.podman.folder / "runner"
        self.checkout, self.cache = self.folder / "checkout", self.folder / "cache"
        shutil.rmtree(self.folder, ignore_errors=True)
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.checkout / name)
        for spec in self.checkout.glob("specs/*.yaml"):
            if spec.stem not in KEPT_SPECS:
                spec.unlink()
        self.append("noxfile.py", WAITING_SESSION)
        nox = re.search(r"^nox==\S+", (ROOT / "ci/image/requirements.txt").read_text(), re.M)[0]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, f"--target={self.folder / 'nox'}", nox], check=True)
        subprocess.run(["chown", "-R", f"{account.pw_name}:", self.folder], check=True)
        self.options = {
            "cwd": self.checkout,
            "PYTHONPATH": self.folder / "nox",
            "KERNELGATE_CACHE": self.cache,
            "KERNELGATE_LOCKS": self.folder / "locks",
        }
        self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-mA")

    def git(self, *words):
        return self.podman.run("git", *words, cwd=self.checkout)

    def append(self, name, text):
        with (self.checkout / name).open("a") as file:
            file.write(text)

    def nox(self, *words, **variables):
        command = ("python3", "-m", "nox", "-s", "container", "--", *words)
        return self.podman.run(*command, **self.options, **variables)

    def result(self, name):
        return json.loads((self.checkout / "results" / name).read_text())

    def owners(self):
        return {path.lstat().st_uid for path in self.folder.rglob("*")}

    def containers(self):
        """Lists every container, with those of a build."""
        return self.podman.ids("ps", "--all", "--external")


@pytest.fixture(scope="module")
def runner():
    runner = Runner()
    runner.podman.build_base()
    runner.podman.build("localhost/kernelgate-project", runner.checkout)
    with runner.podman.removing_new_images():
        yield runner


def wait_for(process, text):
    said = ""
    while text not in said:
        said += (line := process.stdout.readline())
        assert line, said


def test_build_compiles_cuda_and_cpp_into_the_hosts_cache(runner):
    runner.nox("build")
    assert runner.result("build/record.json")["status"] == "passed"
    assert len(list(runner.cache.rglob("*.so"))) >= len(KEPT_SPECS)
    assert runner.owners() == {runner.podman.account.pw_uid} != {0}


def test_bench_times_a_cpu_kernel_and_writes_the_jobs_summary(runner):
    summary = runner.folder / "summary.md"
    runner.nox("bench", "-k", "rms_norm_cpu", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=summary)
    assert runner.result("bench/record.json")["status"] == "passed"
    assert runner.result("bench/benchmarks.json")["benchmarks"][0]["stats"]["median"] > 0
    assert "rms_norm_cpu" in summary.read_text()


def test_compare_fails_a_kernel_that_got_slower(runner):
    model = "kernels/rms_norm_cpu/model.py"
    runner.append(
        model,
        "\n\nclass ModelNew(ModelNew):\n    def forward(self, x):\n"
        "        return [super(ModelNew, self).forward(x) for _ in range(20)][0]\n",
    )
    try:
        runner.nox("compare", "main", code=1)
    finally:
        runner.git("restore", model)
    comparison = runner.result("compare/comparison.json")
    errors = [one["code"] for one in comparison["findings"] if one["severity"] == "error"]
    assert (comparison["status"], errors) == ("rejected", ["slower"])


def test_nightly_adds_its_run_to_a_history_outside_the_checkout(runner):
    history = runner.folder / "history"
    runner.nox("nightly", "--fuzz=1", "-k", "rms_norm_cpu", KERNELGATE_HISTORY=history)
    assert runner.result("nightly/record.json")["status"] == "passed"
    assert runner.result("nightly/history.json")["status"] == "passed"
    assert any(path.is_file() for path in history.rglob("*"))
    assert runner.owners() == {runner.podman.account.pw_uid}


def test_ctrl_c_leaves_no_container(runner):
    command = ("python3", "-m", "nox", "-s", "container", "--", "wait")
    before = runner.containers()
    with runner.podman.start(*command, **runner.options) as nox:
        wait_for(nox, "now waiting")
        assert len(runner.containers()) == len(before) + 1
        os.killpg(nox.pid, signal.SIGINT)
        assert "Session wait interrupted" in nox.communicate(timeout=60)[0]
    assert (nox.returncode, runner.containers()) == (130, before)


def test_a_killed_launcher_leaves_no_container(runner):
    before = runner.containers()
    with runner.podman.start("python3", "ci/container.py", "wait", **runner.options) as launcher:
        wait_for(launcher, "now waiting")
        launcher.kill()
        launcher.communicate(timeout=60)  # the engine's client holds the output open until it ends
    assert runner.containers() == before


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "cancelled job"])
def test_an_interrupted_build_leaves_no_container(runner, send):
    file, before = runner.folder / "slow.dockerfile", runner.containers()
    runner.podman.write(file, f"FROM {BASE}\nRUN state=building; echo now $state; sleep 600\n")
    command = ("python3", "-m", "kernelgate.container", f"--file={file}", "--", "true")
    with runner.podman.start(*command, **runner.options | {"PYTHONPATH": "src"}) as launcher:
        wait_for(launcher, "now building")
        send(launcher.pid, signal.SIGINT)
        launcher.communicate(timeout=60)
    assert (launcher.returncode, runner.containers()) == (130, before)


def steps_run(output):
    """Returns the RUN steps of a build that were not taken from the cache."""
    return re.findall(r"^STEP \S+ RUN (.*)\n(?!--> Using cache)", output, re.MULTILINE)


def test_an_edit_reuses_the_dependency_layers(runner):
    runner.append("src/kernelgate/text.py", "print('the edited source')\n")
    said = runner.nox("doctor", "--device=cpu")
    assert (steps_run(said), "the edited source" in said) == ([], True)
    runner.append("src/kernelgate/__init__.py", "# The version is in this file.\n")
    assert steps_run(runner.nox("doctor", "--help")) == ["/opt/image/install project"]
    runner.git("restore", "src")


def test_the_image_works_for_a_user_id_that_it_does_not_know(runner):
    """An engine that runs as root gives the container the caller's own id."""
    options = (
        "--rm",
        "--user=4321:4321",
        "--cap-drop=ALL",
        f"--volume={runner.checkout}:/checkout",
    )
    command = ("localhost/kernelgate-project", "ci/nox", "-s", "doctor", "--", "--device=cpu")
    said = runner.podman.run("podman", "run", *options, *command)
    assert "ready for the CPU only" in said
    assert "banner" not in said
