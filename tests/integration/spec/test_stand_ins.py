"""Each spec in examples/stand_ins fails its stand-in once a typical bug is planted in it."""

import pytest
import yaml
from paths import ROOT

import kernelgate

SPECS = {path.stem: path for path in (ROOT / "examples/stand_ins").glob("*/*.yaml")}
# The spec, the finding, and the right and the wrong text of the stand-in.
BUGS = [
    ("flashinfer_silu_and_mul", "wrong_value", "gate.sigmoid()", "(1.02 * gate).sigmoid()"),
    ("flashinfer_silu_and_mul", "did_not_raise", "input.itemsize % 16", "0"),
    ("flashinfer_top_k_sampling", "wrong_value", "topk(top_k)", "topk(top_k + 1)"),
    ("flashinfer_top_k_sampling", "wrong_distribution", "kept / waits", "kept.sqrt() / waits"),
    ("flashinfer_batch_decode", "wrong_value", "slots < ends", "slots <= ends"),
    (
        "flashinfer_append_paged_kv_cache",
        "strided_input",
        "= append_key\n",
        "= append_key{dense}\n",
    ),
    ("flashinfer_rope_in_place", "wrong_value", "+ offset)", "+ offsets[0])"),
    ("flashinfer_bmm_fp8", "wrong_value", "(k * n, 1, k)", "(k * n, n, 1)"),
    ("vllm_varlen_paged_attention", "wrong_value", "behind <= window", "behind < window"),
    ("vllm_reshape_and_cache_flash", "wrong_value", "value_cache, v_scale", "value_cache, k_scale"),
    ("vllm_scaled_int8_quant", "wrong_value", "codes.clamp(-128, 127)", "codes.int()"),
    (
        "vllm_moe_align_block_size",
        "output_not_written",
        "used : used + blocks]",
        "used : used + 1]",
    ),
    ("vllm_fused_moe", "wrong_value", "gate, up = first", "up, gate = first"),
    ("vllm_block_fp8_gemm", "wrong_value", "Bs[:, index]", "Bs[:, min(index, 1)]"),
    ("quack_rmsnorm", "wrong_value", "(wide.square()", "(wide.detach().square()"),
    ("quack_softmax", "wrong_value", "powers.sum(-1,", "powers[:, 1:].sum(-1,"),
    ("quack_cross_entropy", "wrong_value", "(grads[0] * scale)", "grads[0]"),
    ("quack_topk", "wrong_value", "indices.int()", "(x[:, None] == values[..., None]){first}"),
    ("quack_varlen_gemm", "wrong_value", "product + bias[group]", "product + alpha * bias[group]"),
    ("quack_rotary_in_place", "wrong_value", "(cos, -sin, interleaved)", "(cos, sin, interleaved)"),
]
LONG = {
    "dense": ".as_strided(append_key.shape, append_key.contiguous().stride())",
    "first": ".int().argmax(-1).int()",
}


def test_every_spec_has_a_planted_bug():
    assert {name for name, *_ in BUGS} == SPECS.keys()


@pytest.mark.parametrize(("name", "code", "right", "wrong"), BUGS)
def test_a_planted_bug_fails(name, code, right, wrong):
    file, _, function = yaml.safe_load(SPECS[name].read_text())["candidate"].partition(":")
    source, module = SPECS[name].with_name(file).read_text(), {"__name__": __name__}
    assert source.count(right) == 1
    exec(source.replace(right, wrong.format(**LONG)), module)
    record = kernelgate.check(SPECS[name], module[function], device="cpu", seed=1)
    assert record.status == "incorrect"
    assert code in {finding.code for finding in record.findings}
