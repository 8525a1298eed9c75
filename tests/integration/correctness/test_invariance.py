"""The check of batch invariance, on candidates that are all within the tolerance."""

import pytest
from workbench import SPEC, check, codes, model, write_spec

from kernelgate.errors import InputError

INVARIANT = SPEC + "properties: {batch_invariant: true}\n"
RIGHT = "return (x * self.weight).cumsum(1)[:, -1]"


def verdict(folder, forward, reference=RIGHT, spec=INVARIANT):
    return check(write_spec(folder, spec, model(reference, name="Model"), model(forward)))


def test_an_invariant_candidate_passes_wherever_its_outputs_have_their_rows(tmp_path):
    forward = "return (x.mul_(2) * self.weight).T, self.weight.sum()"
    result = verdict(tmp_path, forward, forward, INVARIANT + "trials: 1\n")
    assert result.status == "passed"
    (batches,) = result.cases[0].trials[0].batches
    assert (batches.size, batches.largest) == ("batch", 8193)


@pytest.mark.parametrize(
    ("change", "code", "where"),
    [
        ("if len(x) >= 256: return backwards", "not_batch_invariant", "batch=256, output has"),
        ("if len(x) > 70: y[64:] = backwards[64:]", "not_batch_invariant", "other bits in row 6"),
        ("y = y[:1024]", "wrong_shape", "with batch=1025"),
        ("assert len(x) != 33", "exception", "with batch=33: AssertionError"),
    ],
)
def test_a_candidate_that_changes_beyond_the_cases_size_fails(tmp_path, change, code, where):
    forward = f"""\
terms = list((x * self.weight).T)
y, backwards = sum(terms), sum(terms[::-1])
{change}
return y"""
    result = verdict(tmp_path, forward)
    assert codes(result) == [code]
    assert where in result.findings[0].message


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return x.sum()", "no output has an axis that grows with `batch`"),
        ("return x.squeeze()", r"batch=1, no single axis of output .*: its shape is \[24\]"),
        ("return x - x[5]", "batch_invariant: with batch=1, the reference failed: IndexError"),
    ],
)
def test_a_reference_without_rows_in_every_batch_is_a_bad_spec(tmp_path, forward, cause):
    with pytest.raises(InputError, match=cause):
        verdict(tmp_path, forward, forward)
