"""The Dockerfiles, the lock file, and the launcher with a fake container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from paths import ROOT

LOCK = (ROOT / "ci/image/requirements.txt").read_text()
DOCKER, ROOTLESS_DOCKER = "Security Options:\n  seccomp", "Security Options:\n  rootless"
PODMAN = "host:\n  buildahVersion: 1.33.7\n  security:\n    rootless: {}"
MODULE = ("-m", "kernelgate.container")
TEMPLATE = ROOT / "src/kernelgate/starter/templates/Dockerfile"
ME = f"--user={os.getuid()}:{os.getgid()}"

# A fake container engine. Its `run` starts the command in the checkout, with stdin passed on.
ENGINE = """\
#!{python} -IS
import json, os, sys
words = sys.argv[1:]
with open({calls!r}, "a") as file:
    print(json.dumps([os.path.basename(sys.argv[0]), *words]), file=file)
if code := {codes!r}.get(words[0]):
    print("the engine is unwell", file=sys.stderr)
    sys.exit(code)
if words[0] == "info":
    print({info!r})
if words[0] == "run":
    command = words[words.index("bash"):]
    os.chdir({checkout!r})
    os.execvpe(command[0], command, {{"PATH": os.defpath}})
"""
WAITING_NOX = """\
#!{python} -IS
import signal, sys
signal.signal(signal.SIGINT, lambda *_: sys.exit("the session was stopped"))
print("started", flush=True)
signal.pause()
"""


class Host:
    def __init__(self, folder):
        self.folder, self.checkout = folder, folder / "a checkout"
        shutil.copytree(ROOT / "ci", self.checkout / "ci")
        shutil.copy(ROOT / "Dockerfile", self.checkout)
        (self.checkout / "src").symlink_to(ROOT / "src")
        (folder / "bin").mkdir()
        self.nox('#!/bin/sh\nprintf "<%s>" "$@"')

    def nox(self, text):
        (self.checkout / "ci/nox").write_text(text.replace("{python}", sys.executable))

    def engine(self, name="docker", info=DOCKER, codes=()):
        path = self.folder / "bin" / name
        places = {"calls": str(self.folder / "calls"), "checkout": str(self.checkout)}
        path.write_text(
            ENGINE.format(python=sys.executable, info=info, codes=dict(codes), **places)
        )
        path.chmod(0o755)

    def start(self, *words, launcher=("ci/container.py",), **variables):
        usual = {
            "PATH": self.folder / "bin",
            "HOME": self.folder,
            **({"PYTHONPATH": ROOT / "src"} if launcher == MODULE else {}),
            "KERNELGATE_LOCKS": self.folder / "locks",
        }
        return subprocess.Popen(
            [sys.executable, "-S", *launcher, *words],  # -S leaves only the standard library
            cwd=self.checkout,
            env=usual | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def launch(self, *words, **variables):
        with self.start(*words, **variables) as launcher:
            self.said = launcher.stdout.read()
        return launcher.returncode

    def calls(self, verb):
        lines = (self.folder / "calls").read_text().splitlines()
        return [call for call in map(json.loads, lines) if call[1] == verb]

    def options(self, *names):
        (run,) = self.calls("run")
        return {word for word in run if word.partition("=")[0] in names}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_the_session_runs_in_the_built_image_with_its_arguments(host, dashes):
    host.engine()
    assert host.launch("correctness", *dashes, "-k", "a or b", "--", "-x") == 0
    assert host.said == "<--session><correctness><--><-k><a or b><--><-x>"
    ((*_, tag, context),), (run,) = host.calls("build"), host.calls("run")
    assert (tag, context) == (f"--tag={run[run.index('bash') - 1]}", str(host.checkout))
    assert {"--rm", "--init", "--interactive", "--shm-size=16g"} <= set(run)


def test_the_exit_code_is_the_sessions(host):
    host.engine()
    host.nox("#!/bin/sh\nexit 1")
    assert (host.launch("bench"), host.said) == (1, "")


@pytest.mark.parametrize(
    ("name", "info", "gpu", "expected"),
    [
        ("docker", DOCKER, "", {ME, "--gpus=all"}),
        ("docker", DOCKER, "GPU-12ab-34", {ME, "--gpus=device=GPU-12ab-34"}),
        ("docker", DOCKER, "none", {ME}),
        ("docker", ROOTLESS_DOCKER, "1", {"--user=0:0", "--gpus=device=1"}),
        ("podman", PODMAN.format("false"), "", {ME, "--device=nvidia.com/gpu=all"}),
        ("podman", PODMAN.format("true"), "none", {"--user=0:0"}),
        ("docker", PODMAN.format("true"), "1", {"--user=0:0", "--device=nvidia.com/gpu=1"}),
        ("docker", DOCKER, "MIG-12ab-34", {ME, "--gpus=device=MIG-12ab-34"}),
    ],
)
def test_each_engine_is_given_the_user_and_the_gpu_in_its_own_way(host, name, info, gpu, expected):
    host.engine(name, info)
    assert host.launch("build", KERNELGATE_GPU=gpu) == 0
    assert host.options("--user", "--userns", "--gpus", "--device") == expected
    assert ("--env=NVIDIA_VISIBLE_DEVICES=void" in host.options("--env")) == (gpu == "none")


@pytest.mark.parametrize(("docker", "chosen"), [({"info": 1}, ""), ({}, "podman")])
def test_podman_is_used_when_docker_does_not_answer_or_by_choice(host, docker, chosen):
    host.engine(codes=docker)
    host.engine("podman", PODMAN.format("true"))
    assert host.launch("build", KERNELGATE_ENGINE=chosen) == 0
    assert host.calls("run")[0][0] == "podman"


def test_a_variable_that_is_passed_on_by_name_gets_in_without_its_value_in_the_command(host):
    host.engine()
    host.launch("tests", KERNELGATE_PASS_ENV="A_TOKEN,ABSENT", A_TOKEN="made up", B_TOKEN="made up")
    assert {one for one in host.options("--env") if "TOKEN" in one or "PASS" in one} == {
        "--env=KERNELGATE_PASS_ENV",
        "--env=A_TOKEN",
    }


def test_only_the_listed_folders_and_variables_get_in(host, tmp_path):
    host.engine()
    host.launch(
        "nightly",
        CI="true",
        GITHUB_BASE_REF="main",
        GITHUB_STEP_SUMMARY=tmp_path / "summary",
        KERNELGATE_HISTORY="../history",
        GITHUB_TOKEN="secret",
        ACTIONS_RUNTIME_TOKEN="secret",
    )
    assert host.options("--volume") == {
        f"--volume={host.checkout}:/checkout",
        f"--volume={tmp_path}/.cache/kernelgate:/cache",
        f"--volume={tmp_path}/locks:/locks",
        f"--volume={tmp_path}/summary:/summary.md",
        f"--volume={tmp_path}/history:/history",
    }
    assert {word.removeprefix("--env=") for word in host.options("--env")} == {
        *("CI", "GITHUB_BASE_REF", "GITHUB_STEP_SUMMARY=/summary.md"),
        *("KERNELGATE_CACHE=/cache", "KERNELGATE_LOCKS=/locks", "KERNELGATE_HISTORY=/history"),
    }
    assert (tmp_path / "locks").stat().st_mode & 0o7777 == 0o1777
    assert (tmp_path / "summary").is_file()
    assert all((tmp_path / name).is_dir() for name in ("history", ".cache/kernelgate"))


def test_a_history_in_the_checkout_keeps_its_place_there(host):
    host.engine()
    host.launch("nightly", KERNELGATE_HISTORY=host.checkout / "runs")
    assert "--env=KERNELGATE_HISTORY=/checkout/runs" in host.options("--env")
    assert len(host.options("--volume")) == 3


@pytest.mark.parametrize(
    ("codes", "variables", "said"),
    [
        (None, {}, "Install Docker or Podman"),
        ({"info": 1}, {}, "docker: the engine is unwell"),
        ({"build": 1}, {}, "could not build"),
        ({"run": 125}, {}, "KERNELGATE_GPU=none"),
        ({"run": 125}, {}, "Install NVIDIA's Container Toolkit"),
        ({}, {"KERNELGATE_CACHE": "a:b"}, "has a colon"),
        ({}, {"KERNELGATE_CACHE": "ci/nox/cache"}, "Not a directory"),
    ],
)
def test_a_container_that_cannot_start_exits_3(host, codes, variables, said):
    if codes is not None:
        host.engine(codes=codes)
    assert host.launch("build", **variables) == 3
    assert said in host.said


@pytest.mark.parametrize(("words", "gpu"), [([], ""), (["--device=cuda"], ""), (["build"], "0,1")])
def test_bad_usage_exits_2(host, words, gpu):
    assert host.launch(*words, KERNELGATE_GPU=gpu) == 2


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_session_ends_with_the_launcher(host, sent):
    host.engine()
    host.nox(WAITING_NOX)
    with host.start("bench") as launcher:
        assert launcher.stdout.readline() == "started\n"
        launcher.send_signal(sent)
        # The output is closed only after every process of the session has exited.
        assert "the session was stopped" in launcher.communicate(timeout=60)[0]
    if sent != signal.SIGKILL:
        (name,) = host.options("--name")
        assert launcher.returncode == 130
        assert host.calls("rm") == [["docker", "rm", "--force", name.removeprefix("--name=")]]


def test_an_interrupt_ends_dockers_build(host):
    host.engine()
    docker = host.folder / "bin/docker"
    waiting = 'if words[0] == "build": print("started", flush=True); os.read(os.pipe()[0], 1)'
    docker.write_text(docker.read_text() + waiting)
    with host.start("bench") as launcher:
        assert launcher.stdout.readline() == "started\n"
        launcher.terminate()
        assert "interrupted" in launcher.communicate(timeout=60)[0]
    assert (launcher.returncode, host.calls("run")) == (130, [])


def test_any_command_runs_in_the_image_of_any_dockerfile(host):
    host.engine()
    (host.checkout / "gpu.dockerfile").write_text("FROM base\n  copy a b\n")
    options = ["--file", "gpu.dockerfile", "--build-arg", "A=1", "--build-arg=B=x=y"]
    variables = {"KERNELGATE_SOURCE": "git+https://a.example/b", "KERNELGATE_BASE_IMAGE": ""}
    command = ["printf", "<%s>", "--file", "--", "$A b"]
    assert host.launch(*options, "--", *command, launcher=MODULE, **variables) == 0
    assert host.said == "<--file><--><$A b>"
    ((_, _, *given, _, context),) = host.calls("build")
    assert context == str(host.checkout)
    assert given == [
        f"--file={host.checkout}/gpu.dockerfile",
        *("--build-arg=KERNELGATE_SOURCE", "--build-arg=A=1", "--build-arg=B=x=y"),
    ]


def test_the_starters_dockerfile_is_built_without_the_checkout(host):
    host.engine()
    shutil.copy(TEMPLATE, host.checkout)
    assert host.launch("--", "true", launcher=MODULE) == 0
    assert not Path(host.calls("build")[0][-1]).is_relative_to(host.checkout)


def test_a_command_that_the_image_lacks_exits_3(host):
    host.engine()
    assert host.launch("--", "absent", launcher=MODULE, KERNELGATE_GPU="none") == 3
    assert "absent: command not found" in host.said
    assert "GPU" not in host.said


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give the command to run after --"),
        (["nox"], "-- COMMAND..."),
        (["--file=absent", "--", "nox"], "absent: no such file"),
        (["--build-arg=A", "--", "nox"], "takes NAME=VALUE"),
    ],
)
def test_bad_options_exit_2_before_an_engine_is_needed(host, words, said):
    assert host.launch(*words, launcher=MODULE) == 2
    assert said in host.said


def test_the_kernelgate_command_is_the_same_launcher(host):
    host.engine()
    command = ("-c", "from kernelgate.cli.container import app; app()")
    words = ("--build-arg=A=1", "--", "sh", "-c", "echo ran; exit 7")
    assert host.launch(*words, launcher=command, PYTHONPATH=os.pathsep.join(sys.path)) == 7
    assert host.said == "ran\n"
    assert "--build-arg=A=1" in host.calls("build")[0]


@pytest.mark.parametrize("file", [ROOT / "Dockerfile", TEMPLATE], ids=["project", "starter"])
def test_the_dockerfile_passes_hadolint(file):
    done = subprocess.run([Path(sys.executable).with_name("hadolint"), file], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_the_build_is_sent_just_what_the_dockerfile_copies():
    copied = re.findall(r"^COPY (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert (ROOT / ".dockerignore").read_text().split() == ["*", *(f"!{name}" for name in copied)]
    assert all((ROOT / name).is_file() for name in copied)


def needs(project, lines):
    for one in map(Requirement, lines):
        if one.name == project["name"]:
            for extra in one.extras:
                yield from needs(project, project["optional-dependencies"][extra])
        elif not one.marker or one.marker.evaluate({"python_version": "3.12"}):
            yield one


def test_the_lock_satisfies_the_project_and_the_constraints():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, locked = settings["project"], dict(re.findall(r"^([\w.-]+)==(\S+)", LOCK, re.M))
    lines = [*project["dependencies"], "kernelgate[dev,sanitizer]"]
    lines += settings["build-system"]["requires"]
    constraints = re.findall(r"^\w.*", (ROOT / "ci/constraints.txt").read_text(), re.MULTILINE)
    lines += [one for one in constraints if canonicalize_name(Requirement(one).name) in locked]
    unmet = [
        str(one)
        for one in needs(project, lines)
        if not (version := locked.get(canonicalize_name(one.name))) or version not in one.specifier
    ]
    assert unmet == [], "run ci/image/lock"


def test_the_lock_holds_only_exact_versions_with_hashes():
    entries = [line for line in LOCK.replace("\\\n", "").splitlines() if line[0] != "#"]
    form = re.compile(r"[\w.-]+==[\w.]+( +--hash=sha256:[0-9a-f]{64})+")
    assert [entry for entry in entries if not form.fullmatch(entry)] == []
