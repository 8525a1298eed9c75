"""The probes of sizes and forms that no case has find their faults, and spare correct kernels."""

from typing import get_args

import pytest
import yaml

import kernelgate
from kernelgate import Status
from kernelgate.problem.domain import Kind

pytestmark = pytest.mark.xdist_group("unusual")

X = {"shape": ["m", "n"], "normal": {}}
WEIGHT = {"shape": ["n"], "normal": {}}
LENGTHS = {"shape": ["m"], "dtype": "int64", "randint": {"low": 1, "high": "n"}}
POSITIONS = {"shape": ["m"], "dtype": "int64", "randint": {"high": 1000}}
MEAN = {"literal": "mean"}
ONLY_ROWS = {"jitter": {"m": 0.25}}
NO_BACKWARD_PAST_1024 = "x[:1024].sum(0) + x[1024:].detach().sum(0)"

# The kind, the reference, the wrong kernel, and the spec's other keys.
FAULTS = {
    "one_tile": ("large_sizes", "x.sum(1)", "x[:, :1024].sum(1)", {}),
    "grid": ("large_sizes", "x * 2", "x[torch.arange(len(x)) % 65536] * 2", {}),
    "in_between": ("large_sizes", "x * 2", "x * (3 if 2048 < len(x) < 8192 else 2)", {}),
    "index_error": ("large_sizes", "x * 2", "x * ([2] * 4096)[len(x)]", {}),
    "backward": (
        *("large_sizes", "x.sum(0)", NO_BACKWARD_PAST_1024),
        {"properties": {"differentiable": ["x"]}},
    ),
    "count_of_zeros": ("large_sizes", "(x == 0).sum(1)", "(x == 0).sum(1) % 4096", {}),
    "fixed_size": ("other_sizes", "x.sum(1)", "x[:, :32].sum(1)", ONLY_ROWS),
    "fixed_size_of_one": ("other_sizes", "x * 2", "x.squeeze(1) * 2", ONLY_ROWS),
    "empty_axis": ("other_sizes", "x.sum(1)", "x.mean(1) * x.shape[1]", {}),
    "int32_offset": (
        *("wide_strides", "x * 2"),
        *("x.where((torch.arange(len(x)).int() * x.stride(0) >= 0)[:, None], 0) * 2", {}),
    ),
    "dtype": ("other_dtypes", "x * 2", "x * (2 if x.itemsize == 4 else 0)", {}),
    "mixed_dtypes": (
        *("other_dtypes", "x * w", "x * w * (w.dtype == x.dtype)"),
        {"inputs": {"x": X, "w": WEIGHT}},
    ),
    "index_dtype": (
        *("other_dtypes", "x + p[:, None]", "x + p[:, None] * (p.itemsize == 8)"),
        {"inputs": {"x": X, "p": POSITIONS}},
    ),
    "one_for_all_rows": (
        *("other_axes", "x * (w if w.dim() == 2 else w[None])", "x * (w if w.ndim == 2 else 1)"),
        {"inputs": {"x": X, "w": X}},
    ),
    "negative_axis": (
        *("edge_arguments", "x.cumsum(dim)", "x.cumsum(int(dim == 1))"),
        {"inputs": {"x": X, "dim": 1}},
    ),
    "zero_is_false": ("edge_arguments", "x * a", "x * (a or 1)", {"inputs": {"x": X, "a": 0.5}}),
    "left_at_none": (
        *("edge_arguments", "x if a is None else x.clamp(max=a / 4)", "x + 0"),
        {"inputs": {"x": X, "a": None}},
    ),
    "other_word": (
        *("edge_arguments", "torch.nn.functional.l1_loss(x, 2 * x, reduction=how)"),
        *("x.abs() if how == 'none' else x.abs().mean()", {"inputs": {"x": X, "how": MEAN}}),
    ),
    "switched_off_in_place": (
        *("edge_arguments", "x.add_(1 + a)", "x.add_(1)"),
        {"inputs": {"x": X, "a": 0.0}, "in_place": ["x"]},
    ),
    "small_beside_a_sum": (
        *("edge_arguments", "x.abs().sum(1) + a / 100", "x.abs().sum(1)"),
        {"inputs": {"x": X, "a": 0.0}},
    ),
    "layout_flag": (
        *("edge_arguments", "x + (w.T if flip else w)", "x + w"),
        {"inputs": {"x": X, "w": X, "flip": False}},
    ),
    "switched_off": ("edge_arguments", "x + a", "x + 0", {"inputs": {"x": X, "a": 0.0}}),
    "length_of_zero": (
        *("edge_integers", "x * p[:, None]", "x * p[:, None].clamp(min=1)"),
        {"inputs": {"x": X, "p": LENGTHS}},
    ),
    "int32_value": ("edge_integers", "p + 1", "p.int().long() + 1", {"inputs": {"p": POSITIONS}}),
    "tie_of_inputs": ("equal_inputs", "x >= w", "x > w", {"inputs": {"x": X, "w": X}}),
    "underflow": ("tiny_values", "x.sign()", "x.half().sign().float()", {}),
    "infinity": ("plus_inf", "x.clamp(max=1)", "x - (x - 1).relu()", {}),
    "padding_as_maximum": (
        *("large_offset", "x.amax(1)"),
        "torch.nn.functional.pad(x, (0, -x.shape[1] % 32)).amax(1) if x.shape[1] > 30 "
        "and x.max() < 0 else x.amax(1)",
        {},
    ),
}


