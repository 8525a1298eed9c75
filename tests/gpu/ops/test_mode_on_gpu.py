"""PyTorch's operators inside the batch-invariant mode."""

import copy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from invariant import every_dtype, randn, same_bits
from torch import nn
from torch.nn.functional import linear
from torch.profiler import ProfilerActivity, profile

from kernelgate import ops

# Each takes a (7, 24), b (24, 40), c (7, 40), and batches of three of a and b.
CALLS = {
    "mm": lambda a, b, c, aa, bb: a @ b,
    "mm_out": lambda a, b, c, aa, bb: torch.mm(a, b, out=c.new_empty(0)),
    "mm_strided_out": lambda a, b, c, aa, bb: torch.mm(a, b, out=c.new_empty(40, 7).T),
    "addmm": lambda a, b, c, aa, bb: torch.addmm(c[0], a, b),
    "addmm_scaled": lambda a, b, c, aa, bb: torch.addmm(c, a, b, beta=0.5, alpha=-2),
    "addmm_column": lambda a, b, c, aa, bb: torch.addmm(c[:, :1], a, b),
    "addmm_ignoring_nan": lambda a, b, c, aa, bb: torch.addmm(c * torch.nan, a, b, beta=0),
    "addmm_of_nothing": lambda a, b, c, aa, bb: torch.addmm(c[0], a, b, alpha=0),
    "addmm_": lambda a, b, c, aa, bb: c.clone().addmm_(a, b, alpha=3),
    "addmm_out": lambda a, b, c, aa, bb: torch.addmm(c, a, b, beta=2, out=torch.empty_like(c)),
    "addmm_relu": lambda a, b, c, aa, bb: torch._addmm_activation(c[0], a, b),
    "bmm": lambda a, b, c, aa, bb: aa @ bb,
    "baddbmm": lambda a, b, c, aa, bb: torch.baddbmm(c, aa, bb, alpha=0.25),
    "addbmm": lambda a, b, c, aa, bb: torch.addbmm(c, aa, bb, beta=2),
    "mv": lambda a, b, c, aa, bb: a @ b[:, 0],
    "addmv": lambda a, b, c, aa, bb: torch.addmv(c[:, 0], a, b[:, 0], beta=3),
    "dot": lambda a, b, c, aa, bb: a[0] @ a[1],
    "vdot": lambda a, b, c, aa, bb: torch.vdot(a[0], a[1]),
    "einsum": lambda a, b, c, aa, bb: torch.einsum("bij,bjk->bki", aa, bb),
    "linear": lambda a, b, c, aa, bb: linear(aa.transpose(0, 1), b.T, c[0]),
    "softmax": lambda a, b, c, aa, bb: aa.softmax(1),
    "softmax_out": lambda a, b, c, aa, bb: torch.softmax(c, -1, out=torch.empty_like(c)),
    "log_softmax": lambda a, b, c, aa, bb: c.log_softmax(-1),
    "cross_entropy": lambda a, b, c, aa, bb: nn.functional.cross_entropy(c, c.argmax(1)),
    "mean": lambda a, b, c, aa, bb: aa.mean(),
    "mean_dims": lambda a, b, c, aa, bb: aa.mean((0, -1), keepdim=True),
    "mean_out": lambda a, b, c, aa, bb: torch.mean(c, 1, out=c.new_empty(7)),
    "sum": lambda a, b, c, aa, bb: aa.sum(),
    "sum_dims": lambda a, b, c, aa, bb: aa.sum((0, -1), keepdim=True),
    "sum_out": lambda a, b, c, aa, bb: torch.sum(c, 1, out=c.new_empty(7)),
    "layer_norm": lambda a, b, c, aa, bb: nn.functional.layer_norm(c, [40], b[0], b[1]),
    "layer_norm_of_matrices": lambda a, b, c, aa, bb: nn.functional.layer_norm(
        aa, [7, 24], None, a
    ),
    "rms_norm": lambda a, b, c, aa, bb: nn.functional.rms_norm(aa, [24], a[0], 1e-6),
}


