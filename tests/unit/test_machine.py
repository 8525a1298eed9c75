"""When GPU memory counts as nearly free. PyTorch's figures are mocked, so no GPU is needed."""

import pytest
import torch

from kernelgate import machine


@pytest.mark.parametrize(("used", "small"), [(100, True), (101, False)])
def test_up_to_an_eighth_of_the_gpu_counts_as_little(used, small, monkeypatch):
    emptied = []
    monkeypatch.setattr(machine, "memory_bytes", lambda device: 800)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (800 - used, 800))
    stats = {"reserved_bytes": {"all": {"current": used}}}
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda: stats)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    machine.trim_cache()
    assert machine.used_gpu_bytes() == used
    assert machine.is_gpu_nearly_empty() == small
    assert bool(emptied) != small
