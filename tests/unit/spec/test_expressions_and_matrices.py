"""Reading expressions, values and matrices, and the errors for bad ones."""

import json
import re

import jsonschema
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from serving_specs import X, write

from kernelgate import bundled
from kernelgate.errors import InputError
from kernelgate.problem.expression import evaluate
from kernelgate.problem.requirement import is_met
from kernelgate.spec.document import Document
from kernelgate.spec.generators import Generator
from kernelgate.spec.suite import load_problem
from kernelgate.spec.validation import validate

HUNDRED = list(range(1, 101))


def shaped(shape, generator="normal: {}"):
    return f"inputs: {{x: {{shape: [{shape}], {generator}}}}}"


def case(keys):
    return f"cases: {{a: {{{keys}}}}}"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (shaped("m +, n"), "shape.0: `m +` must be arithmetic"),
        (shaped("\"__import__('os').getpid()\""), "must be arithmetic"),
        (shaped("m.real"), "must be arithmetic"),
        (shaped("m ^ 2"), "a power is written **"),
        (shaped("cdiv(m, 2)"), "put an expression that has a comma in quotes"),
        (shaped("m", "randint: {high: min(m, 2)}"), "put an expression that has a comma in quotes"),
        (shaped("m + k"), "unknown size `k`"),
        (shaped("m / 5"), "`m / 5` is 12.8 for m=64"),
        (shaped("m - n"), "is -64 for m=64, n=128"),
        (shaped("m // (n - 128)"), "it divides by zero"),
        (shaped("n ** n ** n ** n"), "the result is too large"),
        (shaped("'min(m)'"), "wrong number of arguments"),
        (shaped("m" + " + 1" * 60), "at most 200 characters"),
        (shaped("m", "randint: {low: n, high: m}"), "`low` must be below `high`"),
        (shaped("n", "randint: {high: m, distinct: true}"), "128 distinct numbers cannot"),
        (shaped("m", "normal: {std: m - n}"), "`std` must be greater than or equal to 0"),
        (shaped("n", "offsets: {total: m}"), "`shortest: 0` allows empty ones"),
        (shaped("m, 2", "offsets: {total: n}"), "[seqs + 1]"),
        (shaped("m", "dtype: fp16, offsets: {total: n}"), "offsets are integers"),
        ("init: {out_dtype: bfloat16}", "(a dtype is passed as {dtype: bfloat16})"),
        ("init: {out_dtype: torch.half}", "(a dtype is passed as {dtype: float16})"),
        ("init: {mode: relu}", "(text is passed as {literal: text})"),
        ("init: {out_dtype: {dtype: bf17}}", "unknown dtype `bf17`"),
        (f"inputs: {{x: {X}, bias: None}}", "(None is written null)"),
        (f"inputs: {{x: {X}, out: {{dtype: bf16}}}}", "is passed as {value: ...}"),
        (f"inputs: {{x: {X}, k: {{value: 1, shape: []}}}}", "inputs.k.shape: unknown key"),
        (f"may_overwrite: [k]\ninputs: {{x: {X}, k: 1}}", "`k` is not a tensor"),
        ("may_overwrite: [x]\nin_place: [x]", "`x` is named twice"),
        ("multiple_of: {n: 16}", "it belongs under `domain`"),
        ("matrix: {n: [1]}", "it belongs in a case"),
        ("dtype: [fp16, bf16]", "`matrix: {dtype: [fp16, bf16]}`"),
        ("domain: {views: {x: padded}}", "did you mean `padded_rows`"),
        ("domain: {multiple_of: {k: 2}}", "unknown size `k`"),
        ("domain: {multiple_of: {n: 0}}", "must be at least 1"),
        ("requires: hopper", "write cuda for any, sm90"),
        ("tolerance: {atol: m - n}", "is negative"),
        ("tolerance: {steps: 0.5}", "integer"),
        ("judge: nobody", "has no function `nobody`"),
        ("setup: ops.py", "must be `package.module:function`"),
        ("properties: {batch_invariant: m}\n" + shaped("m, m + 1"), "used in an expression"),
        (case("sizes: {m: [1, 7], n: 2}"), "`matrix: {m: [1, 7]}`"),
        (case("sizes: {m: 2 * n, n: m}"), "is computed from itself"),
        (case("sizes: {m: 2 * n, n: 2}, jitter: {m: 0.5}"), "computed from other sizes"),
        (case("sizes: {m: 1, n: 40}") + "\ndomain: {multiple_of: {n: 16}}", "no `multiple_of` 16"),
        (case("sizes: {m: 1, n: 1}, raises: 3"), "must be the name of an exception"),
        (case("sizes: {m: 1, n: 1}, raises: KeyError, benchmark: true"), "the case only `raises`"),
        (case("matrix: {m: 1, n: [1]}"), "matrix.m: must be a list"),
        (case("matrix: {m: [], n: [1]}"), "matrix.m: must not be empty"),
        (case("matrix: {m: [1, -1], n: [1]}"), "matrix.m.1: must be greater"),
        (case("matrix: {m: [1, 1], n: [1]}"), "two cases would be named a-m_1-n_1"),
        ("cases: {a: {matrix: {m: [1]}}, b: {sizes: {n: 1}}}", "a.sizes: the size `n` is missing"),
        (case("matrix: {'m, n': [[1, 2], [3]]}"), "must be a list of 2 values"),
        (case("sizes: {m: 1}, matrix: {m: [2], n: [1]}"), "also sets `m`"),
        (case("matrix: {m: [1], n: [1], dtype: [fp61]}"), "unknown dtype `fp61`"),
        (case(f"matrix: {{m: {[0, *HUNDRED]}, n: {HUNDRED}}}"), "10,100 combinations"),
        (
            case(f"matrix: {{{', '.join(f'k{i}: {HUNDRED}' for i in range(40))}}}"),
            "limit is 10,000",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_key_names_its_line_and_the_cause(tmp_path, more, cause):
    path = write(tmp_path, "double", "double", more)
    with pytest.raises(InputError, match=re.escape(f"{path}:1: ") + ".*" + re.escape(cause)):
        load_problem(path)


def test_a_size_keeps_a_name_that_is_no_identifier(tmp_path):
    more = shaped("head-dim, in") + "\n" + case("sizes: {head-dim: 3, in: 2}")
    assert load_problem(write(tmp_path, "double", "double", more)).cases["a"].sizes["in"] == 2


@given(st.text("mn0129 +-*/%().,e", max_size=24) | st.text(max_size=8))
def test_any_text_gives_a_number_or_a_value_error(text):
    try:
        result = evaluate(text, {"m": 7, "n": 2**40})
    except ValueError:
        result = 0
    assert isinstance(result, int | float)


def test_whole_numbers_stay_exact():
    assert evaluate("cdiv(n * n + 1, n) - -max(1, m % 4)", {"m": 7, "n": 2**40}) == 2**40 + 4


@given(st.integers(1, 20), st.integers(0, 3), st.integers(0, 50))
def test_offsets_ascend_from_zero_to_the_total(count, shortest, spare):
    offsets = Generator(offsets={"total": "n", "shortest": shortest})
    starts = offsets.draw([count + 1], torch.int32, "cpu", {"n": count * shortest + spare})
    assert (starts[0], starts[-1]) == (0, count * shortest + spare)
    assert starts.diff().min() >= shortest


@given(st.integers(1, 30), st.integers(0, 2**40))
def test_distinct_numbers_differ_and_stay_in_range(count, spare):
    slots = Generator(randint={"low": 5, "high": 5 + count + spare, "distinct": True})
    drawn = slots.draw([count], torch.int64, "cpu", {}).tolist()
    assert len({one for one in drawn if 5 <= one < 5 + count + spare}) == count


def test_float8_values_beyond_the_range_are_the_largest():
    drawn = Generator(normal={"std": 1e4}).draw([99], torch.float8_e4m3fn, "cpu", {})
    assert drawn.float().abs().max() == 448


@pytest.mark.parametrize(
    ("requires", "met"),
    [("cuda", [8, 9, 10]), ("sm90", [9, 10]), ("sm90a", [9]), ("sm80a sm100", [8, 10])],
)
def test_which_gpus_meet_a_requirement(requires, met):
    assert [major for major in (8, 9, 10) if is_met(requires.split(), (major, 0))] == met
    assert not is_met(requires.split(), None)


def test_the_manuals_examples_are_valid_and_fit_the_json_schema(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (bundled.ROOT / "docs/specs.md").read_text(), re.S)
    inputs, sweeps, refusals = blocks[1:4]
    sizes = "{tokens: 9, dim: 16, kv_heads: 2, seqs: 3, pages: 4}"
    more = inputs + "  causal: true\n" + sweeps + refusals.removeprefix("cases:\n")
    more = re.sub(r"sizes: \{dim.*?\}", f"sizes: {sizes}", more).replace("64}", "64, kv_heads: 2}")
    more = more.replace(
        "  heads:\n", "  heads:\n    sizes: {tokens: 9, dim: 1, seqs: 3, pages: 4}\n"
    )
    document = Document.read(write(tmp_path, "double", "double", more))
    assert "sweep-causal_true-dim_64-tokens_7-fp16" in validate(document).cases
    jsonschema.validate(
        document.value, json.loads((bundled.ROOT / "specs/schema.json").read_text())
    )


@pytest.mark.parametrize(
    ("value", "valid"),
    [
        ("{literal: relu}", True),
        ("[128, n]", True),
        ("{value: {dtype: bf16}}", True),
        ("{value: {literal: {a: 1}}}", True),
        ("{literl: relu}", False),
        ("{value: {dtpe: bf16}}", False),
        ("{value: {dtype: bf61}}", False),
    ],
)
def test_the_json_schema_knows_the_forms_of_a_value(tmp_path, value, valid):
    document = Document.read(write(tmp_path, "double", "double", f"inputs: {{x: {X}, a: {value}}}"))
    schema = json.loads((bundled.ROOT / "specs/schema.json").read_text())
    assert jsonschema.Draft202012Validator(schema).is_valid(document.value) == valid
