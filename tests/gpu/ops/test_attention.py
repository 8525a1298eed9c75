"""Attention is right, and a query's bits follow only the keys that it sees and their positions."""

from functools import partial
from itertools import accumulate, pairwise

import pytest
import torch
from attending import FORWARD, assert_near, assert_right, integers, qkv, reference
from invariant import every_dtype, layouts, same_bits
from operators import need_memory, wide

from kernelgate.ops import attention

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
FORMS = [(BF16, 128), (FP16, 64), (BF16, 256), (FP32, 40)]
every_form = pytest.mark.parametrize(("dtype", "dim"), FORMS, ids=str)
causal = partial(attention, causal=True)


def check(tensors, mask=None, causal=False, window=None):
    options = {"mask": mask, "causal": causal, "window": window}
    assert_right(partial(attention, **options), partial(reference.attend, **options), *tensors)


@every_dtype
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_it_and_its_gradients_are_right(dtype, dim):
    check(qkv(1, 1, 1, 128, 128, dim, dtype))
    check(qkv(2, 4, 2, 199, 333, dim, dtype))
    check(qkv(2, 7, 1, 333, 199, dim, dtype), causal=True)
    check(qkv(3, 8, 2, 1, 2500, dim, dtype), causal=True)
    check(qkv(2, 8, 2, 2200, 2200, dim, dtype), causal=True)
    check(qkv(1, 3, 3, 700, 1500, dim, dtype), causal=True, window=300)


@pytest.mark.parametrize(("dim", "value_dim"), [(3, 5), (8, 8), (80, 80), (192, 128), (300, 131)])
def test_any_head_size_is_right(dim, value_dim):
    check(qkv(2, 4, 2, 150, 1100, dim, BF16, value_dim), causal=True)
    check(qkv(2, 4, 2, 1, 1100, dim, BF16, value_dim))
    check(qkv(2, 4, 2, 2, 100, dim, BF16, value_dim))
    check(qkv(2, 130, 1, 2, 70, dim, FP16, value_dim))


@every_form
def test_any_mask_is_right(dtype, dim):
    tensors = qkv(2, 4, 2, 150, 1101, dim, dtype)
    for shape in [(1101,), (150, 1), (2, 1, 1, 1101), (4, 150, 1101), (2, 4, 150, 1101)]:
        seen = torch.rand(shape, device="cuda") < 0.7
        check(tensors, seen)
        check(tensors, torch.randn_like(seen, dtype=dtype).where(seen, -torch.inf), causal=True)
    check(tensors, reference.left_padded((2, 1, 150, 1101), "cuda"), causal=True, window=1000)
    check(tensors, (torch.rand(1101, 150, device="cuda") < 0.5).T)


@every_form
def test_a_mask_has_a_gradient(dtype, dim):
    bias = torch.randn(4, 70, 90, device="cuda", dtype=dtype)
    true = partial(reference.attend, causal=True, window=None)
    assert_right(causal, true, *qkv(2, 4, 2, 70, 90, dim, dtype), bias)


@every_form
@pytest.mark.parametrize("window", [None, 300, 1500])
def test_chunks_and_decoding_give_the_bits_of_one_pass(dtype, dim, window):
    q, k, v = qkv(2, 8, 2, 3200, 3200, dim, dtype)
    whole = causal(q, k, v, window=window)
    for start, end in pairwise([0, 1, 2, 9, 128, 129, 1023, 1024, 1025, 1040, 2900, 3199, 3200]):
        chunk, expected = q[:, :, start:end], whole[:, :, start:end]
        assert same_bits(causal(chunk, k[:, :, :end], v[:, :, :end], window=window), expected), end
        dropped = max(start - (window or end) + 1, 0)
        cache = k[1:, :, dropped:end], v[1:, :, dropped:end]
        got = causal(chunk[1:], *cache, window=window, origins=integers(-dropped))
        assert same_bits(got, expected[1:]), end


@every_form
@pytest.mark.parametrize("group", [1, 3, 8, 16])
def test_decoding_gives_the_bits_of_prefill_however_the_cache_is_shared_out(dtype, dim, group):
    sms = torch.cuda.get_device_properties().multi_processor_count
    for batch, keys in [(1, 70001), (5, 2100), (sms, 2100)]:
        q, k, v = qkv(batch, group, 1, 140, keys, dim, dtype)
        holes = torch.rand(batch, group, 140, keys, device="cuda") < 0.9
        holes[..., 0] = True
        for mask in (None, holes, torch.randn_like(holes, dtype=dtype)):
            whole = causal(q, k, v, mask)
            for last in (slice(-1, None), slice(-2, None)):
                got = causal(q[:, :, last], k, v, None if mask is None else mask[:, :, last])
                assert same_bits(got, whole[:, :, last]), (batch, keys)


