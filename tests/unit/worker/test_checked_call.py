"""What the worker observes during one call of a candidate."""

import threading

import torch

from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Layout
from kernelgate.worker.child.checked_call import watch
from kernelgate.worker.protocol import Conditions


def test_late_work_is_seen_in_a_result_too_large_to_copy(monkeypatch):
    def call():
        out = torch.zeros(10_000)
        threading.Timer(0.5, out.fill_, [1]).start()
        return CallResult([out], {}, Layout("tensor"))

    monkeypatch.setattr("kernelgate.worker.child.checked_call._LARGEST_SNAPSHOT_BYTES", 100)
    monkeypatch.setattr("kernelgate.worker.child.checked_call._THREADS_WAIT_S", 30)
    assert watch(call, [], [], Conditions(guarded=False), "cpu", snapshot=True).unfinished
