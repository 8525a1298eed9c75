"""Ray chooses each actor's GPU. This cluster declares one that does not exist."""

import socket

from batches import WRONG, write_manifest
from local_ray import local_ray


def test_a_fault_names_the_gpu_that_ray_chose(tmp_path, monkeypatch, kernelgate):
    write_manifest(tmp_path, {"a": WRONG})
    with local_ray(tmp_path, monkeypatch, gpu="GPU-absent") as address:
        done = kernelgate("batch", "all.jsonl", "--ray", address)
    assert done.returncode == 3
    assert f"{socket.gethostname()} GPU GPU-absent: no GPU" in done.stderr
