from pathlib import Path

import pytest
import torch

from kernelgate.machine import why_no_gpu


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One process takes them all: some fill the card's memory."""
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            if item.path.parent == Path(__file__).parent:
                item.add_marker(pytest.mark.xdist_group("gpu"))


@pytest.fixture(autouse=True)
def _on_a_gpu():
    if reason := why_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
