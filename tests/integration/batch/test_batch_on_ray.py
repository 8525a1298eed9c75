"""`kernelgate batch` on a local Ray cluster."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from batches import WRONG, results, stalling, start_batch, wait_until, write_manifest
from workbench import model

pytest.importorskip("ray")

HEAD = """
import sys, ray
started = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False,
                   object_store_memory=80 << 20, _temp_dir=sys.argv[1])
print(started.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The address of a real Ray cluster that uses only loopback and sends no usage reports."""
    # Without this file, Ray asks the clouds' metadata servers where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        # Ray puts sockets here, and a socket's path must be short.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short,
        subprocess.Popen([sys.executable, "-c", HEAD, short], text=True, **pipes) as head,
    ):
        yield head.stdout.readline().strip()


def actor_above(pid):
    while not Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::LocalExecutor"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid


def test_a_lost_ray_worker_costs_one_retry(tmp_path, cluster):
    marker = tmp_path / "stalled"
    write_manifest(tmp_path, {"stalls": stalling(marker), "right": model(), "wrong": WRONG})
    with start_batch(tmp_path, "--ray", cluster, "--json=-") as batch:
        wait_until(marker.exists, batch)
        stalled = int(marker.read_text())
        os.kill(actor_above(stalled), signal.SIGKILL)
        printed, said = batch.communicate()
    lines = {line["id"]: line for line in results(tmp_path)}
    assert {name: (line["status"], len(line["faults"])) for name, line in lines.items()} == {
        "stalls": ("incorrect", 1),
        "right": ("passed", 0),
        "wrong": ("incorrect", 0),
    }, said
    assert "the Ray worker was lost" in lines["stalls"]["faults"][0]
    assert lines["right"]["speedup"] > 0
    assert (batch.returncode, json.loads(printed)["fast_p"]["0"]) == (1, 1 / 3)
    assert not Path(f"/proc/{stalled}").exists()
