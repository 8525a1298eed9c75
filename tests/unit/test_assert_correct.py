"""`assert_correct`, as a maintainer would call it from a test."""

import ast
import ctypes
import dataclasses
import itertools
import random
import re
from functools import partial

import numpy
import pytest
import torch
from torch import nn

import kernelgate
from kernelgate import InputError
from kernelgate.precision import pin_float32
from kernelgate.testing import KernelWarning, assert_correct

check = partial(assert_correct, device="cpu", seed=3)
SIZES = {"n": 40, "d": 50}


def reference(x):
    return torch.softmax(x, -1)


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def without_maximum(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def first_rows(x):
    y = torch.empty_like(x)
    y[:32] = softmax(x[:32])
    return y


def inputs(n, d):
    return {"x": torch.randn(n, d)}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        check(*arguments, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    "given",
    [(normal(5, 7),), [normal(5, 7)], normal(5, 7), {"x": normal(5, 7)}, lambda: inputs(5, 7)],
)
def test_a_right_kernel_passes_and_a_wrong_one_fails_however_inputs_are_given(given):
    check(softmax, reference, given)
    assert "[wrong_value]" in failure(lambda x: softmax(x) * 1.01, reference, given)


def test_a_dict_is_passed_by_name_with_its_other_arguments():
    def ours(*, factor, x, dims):
        return x.sum(dims) * factor

    check(
        ours,
        lambda x, dims, factor: factor * x.sum(dims),
        {"dims": (1,), "x": normal(4, 6), "factor": 2},
    )


def test_a_failure_has_its_shrunk_sizes_its_pattern_and_a_replay_that_fails_alike():
    said = failure(first_rows, reference, inputs, sizes=SIZES)
    assert "first_rows failed as incorrect (seed 3)" in said
    assert "(n=33, d=1), shrunk from (n=40, d=50)" in said
    assert "at (n=40, d=50), output is wrong only in rows from 32 on" in said
    call = ast.parse(said.rpartition("reproduce with: ")[2], mode="eval").body
    replay = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    assert "(n=33, d=1): output[32, 0]" in failure(
        first_rows, reference, inputs, sizes=SIZES, **replay
    )


def test_sizes_are_jittered_unless_jitter_keeps_them():
    def seen(**options):
        shapes = set()
        check(
            lambda x: shapes.add(x.shape) or softmax(x), reference, inputs, sizes=SIZES, **options
        )
        return [{shape[axis] for shape in shapes} for axis in (0, 1)]

    rows, columns = seen(jitter={"d": 0})
    assert ({1, 33, 40, 50} <= rows, columns) == (True, {50})
    assert seen(jitter=0) == [{40}, {50}]


def test_the_truth_is_in_float64():
    def cancels(x):
        return (x + 1e6) - 1e6

    assert "[wrong_value]" in failure(cancels, cancels, normal(9), atol=1e-3)
    check(lambda x: x.clone(), cancels, normal(9), atol=1e-3)


def test_large_values_are_required_of_an_input_with_both_signs_and_else_only_tried():
    assert "[input_scale]" in failure(without_maximum, reference, normal(9, 30))
    off = dict.fromkeys(["outliers", "large_offset", "large_values"], False)
    check(without_maximum, reference, normal(9, 30), scales={"x": []}, **off)
    with pytest.warns(KernelWarning, match="input_scale") as caught:
        check(without_maximum, reference, normal(9, 30).abs(), **off)
    assert caught[0].filename == __file__


def test_views_give_a_warning_unless_they_are_promised_or_turned_off():
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2

    arguments = ignores_strides, lambda x: x * 2, normal(6, 8)
    with pytest.warns(KernelWarning, match="strided_input"):
        check(*arguments)
    check(*arguments, views=False)
    assert "error [strided_input]" in failure(*arguments, domain={"views": True})


def test_a_misaligned_input_is_passed_only_if_it_is_promised():
    def offsets(**options):
        seen = set()
        check(lambda x: seen.add(x.data_ptr() % 16) or x * 2, lambda x: x * 2, normal(8), **options)
        return seen

    assert (offsets(), offsets(views=True)) == ({0}, {0, 4})


def doubling(forward=lambda x: None, backward=lambda x: 2):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.data
            if x.requires_grad:
                forward(x.data)
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * backward(context.x)

    return lambda x: Double.apply(x)


def test_gradients_are_checked_for_named_inputs_and_for_those_that_require_one():
    wrong, twice = doubling(backward=lambda x: 3), lambda x: 2 * x
    check(wrong, twice, normal(9))
    assert "grad_x is wrong everywhere; each value is 1.5 times" in failure(
        wrong, twice, normal(9), differentiable=["x"]
    )
    assert "grad_x" in failure(wrong, twice, normal(9).requires_grad_())


@pytest.mark.parametrize("which", ["forward", "backward"])
def test_a_changed_input_is_blamed_on_the_pass_that_changed_it(which):
    x, kernel = normal(9), doubling(**{which: lambda x: x.add_(1).numel() and 2})
    said = failure(kernel, lambda x: 2 * x, x, differentiable="x")
    assert re.search(rf"\[input_modified\].* in the {which} pass", said)
    assert torch.equal(x, normal(9))


def test_an_input_that_is_changed_in_place_must_be_declared():
    def add(total, x):
        total += x

    given = normal(9), normal(9) + 1
    with pytest.raises(InputError, match="in_place"):
        check(add, add, given)
    check(add, add, given, in_place=["total"])
    assert "total[" in failure(lambda total, x: total.sub_(x), add, given, in_place="total")
    assert torch.equal(given[0], normal(9))


def test_modules_are_copied_and_their_parameters_can_be_checked():
    class Layer(nn.Linear):
        def forward(self, input):
            return input @ self.weight.T + self.bias.detach()

    ours, theirs = Layer(6, 4), nn.Linear(6, 4)
    weight = ours.weight.clone()
    check(ours, theirs, {"input": normal(5, 6)}, differentiable=["weight"])
    with pytest.raises(AssertionError, match="no gradient reaches bias"):
        check(ours, theirs, normal(5, 6).requires_grad_())
    check(lambda x: x @ theirs.weight.T + theirs.bias, theirs, normal(5, 6))
    assert "no gradient reaches bias" in failure(
        ours, theirs, normal(5, 6), differentiable=["bias"]
    )
    assert (torch.equal(ours.weight, weight), theirs.weight.dtype) == (True, torch.float32)


def test_a_module_class_gets_its_sizes_through_init():
    options = {"sizes": SIZES, "init": {"normalized_shape": "d"}, "smallest": {"d": 8}}
    given = lambda n, d: torch.randn(n, d)  # noqa: E731
    check(nn.LayerNorm, nn.LayerNorm, given, **options)
    assert "[wrong_value]" in failure(nn.RMSNorm, nn.LayerNorm, given, **options)


@pytest.mark.parametrize("given", [{"inputs": inputs, "sizes": SIZES}, {"inputs": normal(40, 50)}])
def test_the_properties_of_a_spec_are_keywords(given):
    def depends_on_the_batch(x):
        return x * (1 + 1e-6 * (len(x) > 100))

    check(lambda x: x.clone(), lambda x: x + 0, **given, batch_invariant=True, trials=1)
    said = failure(depends_on_the_batch, lambda x: x + 0, **given, batch_invariant=True)
    assert "[not_batch_invariant]" in said
    calls = iter(range(1000))
    drifts = lambda x: x * (1 + 1e-6 * next(calls))  # noqa: E731
    assert "[not_deterministic]" in failure(drifts, lambda x: x + 0, **given, deterministic=True)


def test_an_exception_has_the_frames_of_the_users_code_and_no_others():
    def inner(x):
        return x.view(7, -1)

    said = failure(lambda x: inner(x), reference, normal(3, 5))
    assert re.findall(r"line \d+, in (\S+)", said) == ["<lambda>", "inner"]
    assert "return x.view(7, -1)" in said


def test_print_monkeypatch_and_skip_work_inside_the_kernel(capsys, monkeypatch):
    monkeypatch.setattr(torch, "allclose", None)
    check(lambda x: print("called") or softmax(x), reference, normal(3, 5))
    assert "called" in capsys.readouterr().out
    with pytest.raises(pytest.skip.Exception):
        check(lambda x: pytest.skip("not here"), reference, normal(3, 5))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernel could run here")
def test_a_kernel_that_could_not_run_is_no_pass():
    assert "was not checked" in failure(lambda x: x.cuda().cpu(), lambda x: x + 0, normal(3))


@pytest.mark.parametrize("kernel", [softmax, without_maximum])
def test_the_callers_generators_and_switches_are_put_back(kernel, request):
    from torch.utils import cpp_extension

    def state():
        generators = (
            random.getstate(),
            numpy.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        switches = torch.backends.cuda.matmul.fp32_precision, torch.is_grad_enabled()
        return generators, switches, torch.get_num_threads(), cpp_extension.load_inline

    request.addfinalizer(pin_float32)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with torch.inference_mode():
        before = state()
        record = kernelgate.check(reference, kernel, inputs=inputs, sizes=SIZES, differentiable="x")
        assert state() == before
    assert record.status == ("passed" if kernel is softmax else "incorrect")


def test_the_candidate_keeps_its_threads_while_the_reference_has_one():
    usual, ours, theirs = torch.get_num_threads(), set(), set()
    torch.set_num_threads(3)
    try:
        check(
            lambda x: ours.add(torch.get_num_threads()) or x + 0,
            lambda x: theirs.add(torch.get_num_threads()) or x + 0,
            normal(5),
        )
    finally:
        torch.set_num_threads(usual)
    assert (ours, theirs) == ({3}, {1})


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        (normal(3), {"rtoll": 1}, "unknown option `rtoll`; did you mean `rtol`"),
        (normal(3), {"rtol": -1}, "tolerance.rtol: must be greater"),
        (normal(3), {"rtol": 1, "tolerance": {"rtol": 2}}, "rtol is given twice"),
        (normal(3), {"sizes": SIZES}, "needs `inputs` to be a function"),
        (normal(3), {"differentiable": ["y"]}, "unknown floating-point tensor `y`"),
        (normal(3), {"sanitize": True}, "cannot be used with a Python callable"),
        (normal(3), {"dtype": "int8"}, "dtype must be"),
        (3, {}, "inputs: must be a tuple or a dict"),
        ({"y": normal(3), "z": 1}, {}, "the reference failed: TypeError"),
        ({"y": normal(3), "x": 1}, {}, "But `x` is input 2, and there it is parameter 1"),
        (([normal(3).requires_grad_()],), {}, "`x` requires a gradient, which is checked only"),
        ((SHARED := normal(3), SHARED), {"in_place": "x"}, "`x` and `input1` are the same memory"),
        (inputs, {"sizes": {"n": 3}}, "the `inputs` function failed"),
        (inputs, {"sizes": SIZES | {"k": 2}}, "unknown argument `k`"),
        (inputs, {"sizes": {"n": 2.5, "d": 3}}, "whole numbers"),
        (inputs, {"sizes": SIZES, "jitter": {"m": 0}}, "unknown size `m`"),
    ],
)
def test_bad_usage_is_an_input_error_that_names_the_option(given, options, words):
    with pytest.raises(InputError, match=re.escape(words)):
        check(softmax, reference, given, **options)