@every_form
@pytest.mark.parametrize("pad", [1, 37, 129, 1030])
def test_padding_and_the_form_of_the_mask_change_no_bits(dtype, dim, pad):
    length = pad + 2100 + 5
    q, k, v = qkv(2, 4, 2, length, length, dim, dtype)
    own = (slice(1, 2), slice(None), slice(pad, -5))
    alone = causal(q[own], k[own], v[own])
    real = torch.ones(2, 1, 1, length, device="cuda", dtype=torch.bool)
    real[1, ..., :pad] = real[1, ..., -5:] = False
    padded = causal(q, k, v, real)
    assert same_bits(padded[own], alone)
    assert not padded[1, :, :pad].any()
    seen = real.expand(2, 1, length, length).tril()
    lowest = torch.zeros_like(seen, dtype=dtype).where(seen, torch.finfo(dtype).min)
    for mask in (seen, lowest):
        assert same_bits(attention(q, k, v, mask), padded)
        assert same_bits(attention(q[:, :, -6:-5], k, v, mask[:, :, -6:-5]), padded[:, :, -6:-5])
    repeated = [x.repeat_interleave(2, 1) for x in (k, v)]
    assert same_bits(attention(q, *repeated, seen), padded)


QUERIES, KEYS = [1, 0, 300, 7, 129, 3], [2300, 40, 300, 1025, 1128, 0]


def offsets(lengths):
    return integers(0, *accumulate(lengths))


def end_to_end(tensors):
    return torch.cat([tensor[0].transpose(0, 1) for tensor in tensors])


@every_form
def test_sequences_end_to_end_give_the_bits_of_each_alone(dtype, dim):
    each = [qkv(1, 6, 2, *sizes, dim, dtype) for sizes in zip(QUERIES, KEYS, strict=True)]
    layout = {"query_offsets": offsets(QUERIES), "key_offsets": offsets(KEYS)}
    packed = [end_to_end(tensors) for tensors in zip(*each, strict=True)]
    assert_right(partial(causal, **layout), partial(reference.Model(), **layout), *packed)
    for tensor in packed[1:]:
        tensor[2300:2340] = torch.nan  # a neighbour, which no query sees
    assert same_bits(causal(*packed, **layout), end_to_end(causal(*one) for one in each))


@every_form
def test_unused_tokens_get_zeros(dtype, dim):
    q, k, v = (x[0].transpose(0, 1).requires_grad_() for x in qkv(1, 4, 2, 400, 400, dim, dtype))
    layout = {"query_offsets": integers(0, 50, 200), "key_offsets": integers(0, 150, 300)}
    out = attention(q, k, v, **layout, key_lengths=integers(150, 70))
    gradients = torch.autograd.grad(out, (q, k, v), torch.randn_like(out))
    for tensor, used in zip((out, *gradients), (200, 200, 220, 220), strict=True):
        assert tensor[:used].flatten(1).any(1).all()
        assert not tensor[used:].any()


@every_form
def test_nan_after_the_last_sequence_reaches_no_gradient(dtype, dim):
    q, k, v = (x[0].transpose(0, 1) for x in qkv(1, 4, 2, 40, 40, dim, dtype))
    grad = torch.randn_like(q)
    for tensor in (q, k, v, grad):
        tensor[20:] = torch.nan
    leaves, starts = [x.requires_grad_() for x in (q, k, v)], integers(0, 10, 20)
    out = attention(*leaves, query_offsets=starts, key_offsets=starts)
    assert all(one.isfinite().all() for one in torch.autograd.grad(out, leaves, grad))


@every_form
@pytest.mark.parametrize("function", [attention, causal], ids=["both_ways", "causal"])
def test_nan_in_another_sequence_or_an_unused_key_changes_no_gradient(dtype, dim, function):
    clean = [x[0].transpose(0, 1) for x in qkv(1, 4, 2, 400, 400, dim, dtype)]
    clean.append(torch.randn_like(clean[0]))
    spoiled, starts = [x.clone() for x in clean], integers(0, 150, 170, 400)
    for tensor in spoiled:
        tensor[150:170] = torch.nan
    for tensor in spoiled[1:3]:
        tensor[370:] = torch.nan
    layout = {"query_offsets": starts, "key_offsets": starts, "key_lengths": integers(150, 20, 200)}

    def gradients(q, k, v, grad):
        leaves = [x.requires_grad_() for x in (q, k, v)]
        found = torch.autograd.grad(function(*leaves, **layout), leaves, grad)
        return torch.cat([part.flatten() for one in found for part in (one[:150], one[170:])])

    assert same_bits(gradients(*spoiled), gradients(*clean))


