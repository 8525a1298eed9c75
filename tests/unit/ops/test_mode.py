"""The batch-invariant mode's switch. What it computes is tested under gpu/."""

import re
from contextlib import ExitStack

import pytest
import torch

from kernelgate import ops


def routed(name="aten::mm"):
    return re.search(r"^CUDA: registered at \S*kernelgate", torch._C._dispatch_dump(name), re.M)


def is_on():
    assert bool(routed()) == ops.is_batch_invariant_mode_enabled()
    return ops.is_batch_invariant_mode_enabled()


def test_each_exit_restores_the_state_before_it_after_an_exception_too():
    with ops.set_batch_invariant_mode():
        with ops.set_batch_invariant_mode():
            assert is_on()
        assert is_on()
        with ops.set_batch_invariant_mode(False):
            assert not is_on()
            with pytest.raises(ZeroDivisionError), ops.set_batch_invariant_mode(enabled=True):
                _ = is_on() / 0
            assert not is_on()
        with pytest.raises(ZeroDivisionError), ops.set_batch_invariant_mode(False):
            _ = is_on() / 0
        assert is_on()
    assert not is_on()


def test_enable_and_disable_may_be_repeated_and_a_block_undoes_them():
    with ops.set_batch_invariant_mode(False):
        for switch, expected in [
            (ops.disable_batch_invariant_mode, False),
            (ops.enable_batch_invariant_mode, True),
            (ops.enable_batch_invariant_mode, True),
            (ops.disable_batch_invariant_mode, False),
            (ops.enable_batch_invariant_mode, True),
        ]:
            switch()
            assert is_on() == expected
    assert not is_on()


def test_blocks_that_overlap_as_in_threads_keep_it_on_until_the_last_ends():
    first, second = ExitStack(), ExitStack()
    with first, second:
        first.enter_context(ops.set_batch_invariant_mode())
        second.enter_context(ops.set_batch_invariant_mode())
        first.close()
        assert is_on()
    assert not is_on()


def test_no_form_of_a_routed_operator_keeps_pytorchs_cuda_kernel():
    stems = "(b?add)?(b?mm|mv)|v?dot|mean|(_log)?_softmax|_addmm_activation|(_scaled|_grouped)+_mm"
    stems += "|sum|native_layer_norm|_fused_rms_norm"
    family = rf"aten::({stems})(_v2|_)?(\..*)?"
    names = [n for n in torch._C._dispatch_get_all_op_names() if re.fullmatch(family, n)]
    own = [n for n in names if torch._C._dispatch_has_kernel_for_dispatch_key(n, "CUDA")]
    assert len(names) > 30
    with ops.set_batch_invariant_mode():
        assert [name for name in own if not routed(name)] == []


def test_cpu_tensors_are_left_to_pytorch():
    x = torch.randn(5, 5, dtype=torch.float64)
    with ops.set_batch_invariant_mode():
        inside = (x @ x).softmax(-1).mean(0)
    assert torch.equal(inside, (x @ x).softmax(-1).mean(0))