def test_a_module_must_use_parameters_that_start_as_constants():
    class Plain(nn.LayerNorm):
        def forward(self, x):
            return nn.functional.layer_norm(x, (10,))

    theirs = nn.LayerNorm(10)
    assert "[parameter_ignored]" in failure(Plain(10), theirs, normal(6, 10))
    check(nn.LayerNorm(10).forward, theirs, normal(6, 10))
    check(lambda x: theirs(x), theirs, normal(6, 10))


def test_an_inputs_function_keeps_its_own_dtype_and_may_leave_an_output_empty():
    def make(n, dtype=torch.bfloat16):
        return torch.randn(n, dtype=dtype), torch.empty(n, dtype=dtype).fill_(next(counter))

    def kernel(x, out):
        seen.add(x.dtype)
        out.copy_(x)

    counter = itertools.count()
    for options, dtype in [({}, torch.bfloat16), ({"dtype": "float16"}, torch.float16)]:
        seen = set()
        sizes = {"n": numpy.int64(9)}
        check(kernel, lambda x, out: out.copy_(x), make, sizes=sizes, in_place="out", **options)
        assert seen == {dtype}


def test_tensors_in_a_dataclass_are_copied_and_watched():
    given = dataclasses.make_dataclass("Given", ["a"], frozen=True)(normal(5))
    assert "[input_modified]" in failure(lambda p: p.a.mul_(2), lambda p: p.a * 2, (given,))
    assert torch.equal(given.a, normal(5))


def test_a_probe_that_was_not_promised_leaves_room_for_a_kernel_that_ignores_it():
    def trusts_its_sizes(x):
        y = torch.empty(x.shape)
        ctypes.memset(y.data_ptr(), 0, 4 * 64 * max(x.stride(0), 4096))
        return y

    with pytest.warns(KernelWarning, match="edge_size|strided_input"):
        check(trusts_its_sizes, torch.zeros_like, normal(64, 4096))


def test_indices_are_never_cut_or_given_gaps_unless_that_is_promised():
    seen = set()

    def gather(table, indices):
        seen.add((table.shape, indices.shape, indices.stride()))
        return table[indices]

    check(gather, lambda table, indices: table[indices], (normal(50, 4), torch.arange(8)))
    assert seen == {((50, 4), (8,), (1,))}