@every_form
@pytest.mark.parametrize("page_size", [16, 48, 256, 5])
def test_a_paged_cache_full_of_nan_gives_the_bits_of_a_dense_one(dtype, dim, page_size):
    each = [qkv(1, 6, 2, *sizes, dim, dtype) for sizes in zip(QUERIES, KEYS, strict=True)]
    width = max(KEYS) // page_size + 2
    table = torch.randperm(len(KEYS) * width, device="cuda").view(-1, width)
    caches = each[0][0].new_full((2, table.numel(), page_size, 2, dim), torch.nan)
    for pages, (_, k, v) in zip(table, each, strict=True):
        at = torch.arange(k.shape[2], device="cuda")
        caches[:, pages[at // page_size], at % page_size] = torch.cat([k, v]).transpose(1, 2)
    paged = partial(causal, key_lengths=integers(*KEYS), page_table=table.int())
    k, v = caches.transpose(2, 3)
    for window in (None, 200):
        got = paged(
            end_to_end(q for q, *_ in each), k, v, query_offsets=offsets(QUERIES), window=window
        )
        assert same_bits(got, end_to_end(causal(*one, window=window) for one in each))
    q = torch.randn(len(KEYS), 6, 1, dim, device="cuda", dtype=dtype)
    expected = torch.cat([causal(row[None], *one[1:]) for row, one in zip(q, each, strict=True)])
    assert same_bits(paged(q, k, v), expected)


@every_form
def test_bad_offsets_lengths_and_pages_stay_inside_the_tensors(dtype, dim):
    q, k, v = qkv(3, 2, 2, 9, 16, dim, dtype)
    table = integers(-1, 2**31 - 1, 0, 1, 3, -(2**31)).view(3, 2)
    got = attention(q, k, v, key_lengths=integers(32, 2**31 - 1, -5), page_table=table)
    assert not got[::2].any()
    assert same_bits(got[1:2], attention(q[1:2], *(torch.cat([*x[:2]], 1)[None] for x in (k, v))))
    packed = [x[0].transpose(0, 1) for x in (q, k, v)]
    got = attention(*packed, query_offsets=integers(-4, 99), key_offsets=integers(7, 2**31 - 1))
    assert same_bits(got.transpose(0, 1), attention(q, k, v)[0])


@every_form
def test_any_layout_gives_the_same_bits(dtype, dim):
    tensors = qkv(2, 4, 2, 37, 140, dim, dtype)
    expected = causal(*tensors)
    for index, tensor in enumerate(tensors):
        for view in [*layouts(tensor), tensor.transpose(1, 2).contiguous().transpose(1, 2)]:
            assert same_bits(causal(*tensors[:index], view, *tensors[index + 1 :]), expected)
    q, k, v = tensors
    assert same_bits(causal(q[:1].expand_as(q), k[:1].expand_as(k), v)[0], expected[0])


@every_form
def test_empty_sizes_give_empty_results_or_zeros(dtype, dim):
    for sizes in [(0, 2, 1, 5, 5), (2, 2, 1, 0, 5), (2, 2, 1, 5, 0)]:
        tensors = [x.requires_grad_() for x in qkv(*sizes, dim, dtype)]
        out = causal(*tensors, torch.ones(sizes[3:], device="cuda", dtype=torch.bool))
        assert out.shape == tensors[0].shape
        assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), tensors)))


@every_form
def test_huge_scores_and_any_scale_are_right(dtype, dim):
    q, k, v = qkv(1, 2, 1, 50, 1500, dim, dtype)
    q, k = q.round(), k.round()  # so that the scores are exact
    for scale in (1e12, 0.0, -0.125):
        wide_q, wide_k, wide_v = wide([q, k, v])
        truth = (wide_q @ wide_k.mT * scale).softmax(-1) @ wide_v
        assert_near(attention(q, k, v, scale=scale), truth, FORWARD[dtype])


def test_a_cache_of_over_two_billion_elements_is_read_to_its_end():
    need_memory(6)
    cache = torch.empty(2**20 + 8, 1, 16, 128, device="cuda", dtype=BF16)
    q, k, _ = qkv(1, 4, 1, 1, 16, 128, BF16)
    cache[-1] = k[0]
    layout = {"key_lengths": integers(16), "page_table": integers(len(cache) - 1)[None]}
    assert same_bits(attention(q, cache, cache, **layout), attention(q, k, k))
