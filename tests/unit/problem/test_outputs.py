"""Results with names and structure: how they are matched, named and given their tolerances."""

import dataclasses
import gc
import weakref
from collections import OrderedDict, UserDict, namedtuple
from enum import StrEnum

import numpy
import pytest
import torch
from output_specs import (
    NAMED,
    write_fixture,  # noqa: F401
)

from kernelgate.correctness.truth import Oracle
from kernelgate.errors import InputError
from kernelgate.problem.definition import Trial
from kernelgate.problem.outputs import in_order, match, take_apart
from kernelgate.record import VerdictError
from kernelgate.spec.suite import load_problem

A, B, CACHE, OTHER = (torch.full((2,), float(value)) for value in range(4))
Pair, Turned = namedtuple("Pair", "a b"), namedtuple("Turned", "b a")
Record = dataclasses.make_dataclass("Record", ["a", "b"])
Slotted = dataclasses.make_dataclass("Slotted", ["b", "a"], slots=True)


def names(spec):
    oracle = Oracle(problem := load_problem(spec))
    oracle.prepare(problem.draw(Trial("small", 0, 0), "cpu"), rebuild=True)
    oracle.call_reference(0, ())
    return oracle.names


def matched(candidate, reference, changed=()):
    (ours, own), (theirs, wanted) = (take_apart(one, changed) for one in (candidate, reference))
    ordered = in_order(ours, match(own, wanted))
    return all(torch.equal(a, b) for a, b in zip(ordered, theirs, strict=True))


@pytest.mark.parametrize(
    ("candidate", "reference"),
    [
        (OrderedDict(b=B, a=A), {"a": A, "b": B}),
        ({1: B, "a": A}, {"a": A, 1: B}),
        ({"a": A}, UserDict(a=A)),
        ({"a": A, 1: B}, {StrEnum("Key", "a").a: A, numpy.int64(1): B}),
        (Slotted(B, A), Record(A, B)),
        (Turned(B, A), Record(A, B)),
        (Turned(A, B), (A, B)),
        ([A, None, "fast", torch.half, 3], (A, None, "fast", torch.half, 3)),
        (tuple(A.sort()), A.sort()),
        ((None, {"y": Slotted(B, A), "x": None}), (None, {"x": None, "y": Record(A, B)})),
    ],
)
def test_outputs_are_matched_by_name_where_the_reference_names_them(candidate, reference):
    assert matched(candidate, reference)


@pytest.mark.parametrize(
    ("candidate", "reference", "words"),
    [
        (
            {"a": A, "c": B},
            {"a": A, "b": B},
            "a dict of 'a', 'c', and the reference's is a dict of",
        ),
        ({"a": A, "b": None}, {"a": A}, "result is a dict of 'a', 'b'"),
        ({"1": A}, {1: A}, "a dict of '1'"),
        ((A, B), {"a": A, "b": B}, "result is a tuple of 2"),
        ((A, B), Pair(A, B), "the reference's is a named tuple of a, b"),
        (Record(A, B), Pair(A, B), "result is a dataclass"),
        (Turned(B, A), Pair(A, B), "a named tuple of b, a"),
        (namedtuple("Sorted", "indices values")(*A.sort()[::-1]), A.sort(), "of indices, values"),
        (namedtuple("Pair", "a c")(A, B), Pair(A, B), "a named tuple of a, c"),
        ((None, A), (A, None), "result[0] is None, and the reference's is a tensor"),
        (A, (A, None), "result is a tensor"),
        ((A,), A, "result is a tuple of 1"),
        ((A, (B, A)), ((A, B), A), "result[0] is a tensor"),
        ({"s": Pair(A, "sum")}, {"s": Pair(A, "mean")}, "result['s'].b is 'sum'"),
        ((A, torch.tensor(3)), (A, 3), "the reference's is a number"),
    ],
)
def test_another_structure_is_incorrect_and_its_place_is_named(candidate, reference, words):
    with pytest.raises(VerdictError) as raised:
        matched(candidate, reference)
    (finding,) = raised.value.verdict.findings
    assert (finding.code, words in finding.message) == ("wrong_structure", True)


def test_changed_inputs_need_not_be_returned_but_must_not_swap_places():
    changed = [CACHE, OTHER]
    assert matched((CACHE, OTHER), None, changed)
    assert matched((A, CACHE), A, changed)
    assert matched({"a": A}, {"a": A, "cache": CACHE}, changed)
    for candidate, reference in [((OTHER, CACHE), (CACHE, OTHER)), ((CACHE, A), (A, CACHE))]:
        with pytest.raises(VerdictError, match="of `in_place`"):
            matched(candidate, reference, changed)


def test_a_changed_input_that_is_returned_must_have_the_references_shape():
    cache = torch.zeros(3, 3)
    assert matched(cache.view(3, 3), cache, [cache])
    assert matched(cache.view(-1), cache.view(-1), [cache])
    for view in (cache.view(-1), cache.T):
        with pytest.raises(VerdictError, match="result is another view of the input"):
            matched(view, cache, [cache])


def test_a_container_cannot_work_out_its_values_when_they_are_read():
    class Late(dict):
        def __getitem__(self, key):
            return B

        def items(self):
            return [("a", B)]

    assert take_apart(Late(a=A))[0] == [A]


@pytest.mark.parametrize(
    ("reference", "more", "expected"),
    [
        (NAMED, "", ["lse", "out"]),
        (NAMED, "outputs: [out, lse]", ["lse", "out"]),
        ("{'a': x, 'b': x}", "outputs: [first, second]", ["first", "second"]),
        ("Turned(x, x)", "outputs: [a, b]", ["b", "a"]),
        ("x, None, {'stats': Pair(x, 1)}", "", ["output0", "output2.stats.a", "output2.stats.b"]),
        (f"x, {NAMED}", "outputs: [y, out, lse]", ["y", "lse", "out"]),
    ],
)
def test_an_output_has_the_name_of_its_key_or_field(write, reference, more, expected):
    assert names(write(reference, more=more)) == expected


@pytest.mark.parametrize(
    ("reference", "more", "cause"),
    [
        (
            NAMED,
            "outputs: [outs, lses]",
            ":10: outputs: a dict's outputs are named by its keys.*mean `out`",
        ),
        (NAMED, "outputs: [out]", ":10: outputs: `outputs` names 1, and the reference gives 2"),
        (NAMED, "tolerance: {outputs: {les: {atol: 1}}}", ":10: .*unknown output `les`"),
        ("x > 0", "tolerance: {outputs: {output: {atol: 1}}}", ":10: .*`output` is bool"),
        ("x.argmax(1)", "tolerance: {outputs: {output: {rtol: 0.01}}}", ":10: .*{int64: ...}"),
        ("x.argmax(1)", "tolerance: {atol: 1}", ":10: tolerance.atol: it is for floating-point"),
        ("None, None", "", ":2: reference: the reference returns no tensor"),
    ],
)
def test_a_setting_that_does_not_fit_the_outputs_is_refused(write, reference, more, cause):
    with pytest.raises(InputError, match=cause):
        names(write(reference, more=more))


def test_a_result_is_freed_without_the_garbage_collector():
    """Otherwise unused outputs fill the GPU, and count towards a kernel's peak memory."""
    output = torch.ones(2)
    seen = weakref.ref(output)
    gc.disable()
    try:
        tensors, layout = take_apart({"a": (output, 1)})
        in_order(tensors, match(layout, layout))
        del output, tensors
        assert seen() is None
    finally:
        gc.enable()
