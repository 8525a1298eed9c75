"""How `padding_invariant` and `chunk_invariant` are read, and what is refused."""

import math

import pytest

from kernelgate.errors import InputError
from kernelgate.spec.yaml_spec import load_yaml_spec

SPEC = """\
version: 1
reference: torch:add
inputs:
  x: {shape: [batch, seq], normal: {}}
  bias: {shape: [seq, seq], normal: {}}
  state: {shape: [batch], normal: {}}
  limit: {value: top}
properties:
  PROPERTY
cases:
  long: {sizes: {batch: 2, top: 3, one: 1}, matrix: {seq: [8, 16]}}
"""


def load(folder, declared, spec=SPEC):
    (path := folder / "spec.yaml").write_text(spec.replace("PROPERTY", declared))
    return load_yaml_spec(path, None)


@pytest.mark.parametrize(
    ("written", "value"), [("-.inf", -math.inf), ("-inf", -math.inf), ("false", 0), ("-100", -100)]
)
def test_a_fill_is_a_number_however_it_is_written(tmp_path, written, value):
    problem = load(tmp_path, f"padding_invariant: {{size: seq, fill: {{bias: {written}}}}}")
    for case in problem.cases.values():
        (padding,) = case.sequences
        assert padding.fill == {"bias": value}
        assert padding.sequence.axes == {"x": {1: "seq"}, "bias": {0: "seq", 1: "seq"}}


def test_a_case_replaces_the_property_or_turns_it_off(tmp_path):
    more = "  off: {sizes: {batch: 2, top: 3}, matrix: {seq: [8]}, chunk_invariant: false}\n"
    more += "  other: {sizes: {batch: 2, top: 3, seq: 8}, chunk_invariant: batch}\n"
    cases = load(tmp_path, "chunk_invariant: seq", SPEC + more).cases.values()
    sizes = [[one.sequence.sizes for one in case.sequences] for case in cases]
    assert sizes == [[("seq",)], [("seq",)], [], [("batch",)]]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("padding_invariant: true", "must be the name of the sequence's size"),
        ("padding_invariant: []", "must not be empty"),
        ("padding_invariant: {fill: {x: 0}}", "the key `size` is missing"),
        ("padding_invariant: {size: seq, side: top}", "'left', 'right' or 'both'"),
        ("padding_invariant: sq", "unknown size `sq`"),
        ("padding_invariant: {size: seq, fill: {state: 0}}", "input with a padded size `state`"),
        ("padding_invariant: {size: seq, fill: {x: zero}}", "valid number"),
        ("chunk_invariant: [seq, batch]", "size: must be a valid string"),
        ("chunk_invariant: {size: seq, history: seq}", "names a size twice"),
        ("chunk_invariant: {size: seq, carry: {stat: last}}", "unknown input `stat`"),
        ("chunk_invariant: {size: seq, carry: {x: last}}", "so it is no state"),
        ("chunk_invariant: batch\ndomain: {multiple_of: {batch: 2}}", "no case is long enough"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_line(tmp_path, declared, cause):
    with pytest.raises(InputError, match=f"spec.yaml:9: .*{cause}"):
        load(tmp_path, declared)


@pytest.mark.parametrize(("old", "new"), [("value: top", "value: seq"), ("[batch]", "[seq + 1]")])
def test_a_size_that_other_arguments_depend_on_cannot_change(tmp_path, old, new):
    with pytest.raises(InputError, match="`seq` is an argument, or a part of an expression"):
        load(tmp_path, "padding_invariant: seq", SPEC.replace(old, new))


def test_an_input_may_be_called_value_as_in_attention(tmp_path):
    problem = load(tmp_path, "chunk_invariant: seq", SPEC.replace("  x:", "  value:"))
    assert all("value" in case.sequences[0].sequence.axes for case in problem.cases.values())
