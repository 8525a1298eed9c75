"""A real Podman with a store of its own, and a stand-in for NVIDIA's base image in that store."""

import ast
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from paths import ROOT

BASE = "localhost/kernelgate-stand-in:latest"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEBIAN = "localhost/debian:trixie"
_PROGRAMS = ("podman", "runc", "catatonit", "newuidmap", "debootstrap")
_TEST_USER = "kernelgate-test"
_PIP_KEYS = ("index-url", "extra-index-url", "trusted-host", "proxy", "cert", "default-timeout")

# crun refuses hybrid cgroups, and Podman's default limits may be above the machine's own.
# The host's network lets a build reach a test's server.
_CONTAINERS_CONF = """\
[containers]
netns = "host"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
_STORAGE_CONF = """\
[storage]
driver = "overlay"
graphroot = "{folder}/storage"
rootless_storage_path = "{folder}/storage"
runroot = "/tmp/kernelgate-engine-{uid}"
"""


class Podman:
    """Podman as one user runs it. The store outlives the tests, since its layers take minutes."""

    def __init__(self, account):
        if absent := [name for name in _PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
            pytest.fail(
                f"not installed: {', '.join(absent)}. Run `apt-get install podman runc catatonit "
                "uidmap debootstrap debian-archive-keyring`."
            )
        self.account, self.folder = account, Path(account.pw_dir, ".cache/kernelgate-engine")
        self.variables = {
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
            "KERNELGATE_ENGINE": "podman",
            "KERNELGATE_GPU": "none",
            "KERNELGATE_BASE_IMAGE": BASE,
        }
        self.write(self.folder / "containers.conf", _CONTAINERS_CONF)
        storage = _STORAGE_CONF.format(folder=self.folder, uid=account.pw_uid)
        self.write(self.folder / "storage.conf", storage)

    def start(self, *command, cwd="/", **variables):
        """Starts a command as this user, in a process group of its own as a shell would."""
        account = self.account
        usual = {"PATH": SYSTEM_PATH, "HOME": account.pw_dir, "USER": account.pw_name}
        usual |= {name: value for name, value in os.environ.items() if name.endswith("_proxy")}
        other = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=usual | self.variables | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
            # A test run in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **({} if account.pw_uid == os.getuid() else other),
        )

    def run(self, *command, code=0, given="", **options):
        """Runs a command as this user, checks its exit code, and returns its output."""
        with self.start(*command, **options) as process:
            said = process.communicate(given)[0]
        assert process.returncode == code, said[-8000:]
        return said

    def write(self, path, text):
        self.run("install", "-D", "--mode=644", "/dev/null", path)
        self.run("tee", path, given=text)

    def ids(self, *listing):
        return re.findall(r"^[0-9a-f]{12}$", self.run("podman", *listing, "--quiet"), re.MULTILINE)

    @contextmanager
    def removing_new_images(self):
        """Removes the images that the launcher builds meanwhile, but no layer of a named one."""
        before = self.ids("images")
        try:
            yield
        finally:
            named = self.ids("images", "--filter=reference=localhost/kernelgate-*")
            self._remove(set(self.ids("images")) - {*before, *named})

    def build(self, name, context):
        """Builds on the stand-in base. The name keeps the layers until another build takes it."""
        old = self.ids("images", name)
        base = f"--build-arg=KERNELGATE_BASE_IMAGE={BASE}"
        self.run("podman", "build", base, f"--tag={name}", context)
        self._remove(set(old) - set(self.ids("images", name)))

    def _remove(self, images):
        if images:
            with self.start("podman", "rmi", *images) as removal:  # it keeps those in use
                removal.communicate()

    def build_base(self):
        if not self.ids("images", _DEBIAN):
            self._import_debian()
        context = self.folder / "base"
        self.run("rm", "-rf", context)
        recipe = (ROOT / "tests/engine/base/Dockerfile").read_text()
        for name, text in {"Dockerfile": recipe, **_apt_settings(), **_pip_settings()}.items():
            self.write(context / name, text)
        self.run("podman", "build", "--pull-never", f"--tag={BASE}", context)

    def _import_debian(self):
        sources = _output("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian")
        script = """
            set -euo pipefail
            root=$(mktemp --directory)
            trap 'rm -rf --one-file-system "$root"' EXIT
            chmod 755 "$root"
            unshare --mount debootstrap --variant=minbase --include=ca-certificates \
              trixie "$root" $2
            tar --create --exclude='*.deb' --directory="$root" . | podman import - "$1"
        """
        as_root = ["podman", "unshare"] if self.account.pw_uid else []
        # With container=lxc, debootstrap makes no device files, which only the real root may do.
        self.run(
            *as_root, "bash", "-c", script, "-", _DEBIAN, *sources.split()[:1], container="lxc"
        )


def this_user():
    return pwd.getpwuid(os.getuid())


def ordinary_user():
    """Returns this user. For root it returns a user for these tests, and adds it if need be."""
    if os.getuid():
        return this_user()
    if _TEST_USER not in {one.pw_name for one in pwd.getpwall()}:
        subprocess.run(["useradd", "--create-home", _TEST_USER], check=True)
    return pwd.getpwnam(_TEST_USER)


def _output(*command):
    return subprocess.check_output(command, text=True)


def _apt_settings():
    lines = _output("apt-config", "dump", "Acquire").splitlines(keepends=True)
    wanted = [line for line in lines if re.match(r"Acquire::(Check-|https?::|Retries)", line)]
    return {"etc/apt/apt.conf.d/99host": "".join(wanted)}


def _pip_settings():
    """Returns this machine's way to its package index, without the folders that are only here."""
    listed = re.findall(
        r"^\S*\.([\w-]+)=(.*)", _output(sys.executable, "-m", "pip", "config", "list"), re.M
    )
    settings = {key: ast.literal_eval(value) for key, value in listed if key in _PIP_KEYS}
    settings = {key: re.sub(r"file:\S+", "", value).split() for key, value in settings.items()}
    files = {}
    if certificates := settings.get("cert"):
        files["etc/pip.crt"], settings["cert"] = Path(*certificates).read_text(), ["/etc/pip.crt"]
    lines = [f"{key} = {' '.join(words)}\n" for key, words in settings.items() if words]
    return files | {"etc/pip.conf": "".join(["[global]\n", *lines])}
