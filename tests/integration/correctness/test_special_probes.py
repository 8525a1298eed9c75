"""Each kind of probe finds its fault, spares the right twin, and obeys its key of `domain`."""

import math
import re
from functools import partial
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from workbench import model
from zoo import Specimen, errors

import kernelgate
from kernelgate import Status
from kernelgate.problem.domain import Kind

X = {"shape": ["m", "n"], "normal": {}}
LABELS = {"shape": ["m"], "dtype": "int64", "randint": {"high": "n"}}


def check(reference, candidate, inputs=None, **options):
    options = {"sizes": {"m": 12, "n": 32}, "trials": 2, "seed": 1, "device": "cpu"} | options
    return kernelgate.check(reference, candidate, inputs=inputs or {"x": X}, **options)


def all_off(but):
    return {kind: False for kind in get_args(Kind) if kind != but} | {"views": False}


def codes(record):
    return {finding.code for finding in record.findings}


def normalise(x, least=1e-30):
    return x / x.abs().amax(-1, keepdim=True).clamp(min=least)


def softmax_of_sampled_maximum(x):
    top = x[:, : -(-x.shape[1] // 2)].amax(-1, keepdim=True)
    weights = (x - top.maximum(x.amax(-1, keepdim=True).clamp(max=1000))).exp()
    return weights / weights.sum(-1, keepdim=True)


def logsumexp_by_tiles(x):
    parts = []
    for tile in x.split(8, -1):
        top = tile.amax(-1, keepdim=True)
        parts.append(top + (tile - top).exp().sum(-1, keepdim=True).log())
    return torch.cat(parts, -1).logsumexp(-1)


def shifted(x, by):
    return x.roll(by, -1)


def masked_mean(x, keep, least=1):
    return x.where(keep, 0).sum(-1) / keep.sum(-1).clamp(min=least)


def sums(x, starts, reduce=lambda part: part.sum(0)):
    return torch.stack([reduce(part) for part in x.split(starts.diff().tolist())])


def gather(x, labels):
    return x.gather(1, labels.clamp(min=0)[:, None])[:, 0].where(labels >= 0, 0)


def add_rows(x, labels, accumulate=True):
    return x.new_zeros(x.shape[1]).index_put_((labels,), x[:, 0], accumulate)


def affine(x, bias, factor, negate):
    return (-x if negate else x) * factor + (0 if bias is None else bias)


def scale_into(out, x, beta=None):
    out.copy_(x * 2 if beta is None else x * 2 + beta * out)


def product(fault=None):
    """Returns x * y, with a backward pass that has the fault."""
    kept = {}

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.saved = kept["latest"] = x.detach().clone(), y.detach().clone()
            return x * y

        @staticmethod
        def backward(ctx, grad):
            x, y = kept["latest"] if fault == "shares what it saves" else ctx.saved
            if fault == "ignores strides":
                grad = grad.as_strided(grad.shape, (grad.shape[1], 1))
            if fault == "needs both" and not ctx.needs_input_grad[0]:
                return None, None
            if fault == "drops small gradients":
                x = x.where(x.abs() < 50, 0)
            of_y = x.mul_(grad) if fault == "spoils what it saved" else x * grad
            in_place = fault == "writes into the gradient" and grad.is_contiguous()
            return grad.mul_(y) if in_place else grad * y, of_y

    return lambda x, y: Product.apply(x, y)


def into_one_buffer():
    buffers = {}
    return lambda x: torch.mul(x, 2, out=buffers.setdefault(x.shape, torch.empty(x.shape)))


PRODUCT = {"inputs": {"x": X, "y": X}, "differentiable": ["x", "y"]}
AFFINE = {"inputs": {"x": X, "bias": {"shape": ["n"], "normal": {}}, "factor": 0.5, "negate": True}}
MASKED = {"x": X, "keep": {"shape": ["m", "n"], "dtype": "bool", "randint": {"high": 2}}}
SEQUENCES = {"x": X, "starts": {"shape": [6], "offsets": {"total": "m"}}}
ROWS = {"jitter": {"m": 0.25}}

# The kind, the reference (which is also the right twin), the wrong twin, and the options.
WARNED = [
    ("zero_rows", normalise, partial(normalise, least=0), {}),
    ("zero_rows", masked_mean, partial(masked_mean, least=0), {"inputs": MASKED, "jitter": 0}),
    ("outliers", lambda x: x.softmax(-1), softmax_of_sampled_maximum, {}),
    (
        "large_offset",
        lambda x: x.var(-1, correction=0),
        lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
        ROWS,
    ),
    ("large_values", lambda x: x * 2, lambda x: x.clamp(-1e5, 1e5) * 2, {}),
    ("ties", lambda x: x.amax(-1), lambda x: x.where(x == x.amax(-1, True), 0).sum(-1), {}),
    ("minus_inf", lambda x: x.logsumexp(-1), logsumexp_by_tiles, {}),
    ("nan", lambda x: x.relu(), lambda x: x.where(x > 0, 0), {}),
    ("other_arguments", affine, lambda x, bias, factor, negate: affine(x, bias, factor, 1), AFFINE),
    (
        "other_arguments",
        affine,
        lambda x, bias, factor, negate: affine(x, bias, 0.5, negate),
        AFFINE,
    ),
    (
        "other_arguments",
        affine,
        lambda x, bias, factor, negate: affine(x, 1 if bias is None else bias, factor, negate),
        AFFINE,
    ),
    ("other_arguments", shifted, lambda x, by: shifted(x, 6), {"inputs": {"x": X, "by": 6}}),
    (
        "unset_outputs",
        scale_into,
        partial(scale_into, beta=0),
        {"inputs": {"out": {"shape": ["m", "n"], "constant": 0}, "x": X}, "in_place": ["out"]},
    ),
    ("kept_gradients", product(), product("writes into the gradient"), PRODUCT),
    ("second_backward", product(), product("spoils what it saved"), PRODUCT),
    ("some_gradients", product(), product("needs both"), PRODUCT),
]
# These might end the caller's process, so only a worker tries them without a promise.
RISKY = [
    ("other_arguments", shifted, lambda x, by: shifted(x, 3), {"inputs": {"x": X, "by": 3}}),
    ("empty_batch", lambda x: x * 2, lambda x: (x.view(len(x), -1) * 2).view(x.shape), {}),
    (
        "empty_batch",
        sums,
        partial(sums, reduce=lambda part: part.mean(0) * len(part)),
        {"inputs": SEQUENCES},
    ),
    (
        "sentinels",
        gather,
        lambda x, labels: x[torch.arange(len(x)), labels],
        {"inputs": {"x": X, "labels": LABELS}},
    ),
]
FAILED = [
    ("gradient_views", product(), product("ignores strides"), PRODUCT),
    ("later_calls", product(), product("shares what it saves"), PRODUCT),
    ("later_calls", lambda x: x * 2, into_one_buffer(), {}),
]


@pytest.mark.parametrize(("kind", "reference", "wrong", "options"), WARNED)
def test_a_kind_that_is_not_promised_gives_a_warning(kind, reference, wrong, options):
    warned = check(reference, wrong, **options, **all_off(but=kind))
    assert (warned.status, codes(warned)) == (Status.PASSED, {kind})


@pytest.mark.parametrize(("kind", "reference", "wrong", "options"), WARNED + RISKY)
def test_a_promised_kind_fails_only_the_wrong_twin(kind, reference, wrong, options):
    options = options | all_off(but=kind) | {kind: True}
    failed = check(reference, wrong, **options)
    assert failed.status.against_kernel
    assert kind in codes(failed)
    assert not check(reference, reference, **options).findings


@pytest.mark.parametrize(("kind", "reference", "wrong", "options"), FAILED)
def test_what_any_caller_may_do_needs_no_promise(kind, reference, wrong, options):
    failed = check(reference, wrong, **options)
    assert (failed.status, kind in codes(failed)) == (Status.INCORRECT, True)
    assert check(reference, wrong, **options, **{kind: False}).status is Status.PASSED


def test_indices_must_be_allowed_to_repeat_unless_they_are_drawn_distinct():
    wrong, sizes = partial(add_rows, accumulate=False), {"m": 3, "n": 5000}
    record = check(add_rows, wrong, {"x": X, "labels": LABELS}, sizes=sizes, jitter=0)
    assert (record.status, "repeated_indices" in codes(record)) == (Status.INCORRECT, True)
    distinct = LABELS | {"randint": {"high": "n", "distinct": True}}
    assert not check(add_rows, wrong, {"x": X, "labels": distinct}, sizes=sizes, jitter=0).findings


def test_the_probes_of_scales_check_gradients_too():
    record = check(product(), product("drops small gradients"), **PRODUCT)
    assert (record.status, "input_scale" in codes(record)) == (Status.INCORRECT, True)


def test_a_whole_number_that_is_a_length_keeps_its_value():
    inputs, options = {"x": X, "count": {"value": "n"}}, all_off(but="other_arguments")
    record = check(
        lambda x, count: x.sum(-1) / count, lambda x, count: x.mean(-1), inputs, **options
    )
    assert not record.findings


def test_a_kernel_may_refuse_a_flag_that_is_not_promised():
    def refuses(x, bias, factor, negate):
        assert negate
        return affine(x, bias, factor, negate)

    record = check(affine, refuses, **AFFINE)
    assert not record.findings
    (probe,) = (p for p in record.results[0].cases[0].probes if p.name == "other_negate")
    assert (probe.status, "the candidate refuses it" in probe.reason) == (Status.NOT_RUN, True)
    assert check(affine, refuses, **AFFINE, other_arguments=True).status is Status.CRASHED


def test_a_transposed_input_gives_a_warning_if_the_result_is_wrong_and_none_if_it_is_refused():
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2

    record = check(lambda x: x * 2, ignores_strides)
    assert (record.status, codes(record)) == (Status.PASSED, {"strided_input"})
    assert not check(lambda x: x * 2, ignores_strides, views=False).findings
    assert not check(lambda x: x * 2, lambda x: (x.view(-1) * 2).view(x.shape)).findings


def test_a_kind_warns_once_however_many_cases_show_it():
    record = check(normalise, partial(normalise, least=0), matrix={"m": [8, 9]}, sizes={"n": 8})
    assert [finding.code for finding in record.findings] == ["zero_rows"]


def test_a_promise_that_no_case_can_try_is_reported():
    (finding,) = check(lambda x: x * 2, lambda x: x + x, sentinels=True).findings
    assert finding.code == "unused_setting"
    assert finding.message.startswith("domain.sentinels: no case that ran could try it")


def test_running_statistics_are_compared_with_the_references():
    class Frozen(torch.nn.BatchNorm1d):
        def forward(self, x):
            return F.batch_norm(x, None, None, self.weight, self.bias, training=True)

    options = {"inputs": (torch.linspace(-1, 2, 64).view(16, 4).sin(),), "seed": 1, "device": "cpu"}
    record = kernelgate.check(torch.nn.BatchNorm1d(4), Frozen(4), **options)
    assert (record.status, codes(record)) == (Status.PASSED, {"updated_state"})
    assert not kernelgate.check(
        torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4), **options
    ).findings


def test_no_value_is_required_where_the_reference_has_none():
    def zero_for_a_masked_row(x):
        return x.softmax(-1).masked_fill((x == -math.inf).all(-1, keepdim=True), 0)

    assert not check(lambda x: x.softmax(-1), zero_for_a_masked_row, minus_inf=True).findings


def test_a_value_within_tolerance_may_overflow_but_not_where_the_reference_saturates():
    def near_the_limit(x, error=0.0):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return ((wide / 30).tanh() * 65400.3 * (1 + error)).to(x.dtype)

    def saturated(x):
        return (x * 2000).clamp(-65504, 65504)

    options = all_off(but=None) | {"dtype": "float16"}
    assert not check(near_the_limit, partial(near_the_limit, error=3e-3), **options).findings
    assert "not_finite" in codes(check(saturated, lambda x: x * 2000, **options))


def test_nan_may_replace_an_infinity_where_minus_inf_is_no_mask():
    def reference(x):
        return x * torch.tensor([1.0, -1.0]).repeat(x.shape[1])[: x.shape[1]]

    options = all_off(but="minus_inf") | {"minus_inf": True}
    assert not check(reference, lambda x: reference(2 * x - x), **options).findings
    assert "minus_inf" in codes(check(lambda x: x * 3, lambda x: (2 * x - x) * 3, **options))


def test_an_answer_that_the_reference_loses_too_counts_only_if_it_is_promised():
    def loss(x, weight, bias, labels, logits=F.linear):
        wide = torch.promote_types(x.dtype, torch.float32)
        return F.cross_entropy(logits(x, weight, bias).to(wide), labels, reduction="none")

    def rounded_twice(x, weight, bias, labels):
        return loss(x, weight, bias, labels, lambda x, weight, bias: x @ weight.T + bias)

    inputs = {
        "x": X | {"dtype": "bf16"},
        "weight": {"shape": ["v", "n"], "dtype": "bf16", "normal": {"std": 0.09}},
        "bias": {"shape": ["v"], "dtype": "bf16", "normal": {}},
        "labels": LABELS | {"randint": {"high": "v"}},
    }
    options = all_off(but="large_offset") | {
        "sizes": {"m": 188, "n": 131, "v": 1123},
        "jitter": 0,
        "differentiable": ["x"],
        "tolerance": {"atol": 0.05, "rtol": 0.01, "gradients": {"relative_rms": 0.02}},
    }
    assert not check(loss, rounded_twice, inputs, **options).findings
    assert "large_offset" in codes(check(loss, rounded_twice, inputs, **options, large_offset=True))


def test_a_flag_that_the_reference_ignores_is_not_flipped():
    def always_negates(x, bias, factor, negate):
        return affine(x, bias, factor, True)

    assert not check(always_negates, affine, **AFFINE).findings


def test_a_result_may_be_finite_where_the_reference_only_multiplies_a_nan_by_zero():
    def by_a_triangle(x):
        return x.exp() @ torch.ones(x.shape[1], x.shape[1]).triu()

    options = all_off(but="nan") | {"nan": True, "scales": {"x": []}}
    assert not check(by_a_triangle, lambda x: x.exp().cumsum(-1), **options).findings


def test_a_large_batch_is_cut_for_special_values_only_if_the_kernel_takes_other_batches():
    def rows_of_the_warning(candidate):
        options = all_off(but="zero_rows") | {"scales": {"x": []}, "seed": 1, "device": "cpu"}
        x = torch.randn(2048, 512, generator=torch.Generator().manual_seed(0))
        record = kernelgate.check(normalise, candidate, inputs=(x,), **options)
        (finding,) = (one for one in record.findings if one.code == "zero_rows")
        return int(re.search(r"x\.0=(\d+)", finding.message)[1])

    assert rows_of_the_warning(partial(normalise, least=0)) == 16
    assert rows_of_the_warning(lambda x: normalise(x.view(2048, 512), least=0)) == 2048


@pytest.mark.parametrize(
    ("rows", "cut_to", "found"), [(-1, 16, set()), (1024, 1024, {"edge_size"})]
)
def test_a_batch_as_long_as_a_weight_is_cut_too(tmp_path, rows, cut_to, found):
    init = "self.w = nn.Parameter(torch.randn(dim))"
    ends = "def get_inputs(): return [torch.rand(1024, 1024)]\ndef get_init_inputs(): return [1024]"
    (tmp_path / "problem.py").write_text(model("return x * self.w", init, "Model") + ends)
    (tmp_path / "new.py").write_text(model(f"return x.reshape({rows}, 1024) * self.w", init))
    record = kernelgate.check(tmp_path / "problem.py", tmp_path / "new.py", seed=1, device="cpu")
    sizes = {one.name: one.sizes for one in record.results[0].cases[0].probes}
    assert (record.status, codes(record)) == ("passed", found)
    assert sizes["outliers"] == {"input0.0": cut_to, "input0.1": 1024}


def test_the_truth_of_a_probe_is_for_the_inputs_before_the_reference_changed_them():
    def reference(x):  # far from the truth in float32, so that the truth decides
        return (x.mul_(3) + 1e4) - 1e4

    options = all_off(but="zero_rows") | {"zero_rows": True, "scales": {"x": []}}
    options |= {"may_overwrite": ["x"], "allow_reference_error": True}
    record = check(reference, lambda x: x * 3, **options)
    assert (record.status, codes(record)) == ("passed", set())


@pytest.mark.parametrize(
    "is_warm", ["self.shapes[-4:] == [x.shape] * 4", "len(self.shapes) > 5"], ids=["size", "all"]
)
def test_a_buffer_that_is_reused_only_after_a_warm_up_is_found(tmp_path, is_warm):
    forward = f"""\
y = (x * self.weight + self.bias).relu()
self.shapes = [*vars(self).get("shapes", []), x.shape]
return KEPT.setdefault(x.shape, y).copy_(y) if {is_warm} else y"""
    record = Specimen("warms_up", "affine.py", forward, top="KEPT = {}").evaluate(tmp_path, "cpu")
    assert errors(record) == ["wrong_value", "later_calls"]


@pytest.mark.parametrize("own", ["self.weight", "self.renamed"])
def test_a_kernel_that_keeps_the_address_of_its_first_input_fails(tmp_path, own):
    """A CUDA graph does so if it is captured on the caller's tensor."""
    init = f"{own}, self.bias = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))"
    forward = f"return (vars(self).setdefault('first', x) * {own} + self.bias).relu()"
    record = Specimen("keeps", "affine.py", forward, init=init).evaluate(tmp_path, "cpu")
    assert record.results[0].cases[0].status is Status.INCORRECT
    assert errors(record) == ["wrong_value", "later_calls"]
