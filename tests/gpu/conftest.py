"""Skips these tests where there is no GPU."""

from pathlib import Path

import pytest
import torch

from kernelgate.machine import why_no_gpu


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Runs all GPU tests in one process, because some of them fill the GPU's memory."""
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            if Path(__file__).parent in item.path.parents:
                item.add_marker(pytest.mark.xdist_group("gpu"))


@pytest.fixture(autouse=True)
def _on_a_gpu():
    if reason := why_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
