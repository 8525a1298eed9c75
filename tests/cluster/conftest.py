"""A real Ray cluster on this computer, and a driver outside it. It needs root and iproute2.

Each machine has its own network, mount, process and host-name namespaces. The network has no route
to the host or beyond. Each machine sees its own files at `Machine.disk`, and no other machine's.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

NAMES = ("head", "second", "third", "driver")
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate(NAMES, start=1)}
HOME_FILES = {
    # Without this file, Ray asks the clouds' metadata servers where it is.
    "ray_bootstrap_config.yaml": "provider: {type: local}",
    ".ray/auth_token": secrets.token_hex(32),
    "hosts": "127.0.0.1 localhost\n" + "".join(f"{a} {name}\n" for name, a in ADDRESSES.items()),
}
BOOT = """
mount --bind "$0/$1" "$0"
mount --bind "$0/hosts" /etc/hosts
mount -t tmpfs shm /dev/shm
hostname "$1"
cd "$0"
shift
"$@"
"""


def ip(*words):
    done = subprocess.run(["ip", *words], capture_output=True, text=True)
    assert done.returncode == 0, f"ip {' '.join(words)}: {done.stderr}"
    return done.stdout


class Machine:
    def __init__(self, name, disk, switch, cleanup):
        self.name, self.disk, self.switch, self._cleanup = name, disk, switch, cleanup
        self.address = ADDRESSES[name]
        self.files = disk / name  # where the test sees its disk
        for folder in ("tmp", ".ray"):
            (self.files / folder).mkdir(parents=True)
        for file, text in HOME_FILES.items():
            (self.files / file).write_text(text)
        ip("netns", "add", network := f"{switch}-{name}")
        cleanup.callback(ip, "netns", "delete", network)
        ip("-n", switch, "link", "add", name, "type", "veth", "peer", "eth0", "netns", network)
        ip("-n", switch, "link", "set", name, "master", "bridge0", "up")
        ip("-n", network, "address", "add", f"{self.address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            ip("-n", network, "link", "set", link, "up")
        self.network = network

    def start(self, *command, **env):
        """Starts a command. Killing the returned process ends all that the command has started."""
        alone = "unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
        words = "ip", "netns", "exec", self.network, *alone, "sh", "-ec", BOOT, self.disk, self.name
        own = {"HOME": str(self.disk), "TMPDIR": f"{self.disk}/tmp", "RAY_USAGE_STATS_ENABLED": "0"}
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*words, *command], env=kept | own | env, text=True, **pipes)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def start_ray(self, *options):
        """The node ends when its input closes, so it does not outlive a killed test run."""
        ray = Path(sys.executable).with_name("ray"), "start", "--disable-usage-stats"
        sizes = "--num-cpus=2", "--num-gpus=0", f"--object-store-memory={80 << 20}"
        words = *ray, *sizes, f"--node-ip-address={self.address}", *options
        self.ray = self.start("sh", "-ec", '"$@" >ray.log 2>&1; echo up; read end', "sh", *words)
        assert self.ray.stdout.readline() == "up\n", (self.files / "ray.log").read_text()

    def disconnect(self):
        ip("-n", self.switch, "link", "set", self.name, "down")


@pytest.fixture(scope="module")
def cluster():
    assert os.geteuid() == 0, "these tests make network namespaces, which needs root"
    with ExitStack() as cleanup:
        # Ray puts sockets here, and a socket's path must be short.
        disk = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kg", dir="/tmp")))
        ip("netns", "add", switch := f"kernelgate-{os.getpid()}")
        cleanup.callback(ip, "netns", "delete", switch)
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        machines = {name: Machine(name, disk, switch, cleanup) for name in NAMES}
        for machine in machines.values():
            assert "default" not in ip("-n", machine.network, "route")
        head, *others = nodes = [machines[name] for name in NAMES[:3]]
        head.start_ray("--head", "--include-dashboard=false")
        for node in others:
            node.start_ray(f"--address={head.address}:6379")
        yield SimpleNamespace(**machines, nodes=nodes, address=f"ray://{head.address}:10001")
