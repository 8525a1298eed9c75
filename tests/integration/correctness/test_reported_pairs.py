"""Each pair in `zoo/reported` shows the fault of its thread, and the check tells the twins apart.

A pair's `trigger()` returns the arguments of the report. Those that require a gradient get one.
A pair may also define `output_gradient(values)`, which lays out the gradient of its output;
`FAILURE`, the type and a part of the message of what its wrong twin raises; and `BITWISE`, if
the fault is only to round unlike the reference. A trigger that would be huge has meta tensors.
"""

from importlib import import_module

import pytest
import torch
from paths import ROOT

import kernelgate

FOLDER = ROOT / "tests/support/zoo/reported"
NAMES = sorted(path.stem for path in FOLDER.glob("*.py"))

# The trial that shows each fault at seed 1.
FAILS = {
    "aidotnet_447": "0",
    "applied_ai_25": "0",
    "aprender_2706": "0",
    "causal_conv1d_61": "0",
    "colossalai_6428": "0",
    "dfdx_588": "0",
    "fbgemm_2790": "0",
    "fla_1115": "0",
    "fla_1140": "smallest_tokens",
    "fla_18": "0",
    "fla_37": "0",
    "flaggems_969": "1",
    "flash_attention_1406": "0",
    "flash_attention_2553": "0",
    "flash_attention_2822": "1",
    "flash_attention_355": "expanded_gradients",
    "flash_attention_78": "0",
    "flashinfer_135": "smallest_keys",
    "flashinfer_177": "0",
    "flashinfer_3106": "smallest_keys",
    "ik_llama_446": "few",
    "liger_272": "0",
    "liger_519": "1",
    "liger_680": "0",
    "llama_cpp_8311": "1",
    "mamba_431": "0",
    "mamba_537": "0",
    "miopen_1040": "1",
    "mlc_llm_1995": "0",
    "modular_6198": "1",
    "one_bit_monster_678": "0",
    "realizar_32": "0",
    "sglang_17690": "0",
    "sglang_25733": "0",
    "tensorflow_108244": "1",
    "timemachine_1214": "0",
    "transformer_engine_2139": "0",
    "triton_distributed_185": "0",
    "vllm_28": "1",
    "vllm_40956": "0",
    "vllm_47303": "1",
    "vllm_7400": "4",
    "vllm_cpp_2889": "2",
}
WARNS = {
    "apex_1430": "kept_gradients",
    "fla_1082": "wide_strides",
    "fla_863": "without_g",
    "flaggems_301": "dim_empty",
    "flash_attention_1745": "nan",
    "flash_attention_2777": "transposed",
    "flashinfer_942": "unused_rows",
    "liger_1373": "equal_inputs",
    "llama_cpp_5574": "unset_dst",
    "mamba_371": "no_last_axis_b",
    "mirage_429": "other_qk_norm",
    "nnabla_494": "long_cols_zeros",
    "nnkernels_16": "negative_offset",
    "openblas_5483": "few_positive_beta",
    "sglang_21558": "sentinel_slots_-1",
    "snitch_105": "square_transb",
    "torchao_4271": "nan",
    "traccc_1032": "large_tracks",
    "triton_4541": "other_causal",
    "tt_metal_52928": "large_vocab",
    "vllm_15908": "long_tokens",
    "vllm_20838": "wide_strides",
    "vllm_38479": "other_bits",
    "vllm_39593": "nan",
    "vllm_40827": "long_k",
    "xformers_1042": "empty_seqstart_k",
    "xformers_719": "large_keys",
}


def observe(pair, function, in_float64=False):
    """The outputs and gradients, and what the call left in its inputs and output gradients."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        arguments = [
            x.double() if in_float64 and torch.is_tensor(x) and x.is_floating_point() else x
            for x in pair.trigger()
        ]
    result = function(*arguments)
    outputs = [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]
    tensors = [x for x in arguments if torch.is_tensor(x)]
    seen = outputs + tensors
    if differentiable := [x for x in tensors if x.requires_grad]:
        generator = torch.Generator().manual_seed(1)
        lay_out = getattr(pair, "output_gradient", torch.clone)
        given = [lay_out(torch.randn(x.shape, generator=generator).to(x.dtype)) for x in outputs]
        seen += [*torch.autograd.grad(outputs, differentiable, given), *given]
    return [x.detach() for x in seen]


def matches(got, truth):
    if got.shape != truth.shape or got.is_meta:
        return got.shape == truth.shape
    if not got.is_floating_point():
        return torch.equal(got, truth)
    bound = 1e-2 if got.itemsize == 2 else 1e-4
    return torch.allclose(got.double(), truth.double(), bound, bound, equal_nan=True)


@pytest.mark.parametrize("name", NAMES)
def test_only_the_right_twin_matches_the_reference_on_the_reported_input(name):
    pair = import_module(f"zoo.reported.{name}")
    bitwise = getattr(pair, "BITWISE", False)
    truth = observe(pair, pair.reference, in_float64=not bitwise)
    same = torch.equal if bitwise else matches

    def all_match(function):
        return all(same(*both) for both in zip(observe(pair, function), truth, strict=True))

    assert all_match(pair.right)
    if failure := getattr(pair, "FAILURE", None):
        with pytest.raises(failure[0], match=failure[1]):
            observe(pair, pair.wrong)
    else:
        assert not all_match(pair.wrong)


@pytest.fixture(scope="module")
def check():
    with kernelgate.Session(device="cpu", seed=1) as session:
        yield lambda name, twin, **options: session.check(
            FOLDER / f"{name}.yaml", f"{FOLDER / name}.py:{twin}", **options
        )


@pytest.mark.xdist_group("reported")
@pytest.mark.parametrize("name", NAMES)
def test_the_right_twin_passes_and_a_trial_shows_the_wrong_ones_fault(name, check):
    right = check(name, "right")
    assert right.status is kernelgate.Status.PASSED
    if trial := (FAILS | WARNS).get(name):
        cases = right.results[0].cases
        wrong = [
            check(name, "wrong", cases=[case.name], trial=trial)
            for case in cases_with(trial, cases)
        ]
        assert any(record.status.against_kernel for record in wrong) == (name in FAILS)
        codes = {finding.code for record in wrong for finding in record.findings}
        assert codes - {finding.code for finding in right.findings}


def cases_with(trial, cases):
    return [one for one in cases if trial.isdigit() or trial in {p.name for p in one.probes}]


def test_the_manual_gives_these_counts():
    counts = [len(FAILS), len(WARNS), len(NAMES) - len(FAILS) - len(WARNS)]
    assert f"| {' | '.join(map(str, counts))} |" in (ROOT / "docs/probes.md").read_text()
