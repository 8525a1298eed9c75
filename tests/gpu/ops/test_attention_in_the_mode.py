"""The mode routes PyTorch's attention, so a model of `transformers` keeps its bits in six ways."""

import copy
from functools import partial

import pytest
import torch
from attending import assert_right, qkv
from invariant import same_bits
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import kernelgate
from kernelgate import ops

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 512}
SIZES |= {"max_position_embeddings": 4096, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 512}
FAMILIES = {
    "llama": GROUPED,
    "qwen3": GROUPED | {"head_dim": 128},
    "gpt2": {},
    "qwen3_moe": GROUPED
    | {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 128},
    "mistral": GROUPED | {"sliding_window": 700},
    "gemma3_text": GROUPED
    | {"sliding_window": 300, "layer_types": ["sliding_attention", "full_attention"]},
}


def in_mode(*args, **options):
    with ops.set_batch_invariant_mode():
        return sdpa(*args, **options)


def model_of(family, dtype=torch.bfloat16):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config).to("cuda", dtype).eval()


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        *((name, torch.bfloat16) for name in FAMILIES),
        ("qwen3", torch.float16),
        ("mistral", torch.float32),
    ],
    ids=str,
)
def test_the_six_ways_agree(family, dtype):
    model = model_of(family, dtype)
    with ops.set_batch_invariant_mode():
        report = kernelgate.check_invariance(model, torch.randint(512, (2100,)))
    assert report.passed, report


def test_the_six_ways_differ_outside_the_mode():
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        assert not kernelgate.check_invariance(model_of("llama"), torch.randint(512, (2100,)))


@pytest.mark.parametrize("family", ["qwen3", "mistral"])
@torch.no_grad()
def test_the_logits_are_as_close_to_float64_as_pytorchs(family):
    model, tokens = model_of(family), torch.randint(512, (1, 2100), device="cuda")
    truth, theirs = copy.deepcopy(model).double()(tokens).logits, model(tokens).logits
    with ops.set_batch_invariant_mode():
        ours = model(tokens).logits
    assert (ours - truth).norm() <= 1.05 * (theirs - truth).norm()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@torch.no_grad()
def test_generate_gives_the_logits_of_one_pass(cache):
    model, tokens = model_of("mistral"), torch.randint(3, 512, (2, 1100), device="cuda")
    real = torch.ones_like(tokens)
    real[1, :37] = 0
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    with ops.set_batch_invariant_mode():
        made = model.generate(tokens, attention_mask=real, cache_implementation=cache, **options)
        rescored = model(made.sequences[1:, 37:-1]).logits[0, -8:]
    assert same_bits(torch.stack(made.logits)[:, 1], rescored.float())


@pytest.mark.parametrize(
    ("shapes", "mask_shape", "options"),
    [
        ([(2, 4, 9, 16), (2, 2, 33, 16), (2, 2, 33, 8)], None, {"enable_gqa": True, "scale": 0.3}),
        ([(2, 4, 9, 16), (2, 4, 33, 16), (2, 4, 33, 16)], None, {"is_causal": True}),
        ([(2, 4, 33, 16), (2, 4, 9, 16), (2, 4, 9, 16)], None, {"is_causal": True}),
        ([(1, 4, 9, 16), (2, 1, 33, 16), (2, 4, 33, 16)], (2, 1, 9, 33), {}),
        ([(2, 4, 9, 16), (2, 2, 33, 16), (2, 1, 33, 16)], (9, 33), {"enable_gqa": True}),
        ([(9, 16), (33, 16), (33, 16)], (9, 33), {}),
        ([(2, 3, 4, 9, 16), (3, 4, 33, 16), (3, 4, 33, 16)], (4, 1, 33), {}),
    ],
)
def test_the_route_takes_pytorchs_arguments(shapes, mask_shape, options):
    tensors = [torch.randn(shape, device="cuda") for shape in [*shapes, mask_shape] if shape]
    assert_right(partial(in_mode, **options), partial(sdpa, **options), *tensors)


def test_the_route_is_taken_under_inference_mode_and_autocast():
    q, k, v = qkv(2, 4, 4, 300, 300, 64, torch.bfloat16)
    expected = ops.attention(q, k, v)
    with torch.inference_mode():
        assert same_bits(in_mode(q.clone(), k.clone(), v.clone()), expected)
    with torch.autocast("cuda", torch.bfloat16):
        assert same_bits(in_mode(q.float(), k.float(), v.float()), expected)


def test_dropout_stays_pytorchs():
    tensors = qkv(2, 4, 4, 300, 300, 64, torch.bfloat16)
    results = []
    for function in (sdpa, in_mode):
        torch.manual_seed(1)
        results.append(function(*tensors, dropout_p=0.5))
    assert same_bits(*results)


def test_torch_func_and_second_derivatives_still_work():
    q, k, v = qkv(2, 4, 4, 30, 30, 64, torch.float32)
    gradient = torch.func.grad(lambda x: sdpa(x, k, v).square().sum())

    def second():
        with sdpa_kernel(SDPBackend.MATH):
            x = q.detach().requires_grad_()
            (first,) = torch.autograd.grad(sdpa(x, k, v).square().sum(), x, create_graph=True)
            return torch.autograd.grad(first.square().sum(), x)

    expected = gradient(q), second()
    with ops.set_batch_invariant_mode():
        torch.testing.assert_close((gradient(q), second()), expected, atol=1e-3, rtol=1e-3)


def test_a_compiled_caller_still_runs():
    tensors = qkv(2, 4, 4, 30, 30, 64, torch.float32)
    compiled = torch.compile(lambda *x: sdpa(*x), fullgraph=True, backend="aot_eager")
    with ops.set_batch_invariant_mode():
        torch.testing.assert_close(compiled(*tensors), sdpa(*tensors), atol=1e-5, rtol=1e-5)
