"""What would fail an assertion on a GPU raises before it is launched."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernelgate.problem.gpu_assertions import assertions_as_exceptions


class StandInGpu(TorchDispatchMode):
    """Takes an operator's error on `values` or their descendants for a lost CUDA context."""

    def __init__(self, values):
        super().__init__()
        self.on_gpu, self.lost = [values], False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = tree_leaves([args, kwargs])
        launched = any(one is own for one in given for own in self.on_gpu)
        try:
            result = func(*args, **(kwargs or {}))
        except Exception:
            self.lost |= launched
            raise
        if launched and (kwargs or {}).get("device") is None:
            self.on_gpu.append(result)
        return result


TABLE = torch.arange(16.0).view(4, 4)
CALLS = {
    "index": lambda at: TABLE[at],
    "index_put": lambda at: TABLE.clone().index_put_((at,), torch.ones(4), accumulate=True),
    "gather": lambda at: TABLE.gather(0, at[None]),
    "scatter_add": lambda at: TABLE.clone().scatter_add_(0, at[None], TABLE),
    "embedding": lambda at: F.embedding(at, TABLE),
    "cross_entropy": lambda at: F.cross_entropy(TABLE, at),
    "embedding_bag": lambda at: F.embedding_bag(at, TABLE, torch.tensor([0, 2])),
    "binary_cross_entropy": lambda at: F.binary_cross_entropy(at / 3, torch.ones(4)),
    "bernoulli": lambda at: torch.bernoulli(at / 3),
    "multinomial": lambda at: torch.multinomial(3.0 - at, 2, replacement=True),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_value_out_of_range_never_reaches_the_gpu(name, device):
    gpu = StandInGpu(at := torch.tensor([0, 1, 2, 4]))
    with pytest.raises((IndexError, RuntimeError)), gpu, assertions_as_exceptions(device):
        CALLS[name](at)
    assert gpu.lost == (device == "cpu")


@pytest.mark.parametrize("name", CALLS)
def test_a_valid_call_gives_its_usual_result(name):
    at = torch.tensor([0, 1, 2, 3])
    torch.manual_seed(0)
    usual = CALLS[name](at)
    torch.manual_seed(0)
    with assertions_as_exceptions("cuda"):
        assert CALLS[name](at).equal(usual)


def test_gradients_and_compiled_code_work_as_usual():
    table = TABLE.clone().requires_grad_()
    lookup = torch.compile(F.embedding, backend="eager", fullgraph=True)
    with assertions_as_exceptions("cuda"):
        lookup(torch.tensor([1, 1]), table).sum().backward()
    assert table.grad[:, 0].tolist() == [0, 2, 0, 0]
