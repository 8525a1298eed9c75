import pytest
import torch

from kernelgate.machine import why_no_gpu


@pytest.fixture(autouse=True)
def _on_a_gpu():
    if reason := why_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