def operands(dtype):
    return [
        randn(*s, dtype=dtype) / 2 for s in [(7, 24), (24, 40), (7, 40), (3, 7, 24), (3, 24, 40)]
    ]


def kernels_of(call):
    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        call()
        torch.cuda.synchronize()
    return [event.name for event in recorded.events() if event.device_type.name == "CUDA"]


@every_dtype
@pytest.mark.parametrize("name", CALLS)
def test_a_routed_call_gives_what_pytorch_gives(name, dtype):
    args = operands(dtype)
    truth = CALLS[name](*(arg.double() for arg in args))
    with ops.set_batch_invariant_mode():
        got = CALLS[name](*args)
    assert (got.dtype, got.stride()) == (dtype, truth.stride())
    torch.testing.assert_close(got.double(), truth, atol=(e := 8 * torch.finfo(dtype).eps), rtol=e)


def test_pytorchs_own_samples_of_each_routed_operator_pass():
    script = Path(__file__).with_name("opinfo_samples.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    print(done.stdout[-6000:], done.stderr[-3000:])
    assert done.returncode == 0


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_each_routed_call_launches_our_kernels_inside_the_mode_alone():
    args = operands(torch.float32)
    for name, call in CALLS.items():
        for enabled in (True, False):
            with ops.set_batch_invariant_mode(enabled):
                launched = kernels_of(partial(call, *args))
            assert any("kg::" in kernel for kernel in launched) == enabled, (name, launched)


@every_dtype
def test_every_route_of_a_linear_layer_gives_the_same_bits(dtype):
    x, layer = randn(6, 50, 1024, dtype=dtype), nn.Linear(1024, 520).to("cuda", dtype)
    expected = ops.matmul(x, layer.weight.T, layer.bias)
    strided = x.transpose(0, 1).contiguous().transpose(0, 1)
    for training in (True, False):
        with ops.set_batch_invariant_mode(), torch.inference_mode(not training):
            assert same_bits(layer(x), expected)
            assert same_bits(layer(strided), expected)
            assert same_bits(layer(x[:, -1:]), expected[:, -1:])
            assert same_bits(layer(x[2, 3]), expected[2, 3])
            assert same_bits(strided @ layer.weight.detach().T + layer.bias, expected)
            assert same_bits(layer.weight @ x[2, 3] + layer.bias, expected[2, 3])
            assert same_bits((layer.weight @ x.mT).mT + layer.bias, expected)


def test_a_wider_result_can_be_asked_for():
    x = randn(33, 151936, dtype=torch.float16)
    with ops.set_batch_invariant_mode():
        whole = x.softmax(-1, dtype=torch.float32)
        assert whole.dtype == torch.float32
        assert same_bits(x[4:5].softmax(-1, dtype=torch.float32), whole[4:5])
        assert same_bits(x.mean(1, dtype=torch.float32), ops.mean(x.float(), 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("n", "k"), [(64, 64), (4099, 131), (4096, 520), (37, 40003)])
def test_a_float32_product_of_16_bit_operands_is_the_unrounded_sum(n, k, dtype):
    a, b, bias = randn(700, k, dtype=dtype), randn(k, n, dtype=dtype) / k, randn(n, dtype=dtype)
    truth = a.double() @ b.double()
    with ops.set_batch_invariant_mode():
        wide = torch.mm(a, b, out_dtype=torch.float32)
        torch.testing.assert_close(wide.double(), truth, atol=1e-5, rtol=0)
        assert same_bits(wide.to(dtype), a @ b)
        assert same_bits(torch.bmm(a[None, -3:], b[None], out_dtype=torch.float32)[0], wide[-3:])
        for added in (bias, bias.float()):
            assert same_bits(torch.addmm(added, a, b, out_dtype=torch.float32), wide + bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("normalise", [torch.log_softmax, torch.softmax])
def test_both_ways_to_a_float32_softmax_give_the_same_bits(normalise, dtype):
    x = 3 * randn(5, 151936, dtype=dtype)
    with ops.set_batch_invariant_mode():
        assert same_bits(normalise(x, -1, dtype=torch.float32), normalise(x.float(), -1))


@pytest.mark.parametrize("name", ["mm", "addmm", "bmm", "mv", "dot", "softmax", "mean"])
def test_float64_is_refused_with_a_workaround(name):
    with ops.set_batch_invariant_mode():
        with pytest.raises(RuntimeError, match=r"float64.*set_batch_invariant_mode\(False\)"):
            CALLS[name](*operands(torch.float64))
        with ops.set_batch_invariant_mode(False):
            assert CALLS[name](*operands(torch.float64)).isfinite().all()


@pytest.mark.parametrize(
    "name", [name for name in CALLS if "sum" in name.split("_") or "norm" in name]
)
def test_float64_sums_and_norms_stay_pytorchs(name):
    args = operands(torch.float64)
    with ops.set_batch_invariant_mode():
        got = CALLS[name](*args)
    assert same_bits(got, CALLS[name](*args))


def test_sums_of_other_dtypes_stay_pytorchs():
    whole = torch.randint(2**40, (5, 7), device="cuda")

    def results():
        return [
            whole.sum(),
            whole.int().sum(0, dtype=torch.int16),
            (whole % 2 == 0).sum(1, keepdim=True),
            torch.sum(whole.int(), 1, out=whole.new_empty(0)),
            whole.cfloat().sum(-1),
            whole.float().sum(0, dtype=torch.float64),
            (whole % 2 == 0).sum(1, dtype=torch.float32),
        ]

    with ops.set_batch_invariant_mode():
        got = results()
    torch.testing.assert_close(got, results(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "name", ["mm", "bmm", "softmax", "log_softmax", "mean", "sum", "layer_norm"]
)
def test_a_frequent_call_runs_none_of_our_python(name):
    args, entered = operands(torch.float32), []
    with ops.set_batch_invariant_mode():
        CALLS[name](*args)
        sys.setprofile(lambda frame, *_: entered.append(frame.f_code.co_filename))
        try:
            CALLS[name](*args)
        finally:
            sys.setprofile(None)
    assert __file__ in entered
    assert not any(Path(file).is_relative_to(Path(ops.__file__).parent) for file in entered)


@pytest.mark.parametrize("call", [torch.softmax, torch.log_softmax, torch.mean, torch.sum])
def test_a_dim_out_of_range_is_an_index_error_as_in_pytorch(call):
    with ops.set_batch_invariant_mode():
        for _ in range(2):  # the first call may come through Python
            with pytest.raises(IndexError, match="dim 2 is out of range"):
                call(randn(3, 4), 2)


def test_a_product_with_no_kernel_here_is_refused():
    x, scale = randn(16, 16).to(torch.float8_e4m3fn), randn(1)
    with ops.set_batch_invariant_mode(), pytest.raises(RuntimeError, match="has no _scaled_mm"):
        torch._scaled_mm(x, x.T, scale, scale)


def test_a_result_that_does_not_fit_is_an_out_of_memory_error_as_in_pytorch():
    huge = randn(1, 1024).expand(2**36, 1024)
    with ops.set_batch_invariant_mode():
        for _ in range(2):  # the first call may come through Python
            with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
                torch.layer_norm(huge, [1024])


def test_a_product_scaled_by_zero_leaves_no_nan():
    a, b, c, *_ = operands(torch.float32)
    with ops.set_batch_invariant_mode():
        assert torch.equal(torch.addmm(c, a * torch.nan, b, alpha=0), c)


def test_function_transforms_work_inside():
    a, b, *_ = operands(torch.float32)

    def results():
        def loss(x):
            return (x @ b).log_softmax(-1).mean()

        return torch.func.grad(loss)(a), torch.func.jvp(loss, (a,), (a,)), torch.vmap(loss)(a)

    with ops.set_batch_invariant_mode():
        got = results()
    torch.testing.assert_close(got, results())


def test_first_and_second_derivatives_are_right():
    def derivatives(model, x):
        loss = (model(x).softmax(-1) @ x.mT).log_softmax(-1).square().mean((1, 2)).mean()
        first = torch.autograd.grad(loss, [*model.parameters()], create_graph=True)
        return [*first, *torch.autograd.grad(first[0].square().sum(), [*model.parameters()])]

    model = nn.Sequential(nn.Linear(40, 72), nn.Tanh(), nn.Linear(72, 40)).cuda()
    x = randn(3, 9, 40)
    with ops.set_batch_invariant_mode():
        got = derivatives(model, x)
    truth = derivatives(copy.deepcopy(model).double(), x.double())
    torch.testing.assert_close([one.double() for one in got], truth, atol=1e-6, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:TensorFloat32 tensor cores")
def test_autocast_graphs_and_compiled_products_stay_inside():
    x, layer = randn(300, 1024), nn.Linear(1024, 520).cuda().requires_grad_(False)
    expected = ops.matmul(x, layer.weight.T, layer.bias)
    narrow = ops.matmul(*(t.bfloat16() for t in (x, layer.weight.T, layer.bias)))
    with ops.set_batch_invariant_mode():
        with torch.autocast("cuda", torch.bfloat16):
            assert same_bits(layer(x), narrow)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = layer(x)
        assert same_bits(torch.compile(layer, fullgraph=True)(x), expected)
    graph.replay()
    assert same_bits(captured, expected)


@every_dtype
def test_a_llama_gives_a_prompt_the_same_logits_in_any_batch_only_inside(dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(num_hidden_layers=2, attn_implementation="eager", **sizes)
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).to(dtype).eval()
        prompt, others = torch.randint(32000, (13,)), torch.randint(32000, (64, 50))

    @torch.inference_mode()
    def logits(batch, place, length=13):
        tokens = others[:batch, :length].clone()
        tokens[place, :13] = prompt
        return model(tokens).logits[place, :13]

    with ops.set_batch_invariant_mode():
        alone = logits(1, 0)
        assert same_bits(logits(7, 3), alone)
        assert same_bits(logits(64, 63), alone)
        assert same_bits(logits(7, 0, length=50), alone)
    assert not same_bits(logits(64, 63), logits(1, 0))
    torch.testing.assert_close(logits(1, 0), alone, atol=0.2, rtol=0)


@pytest.mark.parametrize(("experts", "k"), [(8, 2), (128, 8), (256, 16), (4096, 64)])
@pytest.mark.parametrize("tokens", [1, 5001])
def test_ties_among_experts_go_to_the_lowest_index(tokens, experts, k):
    scores = torch.randint(3, (tokens, experts), device="cuda").float().requires_grad_()
    expected = (scores.detach() - torch.arange(experts, device="cuda") / experts).topk(k).indices
    with ops.set_batch_invariant_mode():
        values, indices = scores.topk(k)
    assert torch.equal(indices, expected)
    assert torch.equal(values, scores.gather(1, expected))
    (gradient,) = torch.autograd.grad(values.sum(), scores)
    assert torch.equal(gradient, torch.zeros_like(scores).scatter_(1, expected, 1))


def test_other_calls_of_topk_keep_pytorchs_results_and_errors():
    x = torch.randn(3, 5000, device="cuda")
    calls = [(x, 7), (x, 2, 0, False), (x[:, :9], 0), (x[0, 0], 1), (x.argsort(), 5, 1, False)]
    expected = [torch.topk(*call) for call in calls]
    with ops.set_batch_invariant_mode():
        torch.testing.assert_close([torch.topk(*call) for call in calls], expected, atol=0, rtol=0)
        with pytest.raises(RuntimeError, match="out of range"):
            x.topk(4, 0)
