"""The checks of padding and of chunks, on candidates that are all within the tolerance."""

import re
from textwrap import dedent

import pytest
import torch
from workbench import check, codes

from kernelgate.errors import InputError
from kernelgate.testing import assert_correct

ATTENTION = """\
version: 1
reference: functions.py:attention
candidate: functions.py:candidate
inputs:
  q: {shape: [2, queries, 8], normal: {}}
  k: {shape: [2, keys, 8], normal: {}}
  v: {shape: [2, keys, 8], normal: {}}
  real: {shape: [2, keys], dtype: bool, constant: 1}
jitter: {queries: 0.25}
trials: 2
properties:
  PROPERTY
cases:
  small: {sizes: {queries: 40, keys: queries + 5}}
"""
PADDING = "padding_invariant: {size: [queries, keys], fill: {real: false}}"
CHUNKS = "chunk_invariant: {size: queries, history: keys}"

FUNCTIONS = """\
import torch

def visible(q, k, real):
    n, m = q.size(1), k.size(1)
    return torch.ones(n, m, dtype=torch.bool).tril(m - n) & real[:, None]

def attention(q, k, v, real):
    return (q @ k.mT).masked_fill(~visible(q, k, real), -torch.inf).softmax(-1) @ v

def fused(q, k, v, real):
    q4, k4, v4, mask = (t[:, None] for t in (q, k, v, visible(q, k, real)))
    return torch.nn.functional.scaled_dot_product_attention(q4, k4, v4, mask, scale=1)[:, 0]

def in_order(q, k, v, real):
    scores = sum(q[:, :, None, d] * k[:, None, :, d] for d in range(8))
    scores = scores.masked_fill(~visible(q, k, real), -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).double().exp().float()
    sums = [(weights * v[:, None, :, d]).cumsum(-1)[..., -1] for d in range(8)]
    return torch.stack(sums, -1) / weights.cumsum(-1)[..., -1:]

def nudged(y):
    return y.nextafter(y + 1)

def decay(x, state):
    steps = [state := state * 0.5 + step for step in x]
    return torch.stack(steps), state

def candidate(*inputs):
"""

SCAN = """\
version: 1
reference: functions.py:decay
candidate: functions.py:candidate
inputs:
  x: {shape: [steps, 4], normal: {}}
  state: {shape: [4], normal: {}}
outputs: [y, last]
trials: 1
properties:
  PROPERTY
cases:
  small: {sizes: {steps: 48}}
"""
CARRY = "chunk_invariant: {size: steps, carry: {state: last}}"


@pytest.fixture
def verdict(tmp_path):
    def run(declared, body, spec=ATTENTION):
        lines = "".join(f"    {line}\n" for line in dedent(body).splitlines())
        (tmp_path / "functions.py").write_text(FUNCTIONS + lines)
        (path := tmp_path / "spec.yaml").write_text(spec.replace("PROPERTY", declared))
        return check(path)

    return run


def errors(result):
    return [one for one in result.findings if one.severity == "error"]


def test_attention_with_one_order_of_summation_passes_both(verdict):
    result = verdict(f"{PADDING}\n  {CHUNKS}", "return in_order(*inputs)")
    assert result.status == "passed"
    for trial in result.cases[0].trials:
        padded, cut = trial.sequences
        assert (padded.property, padded.sizes) == ("padding_invariant", ("queries", "keys"))
        assert (cut.property, cut.sizes) == ("chunk_invariant", ("queries", "keys"))
        assert padded.count == 23
        assert cut.count >= 5


@pytest.mark.parametrize("declared", [PADDING, CHUNKS])
def test_pytorchs_attention_has_neither_property(verdict, declared):
    result = verdict(declared, "return fused(*inputs)")
    assert codes(result) == [f"not_{declared.partition(':')[0]}"]


@pytest.mark.parametrize(
    ("declared", "change", "code", "message"),
    [
        (
            PADDING,
            "if not real[0, 0]: y[:, -1] = nudged(y[:, -1])",
            "not_padding_invariant",
            "padded by 1 on the left: .* at position 39 of axis 1; 1 of 40 positions differ",
        ),
        (PADDING, "if k.size(1) > 1000: y = nudged(y)", "not_padding_invariant", "by 1024 on"),
        (PADDING, "if not real[0, -1]: y = y[:, :-1]", "wrong_shape", "padded by 1 on the right"),
        (PADDING, "assert real[0, 0] or real[0, -1]", "exception", "left and .* on the right"),
        (CHUNKS, "if k.size(1) == 6: y = nudged(y)", "not_chunk_invariant", "at position 0 of"),
        (CHUNKS, "if q.size(1) == 39: y = y[:, 1:]", "wrong_shape", r"cut at 39: .*\[2, 38, 8\]"),
    ],
)
def test_a_candidate_that_changes_in_one_way_fails(verdict, declared, change, code, message):
    body = f"q, k, v, real = inputs\ny = in_order(*inputs)\n{change}\nreturn y"
    (error,) = errors(verdict(declared, body))
    assert error.code == code
    assert re.search(message, error.message)


