"""Reading a YAML spec, and the errors for a bad one."""

import json
import re
from itertools import count

import jsonschema
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workbench import SPEC, write_spec

from kernelgate import bundled
from kernelgate.errors import InputError
from kernelgate.problem.definition import Trial
from kernelgate.problem.tolerance import TrialTolerance
from kernelgate.spec.document import Document
from kernelgate.spec.schema import Spec
from kernelgate.spec.suite import load_problem
from kernelgate.spec.validation import validate

BOMB = "a: &a [1, 1]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{before}'] * 9)}]\n"
    for before, name in zip("abcdefghijk", "bcdefghijkl", strict=True)
)
NORMAL = "dtype: float32, normal: {mean: 0, std: 1}"


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("tolerance:", "tolerence:", 10, "unknown key `tolerence`; did you mean `tolerance`?"),
        ("atol: 1e-4", "atol: tiny", 10, "tolerance.atol: unknown size `tiny`"),
        ("atol: 1e-4", "atol: -1", 10, "greater than or equal to 0"),
        ("atol: 1e-4", "atol: .nan", 10, "finite"),
        ("atol: 1e-4", "atol: 0,001", 10, "unknown key `001`"),
        ("rtol: 1e-4}", "outputs: {y: {atol: 1}}}\noutputs: [z]", 10, "unknown output `y`"),
        ("atol: 1e-4", "gradients: {atol: 1}", 10, "nothing is `differentiable`"),
        ("atol: 1e-4", "dtypes: {bf16: {atol: 1}, bfloat16: {}}", 10, "bfloat16 is given twice"),
        ("atol: 1e-4", "dtypes: {bool: {atol: 1}}", 10, "takes no tolerance"),
        ("atol: 1e-4", "dtypes: {bf61: {atol: 1}}", 10, "unknown dtype `bf61`"),
        ("24}}", "24}, state: {wieght: null}}", 13, "unknown parameter or buffer `wieght`"),
        (NORMAL, "dtype: int32, constant: 0.5", 8, "cannot hold the constant 0.5"),
        ("batch: 16", "batch: true", 13, "must be a number, not true"),
        ("batch: 16", "batch: 1.5", 13, "integer"),
        (
            "batch: 16, dim: 24",
            "batch: 16, dim: 24}}\n  other: {sizes: {dim: 1",
            14,
            "`batch` is missing",
        ),
        ("batch: 16", "batch: 1e12", 13, "`x` cannot fit"),
        ("[batch, dim]", "[batch, dimm]", 8, "unknown size `dimm`; did you mean `dim`?"),
        ("[batch, dim]", "[batch, -1]", 8, "a size's name or a whole number"),
        ("[batch, dim]", "batch", 8, "must be a list"),
        ("{dim: dim}", "{dim: width}", 4, "unknown size `width`"),
        ("{dim: dim}", "{size: dim}", 4, "unexpected keyword argument 'size'"),
        ("batch: 0.25", "rows: 0.25", 9, "unknown size `rows`"),
        ("batch: 0.25", "batch: 25", 9, "less than 1"),
        ("float32", "float33", 8, "unknown dtype `float33`"),
        ("float32", "int32", 8, "use randint"),
        (NORMAL, "dtype: float32", 8, "needs exactly one of"),
        (NORMAL, "randint: {low: 3, high: 3}", 8, "`low` must be below `high`"),
        (NORMAL, "dtype: int8, randint: {high: 999}", 8, "out of bounds"),
        (NORMAL, "python: nothing", 8, "has no function `nothing`"),
        ("  weight:", "  wieght:", 6, "unknown parameter or buffer `wieght`"),
        ("scale.py", "gone.py", 2, "no such file"),
        ("scale.py", "candidate.py", 2, "must define `Model`"),
        ("candidate.py", "gone.py", 3, "no such file"),
        ("baselines: [eager]", "jitter: {}", 11, "duplicate key `jitter`, first on line 9"),
        ("baselines: [eager]", "properties: {differentiable: [y]}", 11, "unknown floating-point"),
        ("baselines: [eager]", "properties: {batch_invariant: rows}", 11, "unknown size `rows`"),
        ("baselines: [eager]", "properties: {batch_invariant: dim}", 11, "of the constructor"),
        ("baselines: [eager]", "properties: {batch_invariant: 3}", 11, "true, false, a name"),
        ("24}}", "24}, batch_invariant: true, inputs: {x: {shape: [], constant: 1}}}", 13, "first"),
        ("24}}", "24}, init: {dim: wide}}", 13, "unknown size `wide`"),
        ("24}}", "24}, baselines: [eagre]}", 13, "unknown baseline `eagre`; did you mean"),
        ("[batch, dim]", "[batch], transposed: true", 8, "two or more axes"),
        ("baselines: [eager]", "rivals: {eager: scale.py:Model}", 11, "`eager` is taken"),
        ("baselines: [eager]", "rivals: {a b: scale.py:Model}", 11, "a name is a letter"),
        ("baselines: [eager]", "rivals: {other: scale.py}", 11, "must be `file.py:Class`"),
        ("baselines: [eager]", "rivals: {other: 'scale.py:'}", 11, "must be `file.py:Class`"),
        ("baselines: [eager]", "rivals: {other: ../a.yaml:M}", 11, "must be `file.py:Class`"),
        ("baselines: [eager]", "rivals: {other: gone.py:Model}", 11, "no such file"),
        ("baselines: [eager]", "domain: {views: [y]}", 11, "unknown input `y`"),
        ("baselines: [eager]", "domain: {scales: {z: [2]}}", 11, "unknown input `z`"),
        ("baselines: [eager]", "domain: {scales: {x: 2}}", 11, "must be a list"),
        ("baselines: [eager]", "domain: {smallest: {dims: 2}}", 11, "did you mean `dim`"),
        ("version: 1", "version: 2", 1, "reads version 1, not 2"),
        ("version: 1\n", "", 1, "the key `version` is missing"),
        ("  small: {sizes: {batch: 16, dim: 24}}", "  {}", 12, "must not be empty"),
        ("  small", "\tsmall", 13, "Indent with spaces"),
        ("[eager]", "!!python/object/apply:os.getpid []", 11, "tags such as"),
        ("[eager]", "[" * 5000, 11, "nested more than 32 levels"),
        ("[eager]", "&loop [*loop]", 11, "aliases expand"),
        ("[eager]", "\0", 11, "not text"),
        (SPEC, BOMB, 6, "aliases expand"),
        (SPEC, f"```yaml\n{SPEC}```", 1, "Remove the Markdown fence"),
        (SPEC, "", 1, "the file is empty"),
        (SPEC, "- a", 1, "must be a mapping"),
        (SPEC, "#" * 300_000, 1, "at most 256 KiB"),
    ],
    ids=lambda value: str(value)[:24].replace("\0", ""),
)
def test_a_bad_spec_names_the_file_the_line_and_the_cause(tmp_path, old, new, line, cause):
    path = write_spec(tmp_path, SPEC.replace(old, new))
    with pytest.raises(InputError, match=re.escape(f"{path}:{line}: ") + ".*" + re.escape(cause)):
        load_problem(path).draw(Trial("small", 0, 0), "cpu")