@pytest.fixture(scope="module")
def session():
    with kernelgate.Session(device="cpu", seed=1) as session:
        yield session


@pytest.fixture
def check(session, tmp_path_factory):
    """Checks one expression against another. Of the kinds of probe, only `kind` runs."""

    def run(kind, reference, kernel, keys=None, domain=None, **options):
        off = {one: False for one in get_args(Kind) if one != kind} | {"scales": {}}
        for needed in ("ties", "zero_rows") if kind == "large_sizes" else ():
            del off[needed]
        spec = {"version": 1, "reference": "ops.py:reference", "candidate": "ops.py:kernel"}
        spec |= {"inputs": {"x": X}, "jitter": {"m": 0.25, "n": 0.25}, "trials": 1}
        spec |= {"cases": {"small": {"sizes": {"m": 12, "n": 32}}}, **(keys or {})}
        spec["domain"] = off | {"scales": {name: [] for name in spec["inputs"] if name == "x"}}
        spec["domain"] |= domain or {}
        used = {
            name
            for one in spec["inputs"].values()
            if isinstance(one, dict)
            for name in one.get("shape", ())
        }
        spec["jitter"] = {name: share for name, share in spec["jitter"].items() if name in used}
        folder, arguments = tmp_path_factory.mktemp("spec"), ", ".join(spec["inputs"])
        functions = {"reference": reference, "kernel": kernel}
        lines = [f"def {name}({arguments}): return {body}" for name, body in functions.items()]
        (folder / "ops.py").write_text("\n".join(["import os, time, torch", *lines]))
        (folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return session.check(folder / "spec.yaml", **options)

    return run


def codes(record):
    return {finding.code for finding in record.findings} - {"unused_setting"}


def probes(record, case=0):
    return {probe.name: probe for probe in record.results[0].cases[case].probes}


def test_promised_large_sizes_pass_rows_that_are_ill_conditioned_by_chance(check):
    norm = "torch.layer_norm(x + 1, x.shape[1:])"
    keys = {"tolerance": {"atol": 2e-6, "rtol": 2e-6}}
    record = check("large_sizes", norm, norm, keys, {"large_sizes": True}, trial="large_m")
    assert (record.status, probes(record)["large_m"].status) == (Status.PASSED, Status.PASSED)


def test_cases_that_differ_only_in_jittered_sizes_share_the_promised_large_ones(check):
    matrix = {"n": [8, 16], "m": [3, 5, 7]}
    keys = {"jitter": {"m": 0.25}, "cases": {"sweep": {"matrix": matrix}}}
    record = check("large_sizes", "x * 2", "x * 2", keys, {"large_sizes": True})
    tried = [probes(record, case).get("large_m") for case in range(6)]
    assert [(one.sizes["n"], one.status) for one in tried if one] == [(8, "passed"), (16, "passed")]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_a_warning_until_its_kind_is_promised(check, name):
    kind, reference, wrong, keys = FAULTS[name]
    warned = check(kind, reference, wrong, keys)
    assert (warned.status, codes(warned)) == (Status.PASSED, {kind})
    (trial,) = (one.message.split()[1] for one in warned.findings if one.code == kind)
    failed = check(kind, reference, wrong, keys, {kind: True}, trial=trial)
    assert (failed.status.against_kernel, kind in codes(failed)) == (True, True)


@pytest.mark.parametrize("name", {kind: name for name, (kind, *_) in FAULTS.items()}.values())
def test_a_correct_kernel_keeps_the_promise_and_false_turns_the_kind_off(check, name):
    kind, reference, wrong, keys = FAULTS[name]
    kept = check(kind, reference, reference, keys, {kind: True})
    assert (kept.status, codes(kept)) == (Status.PASSED, set())
    assert not codes(check(kind, reference, wrong, keys, {kind: False}))


def test_a_failure_is_reported_though_the_reference_hangs_on_a_later_probe(check, tmp_path):
    hangs = tmp_path / "hangs"
    reference = f"x * 2 if len(x) else [open({str(hangs)!r}, 'w'), time.sleep(900)]"
    wrong = f"x * 3 if all(iter(lambda: not os.path.exists({str(hangs)!r}), False)) else x"
    record = check("empty_batch", reference, wrong, timeout=30)
    assert (record.status, codes(record)) == (Status.INCORRECT, {"wrong_value"})
    assert "(m=1, n=1), shrunk" in record.findings[0].message


def test_a_size_stays_above_a_count_among_the_inputs(check):
    keys = ONLY_ROWS | {"inputs": {"x": X, "k": 4}}
    assert not codes(check("other_sizes", "x[:, :k] * 2", "x[:, torch.arange(k)] * 2", keys))


def test_only_words_that_give_the_reference_another_result_are_tried(check):
    chosen = "x.exp() if how in ('exp', 'e') else x + 1 if how != 'same' else x + 0"
    keys = {"inputs": {"x": X, "how": {"literal": "same"}}}
    tried = probes(check("edge_arguments", chosen, chosen, keys))
    assert {name for name in tried if name.startswith("how_")} == {"how_exp"}


def test_a_variant_for_a_few_rows_is_within_the_domain(check):
    record = check(None, "x * 2", "x * (3 if len(x) == 3 else 2)")
    assert (record.status, "edge_size" in codes(record)) == (Status.INCORRECT, True)


def test_a_kernel_that_takes_one_inputs_strides_for_all_gets_a_warning(check):
    wrong = "x + (w if x.stride(0) >= w.stride(0) else 0)"
    record = check(None, "x + w", wrong, {"inputs": {"x": X, "w": X}})
    assert (record.status, codes(record)) == (Status.PASSED, {"strided_input"})


def test_a_kernel_that_ignores_strides_is_not_blamed_for_an_overflow(check):
    record = check("wide_strides", "x * 2", "x.as_strided(x.shape, (x.shape[1], 1)) * 2")
    assert codes(record) == {"strided_input"}


@pytest.mark.parametrize(
    ("reference", "least", "most"),
    [
        ("x * 2", 65537, 2**17),
        ("(x @ x.T).sum(1)", 1025, 2**12),
        ("torch.nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3)", 513, 2**12),
        ("torch.stack([row * 2 for row in x])", 4097, 2**14),
    ],
    ids=["linear", "quadratic", "fused_attention", "python_loop"],
)
def test_a_size_grows_only_as_far_as_the_reference_is_cheap(check, reference, least, most):
    tried = probes(check("large_sizes", reference, reference, ONLY_ROWS))
    largest = max(one.sizes["m"] for one in tried.values() if one.status is Status.PASSED)
    assert least <= largest <= most


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("x.new_empty(len(x), len(x))", "costs too much"),
        ("time.sleep(60 * (len(x) > 65536))", "costs too much"),
        ("torch._check_value(len(x) < 65536)", "refuses"),
    ],
    ids=["memory", "time", "refusal"],
)
def test_a_correct_kernel_that_cannot_afford_a_size_gets_no_finding(check, before, reason):
    record = check("large_sizes", "x * 2", f"({before}, x * 2)[1]", ONLY_ROWS)
    assert (record.status, codes(record)) == (Status.PASSED, set())
    assert reason in probes(record)["large_m"].reason
    assert probes(record)["long_m"].status is Status.PASSED