def test_only_the_declared_side_is_padded_and_only_by_the_sizes_multiple(verdict):
    declared = (
        PADDING.replace("fill", "side: right, fill") + "\ndomain: {multiple_of: {queries: 8}}"
    )
    body = "assert inputs[3][0, 0] and inputs[0].size(1) % 8 == 0\nreturn in_order(*inputs)"
    assert verdict(declared, body).status == "passed"


def test_a_state_is_carried_from_chunk_to_chunk_and_compared_at_the_end(verdict):
    assert verdict(CARRY, "return decay(*inputs)", SCAN).status == "passed"
    body = "y, last = decay(*inputs)\nreturn y, nudged(last) if len(y) == 1 else last"
    (error,) = errors(verdict(CARRY, body, SCAN))
    assert error.message.endswith("cut at 47: last has other bits than in the whole call")


@pytest.mark.parametrize(
    ("declared", "spec", "cause"),
    [
        ("padding_invariant: [queries, keys]", ATTENTION, "own output has other values. Give `fi"),
        ("chunk_invariant: queries", ATTENTION, "own output has other values. Name the size"),
        ("chunk_invariant: steps", SCAN, "own y has other values. .* with `carry`"),
        (CARRY.replace("last", "lost"), SCAN, "unknown output `lost`"),
        (CARRY.replace("last", "y"), SCAN, "the reference's y has shape"),
        (
            "padding_invariant: {size: keys, fill: {real: 0, k: 1e99}}",
            ATTENTION,
            "reference failed",
        ),
        ("chunk_invariant: {size: keys, history: queries}", ATTENTION, "fewer than the sequence's"),
    ],
    ids=[
        "no fill",
        "no history",
        "no carry",
        "unknown output",
        "wrong output",
        "bad fill",
        "short history",
    ],
)
def test_a_declaration_that_the_reference_breaks_is_a_bad_spec(verdict, declared, spec, cause):
    body = f"return {'decay' if spec is SCAN else 'in_order'}(*inputs)"
    with pytest.raises(InputError, match=rf"spec.yaml:\d+: .*{cause}"):
        verdict(declared, body, spec)


def update(x, state):
    return torch.stack([state.mul_(0.5).add_(step).clone() for step in x])


def test_a_state_that_is_updated_in_place_is_carried_too():
    def inputs(steps):
        return {"x": torch.randn(steps, 4), "state": torch.randn(4)}

    def wrong(x, state):
        y = update(x, state)
        state.copy_(state.nextafter(state + 1) if len(x) == 1 else state)
        return y

    options = {"sizes": {"steps": 20}, "in_place": ["state"], "chunk_invariant": "steps"}
    assert_correct(update, update, inputs, device="cpu", **options)
    with pytest.raises(AssertionError, match=r"not_chunk_invariant.*state has other bits"):
        assert_correct(wrong, update, inputs, device="cpu", **options)


def test_keywords_pad_an_input_along_each_of_its_axes():
    def exact(scores):
        weights = (scores - scores.amax(-1, keepdim=True)).double().exp()
        return (weights / weights.cumsum(-1)[:, -1:]).to(scores.dtype)

    def run(candidate):
        assert_correct(
            candidate,
            lambda scores: scores.softmax(-1),
            lambda n: {"scores": torch.rand(n, n)},
            sizes={"n": 50},
            padding_invariant={"size": "n", "fill": {"scores": -torch.inf}},
            device="cpu",
        )

    run(exact)
    with pytest.raises(AssertionError, match=r"not_padding_invariant.* 1 on the left"):
        run(lambda x: exact(x) * (1 + 1e-6 * (x[0, -1].isinf() & x[-1, 0].isinf())))


@pytest.mark.parametrize("key", ["batch_invariant", "padding_invariant", "chunk_invariant"])
def test_a_set_up_gets_the_sizes_of_each_call(key):
    def setup(candidate, n):
        return lambda x: candidate(x).view(n, 3)

    def inputs(n):
        return {"x": torch.randn(n, 3)}

    options = {"sizes": {"n": 9}, "trials": 1, "setup": setup, "device": "cpu", key: "n"}
    assert_correct(lambda x: -x, lambda x: -x, inputs, **options)
