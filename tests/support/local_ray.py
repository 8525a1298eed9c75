"""A real Ray cluster of one node, which uses only loopback and sends no usage reports."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

HEAD = """
import sys, ray
started = ray.init("local", num_cpus=2, num_gpus=int(sys.argv[2]), include_dashboard=False,
                   object_store_memory=80 << 20, _temp_dir=sys.argv[1])
print("address", started.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@contextmanager
def local_ray(home, monkeypatch, gpu=None):
    """Yields the cluster's address. `gpu` is the name of its GPU in CUDA_VISIBLE_DEVICES."""
    # Without this file, Ray asks the clouds' metadata servers where it is.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    env = os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # Ray puts sockets here, and a socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        command = [sys.executable, "-c", HEAD, short, "1" if gpu else "0"]
        with subprocess.Popen(command, env=env, text=True, **pipes) as head:
            said = next((line for line in head.stdout if line.startswith("address ")), None)
            assert said, "Ray did not start"
            yield said.split()[1]
