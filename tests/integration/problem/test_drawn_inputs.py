"""Strides, and warnings about unused settings, in a run with a real worker."""

import pytest
from strided_specs import (
    IN_PLACE,
    PADDED,
    SPEC,
    write_fixture,  # noqa: F401
)
from workbench import check, codes


@pytest.mark.parametrize(
    ("candidate", "found"),
    [
        ("assert x.stride() == cache.stride() == (20, 1); cache.copy_(x)", []),
        ("cache.copy_(x.as_strided(x.shape, (8, 1)))", ["wrong_value"]),
        ("cache.copy_(x); cache.as_strided((1,), (1,), 11).zero_()", ["out_of_bounds_write"]),
    ],
    ids=["right", "ignores the row stride", "writes into a gap"],
)
def test_a_kernel_meets_the_strides_beside_in_place(write, candidate, found):
    more = IN_PLACE + "domain: {scales: {x: [2]}}\nproperties: {batch_invariant: rows}"
    assert codes(check(write(PADDED, more, candidate)))[:1] == found


def test_a_harmless_setting_without_effect_is_warned_of_at_its_line(write):
    spec = SPEC.replace("python: make", "normal: {}").replace("6}", "6, cols: 9}") + IN_PLACE
    spec += "rivals: {other: code.py:candidate}\nbaselines: [eager]\n"
    result = check(write("", "tolerance: {dtypes: {half: {atol: 1}, fp32: {atol: 0}}}", spec=spec))
    assert (result.status, set(codes(result))) == ("passed", {"unused_setting"})
    assert {(one.line, one.message.partition(":")[0]) for one in result.findings} == {
        (9, "cases.small.sizes.cols"),
        (11, "rivals.other"),
        (13, "tolerance.dtypes.float16"),
    }


def test_a_run_shows_that_a_general_tolerance_does_not_reach_integers(write, in_process):
    spec = write("torch.randint(9, (rows, 8))", IN_PLACE + "tolerance: {rtol: 0.1}")
    done = in_process("run", spec, "--device=cpu", "--", "-k", "check")
    assert done.returncode == 0
    assert "warning [unused_setting] " in done.stdout
    assert "spec.yaml:11: tolerance.rtol: it has no effect" in done.stdout