def test_an_error_in_the_reference_names_its_line_too(tmp_path):
    path = write_spec(tmp_path, reference="import torch\nraise KeyError('oh')\n")
    with pytest.raises(InputError, match=r"scale.yaml:2: .*KeyError: 'oh' \(.*scale.py:2\)"):
        load_problem(path)


@pytest.mark.parametrize(
    "saved",
    [
        SPEC.encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        SPEC.replace("\n", "\r\n").encode(),
        ("# café\n" + SPEC).encode("cp1252"),
        SPEC.replace("  ", "\u00a0\u00a0"),
        "---\n" + SPEC.rstrip(),
        SPEC.replace("float32", "fp32"),
        SPEC.replace("float32", "torch.Float32"),
        SPEC.replace("1e-4", "0.0001"),
        SPEC.replace("version: 1", "version: '1'").replace("16", "'16'"),
        SPEC.replace("1e-4", "'1E-4'"),
        SPEC.replace("16", "016").replace("24", "2.4e1"),
        SPEC.replace("{mean: 0, std: 1}", ""),
        SPEC.replace("{sizes: {batch: 16,", "{sizes: {<<: {batch: 16, dim: 1},"),
    ],
    ids=count(),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    clean = validate(Document.read(write_spec(tmp_path)))
    assert validate(Document.read(write_spec(tmp_path, saved))) == clean
    assert clean.tolerance.atol == 1e-4


@given(st.integers(0, len(SPEC)), st.integers(0, 12), st.text("{}[]:,&*!'\"-.e19 \n<a", max_size=6))
def test_any_edit_gives_a_spec_or_an_error_with_a_line(tmp_path_factory, at, length, text):
    path = write_spec(tmp_path_factory.getbasetemp(), SPEC[:at] + text + SPEC[at + length :])
    message = f"{path}:1: "
    try:
        assert validate(Document.read(path)).cases
    except InputError as error:
        message = str(error)
    assert re.match(rf"{re.escape(str(path))}:\d+: ", message)


def test_the_most_specific_tolerance_wins(tmp_path):
    text = """outputs: [a, b]
tolerance:
  atol: 1
  dtypes: {bf16: {atol: 2}}
  outputs: {b: {rtol: 3, dtypes: {fp16: {atol: 4}}}}"""
    path = write_spec(tmp_path, SPEC.replace("tolerance: {atol: 1e-4, rtol: 1e-4}", text))
    of = TrialTolerance([load_problem(path).tolerance]).of_output
    asked = [("a", torch.float32), ("a", torch.bfloat16), ("b", torch.bfloat16), ("b", torch.half)]
    assert [(of(*key).atol, of(*key).rtol) for key in asked] == [
        (1, 1e-4),
        (2, 1e-2),
        (2, 3),
        (4, 3),
    ]


def test_the_json_schema_is_current_and_judges_specs():
    schema = json.loads((bundled.ROOT / "specs/schema.json").read_text())
    assert schema == Spec.model_json_schema(), (
        "python -m kernelgate.spec.schema > specs/schema.json"
    )
    for path in (bundled.ROOT / "specs").glob("*.yaml"):
        value = Document.read(path).value
        jsonschema.validate(value, schema)
        for spoilt in ({"tolerence": {}}, {"trials": 0}, {"jitter": {"batch": 2}}):
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(value | spoilt, schema)
