"""An input keeps the strides and the dtype that its generator gave it. No setting is dropped."""

import pytest
import torch
from strided_specs import (
    IN_PLACE,
    PADDED,
    SPEC,
    write_fixture,  # noqa: F401
)

from kernelgate.errors import InputError
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import Change, Variation
from kernelgate.problem.tensors import widen
from kernelgate.spec.suite import load_problem
from kernelgate.worker.child.placement import Placement
from kernelgate.worker.protocol import Conditions

WINDOWS = "torch.randn(rows + 7).unfold(0, 8, 1)"
FLOAT8 = "torch.randn(rows, 8).to(torch.float8_e4m3fn)"


def drawn(spec, name="x", case="small", dtype=None, **variation):
    trial = Trial(case, 0, 0, Variation(**variation))
    return load_problem(spec, dtype).draw(trial, "cpu").inputs[name]


def layout(tensor):
    return tensor.stride(), tensor.storage_offset()


@pytest.mark.parametrize("more", ["", IN_PLACE, "dtype: bfloat16"])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (PADDED, ((20, 1), 3)),
        ("torch.randn(8).expand(rows, 8)", ((0, 1), 0)),
        ("torch.randn(16, rows).T[:, ::2]", ((1, 12), 0)),
        (WINDOWS, ((1, 1), 0)),
    ],
    ids=["padded", "broadcast", "columns", "windows"],
)
def test_strides_survive_a_cast_a_scale_and_every_copy(write, make, expected, more):
    x, scaled = (drawn(write(make, more), values=v) for v in ({}, {"x": Change(2)}))
    placed = Placement().place({"x": x}, Conditions())["x"]
    assert {layout(one) for one in (x, scaled, placed, widen(x))} == {expected}
    assert torch.equal(placed, x)
    assert torch.equal(scaled, 2 * x)


@pytest.mark.parametrize("make", ["torch.zeros(8).expand(rows, 8)", WINDOWS])
def test_an_input_that_is_written_gets_memory_for_each_element(write, make):
    assert drawn(write(make, IN_PLACE), "cache").is_contiguous()


@pytest.mark.parametrize("axis", [0, 1])
def test_another_batch_of_sliding_windows_holds_the_rows_that_were_picked(axis):
    windows, rows = torch.randn(14).unfold(0, 4, 2), [3, 0, 2, 2, 1, 0][: (6, 4)[axis]]
    (picked,) = Batch("n", {"x": axis}, frozenset()).select({"x": windows}, rows)
    assert torch.equal(picked, windows.index_select(axis, torch.tensor(rows)))


def test_another_batch_keeps_the_gaps_between_rows_and_between_columns():
    inputs = {"rows": torch.randn(6, 20)[:, :8], "columns": torch.randn(8, 10).T[:6]}
    batch = Batch("n", {"rows": 0, "columns": 0}, frozenset())
    rows, columns = batch.select(inputs, [5] * 30)
    assert (rows.stride(), columns.stride()) == ((20, 1), (1, 34))
    assert torch.equal(columns, inputs["columns"][[5] * 30])


def test_a_problem_files_input_keeps_its_gaps_in_another_dtype_size_and_scale(tmp_path):
    (path := tmp_path / "problem.py").write_text(
        "import torch\nModel = torch.nn.ReLU\ndef get_init_inputs(): return []\n"
        "def get_inputs(): return [torch.randn(6, 20)[:, :8]]"
    )
    varied = {"sizes": {"input0.0": 3}, "values": {"input0": Change(2)}}
    x = drawn(path, "input0", "default", "float16", **varied)
    assert (x.shape, x.stride(), x.dtype) == ((3, 8), (20, 1), torch.float16)


@pytest.mark.parametrize(
    ("make", "more", "dtype"),
    [
        (FLOAT8, "", torch.float8_e4m3fn),
        (FLOAT8, "dtype: bfloat16", torch.float8_e4m3fn),
        ("torch.randint(9, (rows, 8))", "dtype: bfloat16", torch.int64),
        ("torch.rand(rows, 8) < 0.5", "", torch.bool),
        ("torch.rand(rows, 8).half()", "", torch.float16),
        ("torch.rand(rows, 8)", "dtype: bfloat16", torch.bfloat16),
        ("numpy.random.rand(rows, 8)", "", torch.float32),
    ],
)
def test_a_generators_dtype_is_kept_unless_the_spec_sets_a_precision(write, make, more, dtype):
    assert drawn(write(make, more), values={"x": Change(-1)}).dtype == dtype


def test_an_inputs_own_dtype_wins_over_its_generators(write):
    spec = write("torch.randint(9, (rows, 8))", spec=SPEC.replace("make}", "make, dtype: half}"))
    assert (drawn(spec).dtype, drawn(spec, dtype="float64").dtype) == (torch.half, torch.double)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (SPEC + "work: {bytes: rows * itemsize}", ":10: work.bytes: `itemsize` cannot .* write 1"),
        (
            SPEC.replace("make}", "make, dtype: float32}").replace("6}", "6}, dtype: bf16"),
            ":9: cases.small.dtype: it has no effect",
        ),
    ],
)
def test_a_setting_that_the_inputs_would_override_is_refused(write, spec, cause):
    with pytest.raises(InputError, match=cause):
        drawn(write(FLOAT8, spec=spec))


def test_rivals_are_timed_unless_baselines_leaves_them_out(write):
    problem = load_problem(write(PADDED, "rivals: {other: code.py:candidate}"))
    assert problem.cases["small"].baselines == ("eager", "compile", "other")
