"""What is kept of a large timed output is enough to tell it from a wrong one."""

import pytest
import torch

from kernelgate.problem import excerpt
from kernelgate.problem.excerpt import completed, excerpt_of
from kernelgate.problem.tensors import bits_of

DTYPES = [torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.int64, torch.bool]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(excerpt, "MOST_WHOLE", 100)
    monkeypatch.setattr(excerpt, "_BLOCKS", 32)


def sparse(dtype, *places):
    values = torch.zeros(101 * 99)
    values[list(places)] = 3
    return values.view(101, 99).T.to(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("places", [(), (17,), (17, 5000, 9998)], ids=str)
def test_a_sparse_output_is_restored_whatever_it_is_completed_with(dtype, places):
    output = sparse(dtype, *places)
    for like in (output, sparse(dtype), sparse(dtype, 40)):
        assert bits_of(completed(excerpt_of(output, False), like)).equal(bits_of(output))


def test_nan_and_infinity_leave_the_other_values_alone():
    output = torch.randn(5000)
    output[::700], output[3::900] = torch.nan, -torch.inf
    assert bits_of(completed(excerpt_of(output, False), output)).equal(bits_of(output))


@pytest.mark.parametrize("like", [torch.zeros(4000), torch.zeros(5000).double()])
def test_an_excerpt_of_another_form_is_refused(like):
    with pytest.raises(ValueError, match="another size or dtype"):
        completed(excerpt_of(torch.randn(5000), False), like)
