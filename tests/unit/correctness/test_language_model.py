"""`check_invariance` on a small model that is exact, with one fault planted at a time."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from kernelgate import InputError, check_invariance

WAYS = ["alone", "batched", "left-padded", "chunked", "decoded", "rescored"]
PROMPT = [(7 * n * n + n) % 31 for n in range(80)]


class Identity(nn.Module):
    """A place to plant a fault. All values are small whole numbers."""

    def __init__(self):
        super().__init__()
        self.fault = lambda x: False

    def forward(self, x):
        return x + float(self.fault(x))


class Mixer(nn.Module):
    """Adds up the unmasked tokens so far. Like attention, it works between two other modules."""

    def __init__(self):
        super().__init__()
        self.before, self.after = Identity(), Identity()
        self.fault = lambda x, mask, past: False

    def forward(self, x, mask, past):
        total = (self.before(x) * mask[:, -x.shape[1] :, None]).cumsum(1) + past
        return self.after(total + float(self.fault(x, mask, past))) % 101, total[:, -1:]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer, self.flat, self.heads = Mixer(), Identity(), Identity()

    def forward(self, x, mask, past):
        x, total = self.mixer(x, mask, past)
        x = self.flat(x.flatten(0, 1)).view_as(x)
        return self.heads(x.unflatten(2, (7, 2)).transpose(1, 2)).transpose(1, 2).flatten(2), total


class Model(nn.Module):
    cache_name = "past_key_values"

    def __init__(self):
        super().__init__()
        self.config = SimpleNamespace(max_position_embeddings=len(PROMPT))
        self.tokens, self.positions = (
            nn.Embedding.from_pretrained(torch.arange(n * 14.0).view(n, 14) % 17, freeze=False)
            for n in (31, len(PROMPT))
        )
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.fault = lambda x: False

    def forward(self, input_ids, use_cache, attention_mask=None, position_ids=None, **cache):
        seen, totals = cache.pop(self.cache_name, (0, [0, 0]))
        assert not cache
        end = seen + input_ids.shape[1]
        mask = torch.ones(len(input_ids), end) if attention_mask is None else attention_mask
        x = self.positions(torch.arange(seen, end)[None] if position_ids is None else position_ids)
        x = x + self.tokens(input_ids)
        for index, layer in enumerate(self.layers):
            x, totals[index] = layer(x, mask, totals[index])
        kept = {self.cache_name: (end, totals) if use_cache else None}
        return SimpleNamespace(logits=x + float(self.fault(x)), **kept)


def with_fault(name, fault):
    model = Model()
    model.get_submodule(name).fault = fault
    return model


def blamed(report):
    return {way: one.module for way, one in report.ways.items() if one}


@pytest.mark.parametrize("cache_name", ["past_key_values", "cache"])
@pytest.mark.parametrize("prompt", [PROMPT, torch.tensor([PROMPT]), torch.tensor([3, 0])])
def test_an_exact_model_passes_in_all_six_ways(prompt, cache_name):
    model = Model()
    model.cache_name = cache_name
    report = check_invariance(model, prompt)
    assert report
    assert report.first_module is None
    assert str(report).splitlines() == [f"{way:12} same bits" for way in WAYS]


@pytest.mark.parametrize(
    ("name", "fault", "ways"),
    [
        ("layers.1.mixer.before", lambda x: len(x) == 7, ["batched"]),
        ("layers.0.mixer", lambda x, mask, _: not mask[-1, -1], ["batched"]),
        ("layers.0.mixer", lambda x, mask, _: (mask == 0).sum() == 37, ["left-padded"]),
        ("layers.1.mixer", lambda x, mask, _: 1 < x.shape[1] < mask.shape[1], ["chunked"]),
        ("layers.0.flat", lambda x: len(x) == 2, ["decoded"]),
        ("layers.1.heads", lambda x: x.shape[2] == 7, ["chunked"]),
        ("layers.0.mixer.after", lambda x: x.requires_grad, ["rescored"]),
        ("", lambda x: x.shape[1] == 1, ["decoded"]),
    ],
)
def test_a_fault_is_found_in_its_ways_and_its_module(name, fault, ways):
    report = check_invariance(with_fault(name, fault), PROMPT)
    assert not report
    assert blamed(report) == dict.fromkeys(ways, name)
    assert report.first_module == name


def test_the_report_gives_the_share_the_token_and_the_first_of_two_faults():
    model = with_fault("layers.1.mixer.after", lambda x: x.shape[1] == 1)
    model.layers[1].heads.fault = lambda x: x.shape[2] == 1
    words = "alone: 80.0% of the logits differ from token 16, first in layers.1.mixer.after"
    assert f"decoded      {words}" in str(check_invariance(model, PROMPT))


def test_a_difference_that_never_reaches_the_logits_is_not_blamed():
    model = with_fault("layers.1.flat", lambda x: len(x) == 7 * len(PROMPT))
    model.layers[0].mixer.after.fault = lambda x: 101 * (len(x) == 7)  # lost in the remainder
    assert blamed(check_invariance(model, PROMPT)) == {"batched": "layers.1.flat"}


def test_a_model_that_differs_from_call_to_call_fails_alone():
    calls = iter(range(10**6))
    report = check_invariance(with_fault("layers.0.flat", lambda x: next(calls) / 1024), PROMPT)
    assert blamed(report) == dict.fromkeys(WAYS, "layers.0.flat")


def test_a_difference_that_does_not_come_back_still_fails():
    calls = iter(range(10**6))
    report = check_invariance(with_fault("", lambda x: next(calls) == 1), PROMPT)
    assert blamed(report) == {"alone": None}
    assert "but not in a second run" in str(report)


def test_a_frozen_model_is_rescored_with_gradients_in_inference_mode_and_left_as_it_was():
    model = with_fault("layers.0.flat", lambda x: x.requires_grad).requires_grad_(False).eval()
    with torch.inference_mode():
        assert blamed(check_invariance(model, PROMPT)) == {"rescored": "layers.0.flat"}
    assert not any(one.requires_grad for one in model.parameters())
    assert not any(m.training or m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_other_batches_and_paddings_can_be_chosen():
    model = with_fault("layers.0.mixer", lambda x, mask, _: len(x) == 9 or mask.shape[1] == 85)
    assert check_invariance(model, PROMPT, batches=[3], paddings=[4])
    found = check_invariance(model, PROMPT, batches=[9], paddings=[5, 200]).ways
    assert (found["batched"].arrangement, found["left-padded"].arrangement) == ("last of 9", "by 5")


def test_the_models_own_error_names_the_way():
    with pytest.raises(ZeroDivisionError) as raised:
        check_invariance(with_fault("", lambda x: 0 / (len(x) - 7)), PROMPT)
    assert raised.value.__notes__ == ["The way was: batched, last of 7"]


@pytest.mark.parametrize(
    "prompt", ["some text", [5], [1, -1], [[1, 2], [3, 4]], torch.ones(3), {"input_ids": [1, 2]}]
)
def test_a_prompt_that_is_not_one_list_of_token_ids_is_refused(prompt):
    with pytest.raises(InputError, match="token ids must be a list of 2 or more"):
        check_invariance(Model(), prompt)


def test_what_would_pass_without_a_check_is_refused():
    with pytest.raises(InputError, match="hold NaN"):
        check_invariance(with_fault("", lambda x: torch.nan), PROMPT)
    with pytest.raises(InputError, match="paddings must be"):
        check_invariance(Model(), PROMPT, paddings=[0])
    model = Model()
    model.cache_name = "unknown"
    with pytest.raises(InputError, match="returned no cache"):
        check_invariance(model, PROMPT)
    model.forward = lambda **_: torch.zeros(1)
    with pytest.raises(InputError, match="Model must return `logits`"):
        check_invariance(model, PROMPT)


class InFloat64(TorchFunctionMode):
    """Rounding from float64 to bfloat16 hides the order of a sum."""

    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def wide(x):
            return x.double() if torch.is_tensor(x) and x.is_floating_point() else x

        if function not in self.functions:
            return function(*args, **kwargs or {})
        named = {key: wide(value) for key, value in (kwargs or {}).items()}
        return function(*map(wide, args), **named).to(args[0].dtype)


@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral"])
def test_pytorchs_attention_is_named_in_a_model_of_transformers(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16().eval()
    prompt = torch.randint(300, (150,))
    others = functional.linear, functional.silu, torch.Tensor.mean, torch.rsqrt
    with InFloat64(*others, torch.Tensor.cos, torch.Tensor.sin):
        assert check_invariance(model, prompt).first_module.endswith(".self_attn")
        with InFloat64(functional.scaled_dot_product_attention):
            assert check_invariance(model, prompt)
