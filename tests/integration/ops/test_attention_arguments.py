"""What attention and its route do before they reach a GPU."""

import pytest
import torch

from kernelgate import ops

X = torch.ones(2, 4, 5, 8)
PACKED, LENGTHS = X[0].transpose(0, 1), torch.ones(2, dtype=torch.int32)
PAGED = {"key_lengths": LENGTHS, "page_table": LENGTHS[:, None]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"q": X[0]}, r"q must have the shape \(batch, heads, tokens, dim\)"),
        ({"q": X.double()}, "float32, bfloat16 or float16, not Double"),
        ({"k": X.half()}, "k must have dtype Float, not Half"),
        ({"k": X[..., :4]}, r"k must have shape \(2, any, any, 8\)"),
        ({"v": X[:, :, :4]}, r"v must have shape \(2, 4, 5, any\)"),
        ({"q": X[:, :3]}, "must be a multiple"),
        ({"mask": X}, r"the mask must have shape \(2, 4, 5, 5\)"),
        ({"mask": X[..., :5].long()}, "the mask must have dtype"),
        ({"mask": X[..., :5], **PAGED}, "a mask cannot be used with"),
        ({"window": 3}, "needs causal"),
        ({"window": 0, "causal": True}, "must be positive"),
        ({"scale": torch.nan}, "the scale must be"),
        ({"origins": LENGTHS.long()}, "origins must have dtype Int"),
        ({"key_lengths": LENGTHS[:1]}, r"key_lengths must have shape \(2\)"),
        ({"page_table": LENGTHS[:, None]}, "needs key_lengths"),
        ({"q": X.clone().requires_grad_(), **PAGED}, "no gradient with a page_table"),
        ({"q": PACKED, "query_offsets": LENGTHS[:0]}, "must not be empty"),
        ({"k": PACKED, "v": PACKED, "key_offsets": LENGTHS}, r"key_offsets must have shape \(3\)"),
        ({"q": X[:, :, :1].expand(2, 4, 2**30, 8)}, "a size must be at most"),
    ],
)
def test_it_names_what_is_wrong(changes, cause):
    with pytest.raises(RuntimeError, match=f"attention: .*{cause}"):
        ops.attention(**{"q": X, "k": X, "v": X} | changes)


def test_it_and_its_gradients_trace_as_one_graph():
    tensors = [x.to("meta").requires_grad_() for x in (X, X[:, :2], X[:, :2, :, :6], X[0, ..., :5])]
    out = torch.compile(ops.attention, fullgraph=True, dynamic=True, backend="aot_eager")(*tensors)
    assert out.shape == (2, 4, 5, 6)
    assert [x.shape for x in torch.autograd.grad(out.sum(), tensors)] == [x.shape for x in tensors]


def test_the_mode_gives_back_the_mask_function_of_transformers():
    functions = pytest.importorskip("transformers.masking_utils").ALL_MASK_ATTENTION_FUNCTIONS
    theirs, sizes = functions["sdpa"], {"batch_size": 1, "q_length": 2, "kv_length": 4}
    with ops.set_batch_invariant_mode():
        assert functions["sdpa"] is not theirs
        mask = functions["sdpa"](**sizes, q_offset=2)
    assert functions["sdpa"] is theirs
    assert torch.equal(mask, theirs(**sizes, q_offset=2))
