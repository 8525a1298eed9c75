"""Paths of the library that a machine without a GPU does not reach by itself."""

import torch

from kernelgate.session import dispatch
from kernelgate.session.caller_state import keeping_caller_state
from kernelgate.session.options import Options
from kernelgate.session.source import Source


def test_the_gpu_is_described_for_a_tool_that_passes_an_empty_source(monkeypatch):
    gpu = object()
    monkeypatch.setattr(dispatch, "describe_gpu", lambda: gpu)
    assert dispatch.run_task("describe_gpu", None, Source(""), Options(), None) is gpu


def test_a_lost_cuda_context_does_not_keep_the_other_generators_from_being_put_back(monkeypatch):
    class Lost:
        def get_state(self):
            return None

        def set_state(self, state):
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch.cuda, "default_generators", (Lost(),))
    before = torch.get_rng_state()
    with keeping_caller_state():
        torch.rand(3)
    assert torch.get_rng_state().equal(before)