def test_wide_strides_do_not_pass_if_no_input_could_have_them(check):
    keys = {"cases": {"tall": {"sizes": {"m": 400, "n": 8}}}}
    record = check(
        "wide_strides", "x * 2", "x + x", keys, {"wide_strides": True, "smallest": {"m": 300}}
    )
    assert probes(record)["wide_strides"].status is Status.NOT_RUN
    assert [finding.code for finding in record.findings] == ["unused_setting"]


def test_a_reference_that_masks_with_minus_inf_gets_large_sizes_too(check):
    masked = "x.where(x > 0, -torch.inf)"
    assert probes(check("large_sizes", masked, masked))["large_m"].status is Status.PASSED


def test_a_large_case_with_a_small_batch_does_not_grow(check):
    keys = ONLY_ROWS | {"cases": {"wide": {"sizes": {"m": 1, "n": 2**20}}}}
    assert "large_m" not in probes(check("large_sizes", "x[:, :8] * 2", "x[:, :8] * 2", keys))


def test_a_refusal_keeps_the_worker(check, tmp_path):
    note = f"open({str(tmp_path)!r} + f'/{{os.getpid()}}', 'w').close()"
    kernel = f"({note}, torch._check_value(x.shape[1] <= 32), x * 2)[2]"
    record = check("other_sizes", "x * 2", kernel, ONLY_ROWS)
    assert probes(record)["halved_size_n"].status is Status.PASSED
    assert len(list(tmp_path.iterdir())) == 1


def test_only_three_cases_try_what_is_not_promised(check):
    cases = {"cases": {f"case{m}": {"sizes": {"m": m, "n": 8}} for m in range(8, 12)}}
    for domain, count in (({}, 3), ({"other_dtypes": True}, 4)):
        record = check("other_dtypes", "x * 2", "x + x", cases, domain)
        assert sum("other_dtype" in probes(record, case) for case in range(4)) == count


def test_a_probability_of_dropout_stays_zero(check):
    reference, keys = "torch.nn.functional.dropout(x, a)", {"inputs": {"x": X, "a": 0.0}}
    assert "positive_a" not in probes(check("edge_arguments", reference, "x + 0", keys))


def test_the_callers_own_process_gets_other_sizes_only_by_a_promise():
    def run(**domain):
        options = {"inputs": {"x": X}, "sizes": {"m": 12, "n": 32}, "seed": 1, "device": "cpu"}
        return kernelgate.check(
            lambda x: x.sum(1), lambda x: x[:, :1024].sum(1), **options, **domain
        )

    assert "could end this process" in probes(run())["large_n"].reason
    assert run(large_sizes=True).status is Status.INCORRECT
