"""Which edits of a spec `compare` follows, and which need a reviewed line. Nothing is run."""

from pathlib import Path

import pytest
from repository import Git

from kernelgate.compare.comparison import ComparisonBuilder
from kernelgate.compare.pairs import pair_specs
from kernelgate.errors import InputError
from kernelgate.git import Repository
from kernelgate.regression.checkouts import checkouts_of
from kernelgate.regression.spec_files import read_specs

YAML = "specs/op.yaml"
SPEC = """\
version: 1
reference: ref.py
candidate: ../kernels/op/model.py
init: {width: dim, eps: 0.001}
state:
  weight: {uniform: {low: -1, high: 1}}
inputs:
  x: {shape: [rows, dim], normal: {mean: 0, std: 1}}
  y: {shape: [rows, dim], randint: {low: 0, high: 9}, transposed: true}
outputs: [first, second]
jitter: {rows: 0.25}
trials: 4
tolerance: {atol: 1e-4, outputs: {second: {rtol: 1e-2}}}
domain: {smallest: {rows: 2}, views: [x]}
properties: {deterministic: true, differentiable: [x], batch_invariant: rows}
rivals: {theirs: other.py:fast}
baselines: [eager, theirs]
min_speedup: {eager: 2, theirs: 1}
work: {operations: 2 * rows * dim}
cases:
  small: {sizes: {rows: 64, dim: 32}}
  large: {sizes: {rows: 8000, dim: 32}, suites: [nightly]}
  edge: {sizes: {rows: 7, dim: 1}, benchmark: false}
"""
SMALL, KERNEL = "{rows: 64, dim: 32}", "".join(f"line_{n} = {n}\n" for n in range(20))


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = Git(tmp_path)
    git.commit({YAML: SPEC, "kernels/op/model.py": KERNEL})
    return git


def compared(git, files, wanted=()):
    """Returns the start of each regression's line, and each shared benchmark's name in base."""
    git.write(files)
    repository, builder = Repository(git.root), ComparisonBuilder()
    with checkouts_of(repository) as checkouts:
        base, head = checkouts.of(commit := repository.commit("HEAD")), checkouts.of(None)
        renames = checkouts.renames(base, head, repository.changed(commit, None))
        specs = read_specs(builder, base, head, wanted, None)
        pairs = list(pair_specs(builder, *specs, renames, "pr", None))
    names = {name: pair.base_name(name) for pair in pairs for name in pair.benchmarks}
    return {f"{one.name} {one.figure}": one.what for one in builder.regressions}, names


def edited(*changes):
    text = SPEC
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("atol: 1e-4", "atol: 10", "atol of first in float32 went from 0.0001 to 10"),
        ("rtol: 1e-2", "rtol: 1e-1", "rtol of second"),
        ("[first, second]", "[second, first]", "rtol of second in float32"),
        ("atol: 1e-4", "atol: 1e-4, gradients: {rtol: 1}", "rtol of grad_x"),
        ("atol: 1e-4", "atol: 1e-4, dtypes: {fp16: {rtol: 1}}", "in float16"),
        ("atol: 1e-4", "atol: 1e-4, allow_reference_error: true", "allow_reference_error"),
        ("atol: 1e-4", "relative_rms: 1e-9", "atol of first in float32 went from 0.0001 to no"),
        ("atol: 1e-4", "atol: 1e-4, steps: 1", "steps of first in float32 went from 0 to 1"),
        ("atol: 1e-4", "atol: 1e-4 * dim", "atol of first in float32 went from 0.0001 to 0.0032"),
        ("outputs: {second", "outputs: {grad_x: {atol: 1}, second", "atol of grad_x"),
        (SMALL, f"{SMALL}, tolerance: {{atol: 1}}", "went from 0.0001 to 1 in small"),
    ],
)
def test_a_looser_tolerance_needs_a_line(git, old, new, words):
    assert words in compared(git, {YAML: edited(old, new)})[0]["op tolerance"]


@pytest.mark.parametrize("looser", ["outputs: {key: {atol: 1}}", "dtypes: {int8: {atol: 1}}"])
def test_a_looser_tolerance_of_an_unlisted_or_an_integer_output_needs_a_line(git, looser):
    spec = edited("outputs: [first, second]\n", "", "outputs: {second: {rtol: 1e-2}}", "MORE")
    git.commit({YAML: spec.replace(", MORE", "")})
    assert [*compared(git, {YAML: spec.replace("MORE", looser)})[0]] == ["op tolerance"]


def test_naming_an_output_to_loosen_its_tolerance_needs_a_line(git):
    git.commit({YAML: edited("outputs: [first, second]\n", "", ", outputs: {second:", "}\n#")})
    assert [*compared(git, {YAML: SPEC})[0]] == ["op tolerance"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("trials: 4", "trials: 1", "trials went from 4 to 1"),
        (
            "trials: 4",
            "trials: 4\nmay_overwrite: [y]",
            "may_overwrite of y went from false to true",
        ),
        ("trials: 4", "trials: 4\njudge: ref.py:lenient", "judge went from none to lenient"),
        ("trials: 4", "trials: 4\nsetup: ref.py:plan", "setup went from none to"),
        ("trials: 4", "trials: 4\nrequires: sm90", "requires of the spec went from [] to [sm90]"),
        (SMALL, f"{SMALL}, requires: cuda", "requires went from [] to [cuda] in small"),
        ("benchmark: false", "raises: ValueError", "raises went from [] to [ValueError] in edge"),
        ("views: [x]", "views: {x: padded_rows}", "views of x went"),
        ("views: [x]", "views: [x], multiple_of: {dim: 1, rows: 1}, any_stream: no", "any_stream"),
        (SMALL, f"{SMALL}, trials: 2", "trials went from 4 to 2 in small"),
        (SMALL, f"{SMALL}, suites: [nightly]", "suites went from [pr, nightly] to [nightly]"),
        (SMALL, f"{SMALL}, suites: [pr]", "suites went"),
        (SMALL, f"{SMALL}, benchmark: false", "benchmark went from true to false"),
        (SMALL, f"{SMALL}, needs_gpu: true", "needs_gpu went"),
        (SMALL, f"{SMALL}, dtype: bf16", "dtype went from float32 to bfloat16"),
        (SMALL, f"{SMALL}, differentiable: []", "differentiable of x was dropped"),
        (SMALL, f"{SMALL}, batch_invariant: false", "batch_invariant of axis 0 of x"),
        (SMALL, f"{SMALL}, min_speedup: {{}}", "min_speedup of eager was dropped"),
        (SMALL, f"{SMALL}, jitter: {{rows: 0}}", "jitter of axis 0 of x was dropped"),
        (SMALL, f"{SMALL}, inputs: {{y: null}}", "generator of y was dropped"),
        (SMALL, f"{SMALL}, state: {{weight: null}}", "generator of weight was dropped"),
        (SMALL, "{rows: 8, dim: 32}", "size of axis 0 of x went from 64 to 8"),
        (f"small: {{sizes: {SMALL}", "wide: {sizes: {rows: 64, dim: 999}", "from 32 to 999"),
        ("trials: 4", "trials: 4\ndevice: cuda", "device went from none to cuda"),
        ("rows: 0.25", "rows: 0.01", "jitter of axis 0 of x went"),
        ("std: 1", "std: 1e-9", "generator of x went"),
        ("high: 9", "high: 1", "generator of y went"),
        ("uniform: {low: -1, high: 1}", "constant: 0", "generator of weight went"),
        ("transposed: true", "transposed: false", "transposed of y"),
        ("eps: 0.001", "eps: 1000", "init of eps"),
        ("smallest: {rows: 2}", "smallest: {rows: 6}", "smallest of axis 0 of x"),
        ("views: [x]", "views: [x], nan: [y]", "nan went from [x] to [y]"),
        ("views: [x]", "views: [x], repeated_indices: [x]", "indices went from [y] to [x]"),
        ("views: [x]", "views: false", "views of x was dropped"),
        ("views: [x]", "views: [x], scales: {x: []}", "scales of x"),
        ("views: [x]", "views: [x], any_stream: false", "any_stream went"),
        ("deterministic: true, ", "", "deterministic went"),
        ("eager: 2", "eager: 1", "min_speedup of eager went from 2.0 to 1.0"),
        ("other.py:fast", "other.py:slow", "rivals of theirs"),
        ("2 * rows * dim", "1", "work of operations"),
    ],
)
def test_a_spec_that_checks_less_needs_a_line(git, old, new, words):
    assert words in compared(git, {YAML: edited(old, new)})[0]["op checks"]


@pytest.mark.parametrize("case", ["small", "large", "edge"])
def test_a_removed_case_of_any_suite_needs_a_line(git, case):
    assert [*compared(git, {YAML: edited(f"  {case}:", "#")})[0]] == [f"op-{case} removed"]


@pytest.mark.parametrize(
    "changes",
    [
        ("atol: 1e-4", "atol: 1e-5", "trials: 4", "trials: 9", "0.25", "0.5", "std: 1", "std: 3"),
        ("atol: 1e-4", "rtol: 1e-5"),
        ("views: [x]", "views: [x], nan: [x], zero_rows: [x, y], repeated_indices: [y]"),
        ("rows", "batch", " x:", " q:", "[x]", "[q]", "second", "other"),
        ("views: [x]", "views: true", "[nightly]", "[pr, nightly]", ", benchmark: false", ""),
        ("cases:", "cases:\n  fresh: {sizes: {rows: 65, dim: 32}, trials: 1}"),
        (SMALL, "{rows: 6400, dim: 16}", "[eager, theirs]", "[eager, compile, theirs]"),
        ("[first, second]", "[new, first, second]", "trials: 4", "trials: 4\ndtype: fp32"),
    ],
    ids=[
        "stricter",
        "stricter than the default",
        "promised for each input that was probed",
        "renamed",
        "more",
        "a new case",
        "resized",
        "a new output",
    ],
)
def test_an_edit_that_demands_as_much_needs_no_line(git, changes):
    found, names = compared(git, {YAML: edited(*changes)})
    assert (found, names["op-small"]) == ({}, "op-small")


def with_rows(**cases):
    lines = (f"  {name}: {{sizes: {{rows: {rows}, dim: 32}}}}\n" for name, rows in cases.items())
    return SPEC[: SPEC.index("  small:")] + "".join(lines)


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ({"op": {"a": 10}, "more": {"b": 100, "c": 1000}}, {"more-b": "op-b", "more-c": "op-c"}),
        ({"x": {"z": 1000}, "y": {"z": 10, "b": 101}}, {"x-z": "op-c", "y-z": "op-a"}),
        ({"op": {"a": 1000, "b": 100, "c": 10}}, {"op-a": "op-c", "op-c": "op-a"}),
        ({"op": {"a": 1, "b": 10, "c": 100, "d": 1000}}, {"op-a": "op-a", "op-d": "op-c"}),
        ({"op": {"a": 100, "b": 1000, "c": 10000}}, {"op-a": "op-a", "op-c": "op-c"}),
    ],
    ids=["split", "split and renamed", "swapped names", "shifted names", "all larger"],
)
def test_rearranged_cases_are_followed_and_need_no_line(git, specs, expected):
    git.commit({YAML: with_rows(a=10, b=100, c=1000)})
    git.write({YAML: None})
    found, names = compared(git, {f"specs/{n}.yaml": with_rows(**c) for n, c in specs.items()})
    assert (found, {name: names[name] for name in expected}) == ({}, expected)


@pytest.mark.parametrize(
    ("merged", "expected"),
    [
        (with_rows(a=10, b=100), []),
        (with_rows(a=10), ["more removed"]),
    ],
    ids=["whole", "without a case"],
)
def test_merged_specs_need_a_line_only_for_what_is_lost(git, merged, expected):
    git.commit({YAML: with_rows(a=10), "specs/more.yaml": with_rows(b=100)})
    assert [*compared(git, {YAML: merged, "specs/more.yaml": None})[0]] == expected


def test_a_case_that_moves_to_a_looser_spec_needs_a_line(git):
    git.commit({YAML: with_rows(a=10, b=100)})
    files = {YAML: with_rows(a=10), "specs/more.yaml": with_rows(b=100).replace("1e-4", "1")}
    assert [*compared(git, files)[0]] == ["more tolerance"]


def test_two_specs_that_swap_their_names_are_followed(git):
    other = edited("kernels/op", "kernels/other", "ref.py", "other_ref.py")
    git.commit({"specs/other.yaml": other})
    found, names = compared(git, {YAML: other, "specs/other.yaml": SPEC})
    assert (found, names["op-small"]) == ({}, "other-small")


def test_a_moved_spec_that_names_the_same_rival_and_generator_needs_no_line(git):
    spec = edited("uniform: {low: -1, high: 1}", "python: other.py:draw")
    git.commit({YAML: spec})
    moved = spec.replace("../", "../../").replace("other.py", "../other.py")
    assert compared(git, {YAML: None, "specs/sub/op.yaml": moved})[0] == {}


def test_renamed_and_resized_cases_are_matched_by_their_sizes(git):
    spec = edited("small:", "z:", "rows: 64", "rows: 65", "large:", "a:", "8000", "8192")
    assert compared(git, {YAML: spec}) == (
        {},
        {f"op-z{way}": f"op-small{way}" for way in ("", "-backward", "-training")},
    )


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("wanted", [(), ("op",), ("new",), ("specs/sub",)])
def test_a_spec_is_followed_with_its_candidate_into_a_subfolder(git, staged, wanted):
    spec = edited("../kernels/op", "../../kernels/new", "other.py", "../other.py")
    git.write({YAML: None, "specs/sub/new.yaml": spec})
    git.write({"kernels/op/model.py": None, "kernels/new/model.py": KERNEL + "slow = 1"})
    if staged:
        git("add", "--all")
    found, names = compared(git, {}, wanted)
    assert (found, names["new-small"]) == ({}, "op-small")


def test_git_finds_a_renamed_spec_whose_kernel_was_rewritten(git):
    spec = edited("kernels/op", "kernels/new", "ref.py", "new.py")
    files = {YAML: None, "kernels/op/model.py": None, "kernels/new/model.py": "other"}
    assert compared(git, files | {"specs/new.yaml": spec})[1]["new-small"] == "op-small"


@pytest.mark.parametrize("place", ["old/op.yaml", "specs/op.yaml.off", "specs/.hidden/op.yaml"])
def test_a_spec_that_is_moved_out_of_sight_is_removed(git, place):
    assert [*compared(git, {YAML: None, place: SPEC})[0]] == ["op removed"]


def test_two_specs_with_one_name_are_refused_in_head_and_can_be_repaired(git):
    with pytest.raises(InputError, match="the same name"):
        compared(git, {"specs/sub/op.yaml": SPEC})
    git.commit()
    Path("specs/sub/op.yaml").rename("specs/sub/twin.yaml")
    assert compared(git, {})[0] == {}


SWEEP = """\
version: 1
reference: ref.py:op
candidate: ../kernels/op/model.py
inputs:
  x: {shape: [m, 2 * n], normal: {}}
  starts: {shape: [3], offsets: {total: m, shortest: 0}}
  scale: {value: n ** -0.5}
jitter: {m: 0.25, n: 0.25}
judge: hooks.py:same
tolerance: {relative_rms: 0.01}
domain: {multiple_of: {n: 8}}
properties: {cuda_graph: true, compiles: true, same_strides: true}
cases:
  sweep: {matrix: {m: [7, 83], n: [64, 128], dtype: [fp16, bf16]}, requires: sm80}
"""
HOOKS = """\
from limits import MOST

def rows(x):
    return x[:MOST]

def same(got, truth, close):
    close(rows(got), rows(truth))

def unrelated():
    return 1
"""


@pytest.fixture
def sweep(git):
    git.commit({YAML: SWEEP, "specs/hooks.py": HOOKS, "specs/limits.py": "MOST = 999\n"})
    return git


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("[7, 83]", "[7]", "op-sweep removed", "has no case sweep-m_83-n_64-fp16,"),
        ("[7, 83]", "[7, 82]", "op-sweep removed", "and 1 more"),
        ("[fp16, bf16]", "[fp16]", "op-sweep removed", "-bf16"),
        ("{n: 8}", "{n: 16}", "op checks", "multiple_of of n went from 8 to 16"),
        ("2 * n]", "n // 2 * 4]", "op checks", "expression of axis 1 of x"),
        ("shortest: 0", "shortest: 2", "op checks", "generator of starts"),
        ("n ** -0.5", "0", "op checks", "value of scale"),
        ("n ** -0.5", "m ** -0.5", "op checks", "value of scale went from n ** (-0.5) to m"),
        ("sm80", "sm90", "op checks", "requires went from [sm80] to [sm90]"),
        ("sm80", "sm80a", "op checks", "requires went"),
        ("cuda_graph: true, ", "", "op checks", "cuda_graph went from true to false"),
        ("compiles: true, ", "", "op checks", "compiles went"),
        (", same_strides: true", "", "op checks", "same_strides went"),
        ("hooks.py:same", "hooks.py:unrelated", "op checks", "judge went from same"),
        ("judge: hooks.py:same\n", "", "op checks", "judge went from same"),
        ("0.01", "0.02", "op tolerance", "relative_rms of output in float32 went from 0.01 to"),
        ("relative_rms: 0.01", "atol: 1", "op tolerance", "from 0.01 to no bound"),
    ],
)
def test_a_weaker_sweep_needs_a_line(sweep, old, new, line, words):
    found = compared(sweep, {YAML: SWEEP.replace(old, new)})[0]
    assert [*found] == [line]
    assert words in found[line]


@pytest.mark.parametrize(
    "edit",
    [
        {"specs/hooks.py": HOOKS.replace("close(rows(got), rows(truth))", "pass")},
        {"specs/hooks.py": HOOKS.replace("x[:MOST]", "x[:1]")},
        {"specs/limits.py": "MOST = 1\n"},
    ],
)
def test_an_edit_of_the_code_that_a_judge_uses_needs_a_line(sweep, edit):
    assert "judge went from same with the code" in compared(sweep, edit)[0]["op checks"]


@pytest.mark.parametrize(
    "edit",
    [
        {"specs/hooks.py": HOOKS.replace("return 1", "return 2").replace(":\n", ":  # a\n")},
        {YAML: SWEEP.replace("m: [7, 83], n: [64, 128]", "n: [128, 64, 256], m: [83, 7]")},
        {YAML: SWEEP.replace("fp16", "float16").replace("sm80", "cuda").replace("n: 8", "n: 4")},
        {YAML: SWEEP.replace("  sweep:", "  shapes:").replace("0.01", "0.001")},
    ],
)
def test_a_sweep_that_is_as_strict_needs_no_line(sweep, edit):
    assert compared(sweep, edit)[0] == {}


@pytest.mark.parametrize(("old", "new"), [("dim", "width"), (" * ", "*"), ("dim: 32", "dim: 64")])
def test_renaming_respacing_or_resizing_changes_no_expression(git, old, new):
    inputs = "  z: {shape: [2 * dim], randint: {high: 3 * dim}}\n  tile: [dim, 2]\noutputs: ["
    spec = edited("outputs: [", inputs, "width: dim", "size: 4 * dim")
    git.commit({YAML: spec})
    assert compared(git, {YAML: spec.replace(old, new)})[0] == {}


def test_a_tolerance_is_also_compared_in_a_dtype_that_is_an_argument(git):
    spec = edited("eps: 0.001", "out_dtype: {dtype: bf16}")
    git.commit({YAML: spec})
    found = compared(git, {YAML: spec.replace("atol: 1e-4, ", "")})[0]
    assert "atol of first in bfloat16 went from 0.0001 to 0.01" in found["op tolerance"]


def test_an_atol_that_would_let_integers_differ_needs_a_line_under_a_larger_general_one(git):
    git.commit({YAML: edited("atol: 1e-4", "atol: 5")})
    found = compared(git, {YAML: edited("atol: 1e-4", "atol: 5", "rtol: 1e-2", "atol: 2")})[0]
    assert "atol of second in int32 went from 0 to 2" in found["op tolerance"]


def test_a_tighter_bound_for_one_output_needs_no_line(git):
    git.commit({YAML: edited("atol: 1e-4", "atol: 0.5, relative_rms: 0.1")})
    tighter = "atol: 0.1, rtol: 1e-3, relative_rms: 0.01"
    head = edited("atol: 1e-4", "atol: 0.5, relative_rms: 0.1", "rtol: 1e-2", tighter)
    assert compared(git, {YAML: head})[0] == {}


FIND_FILE = f"{YAML}.finds/tail.find"
FIND = "version: 1\ncase: edge\nprobes: [strided]\nseed: 5\nsizes: {rows: 3, dim: 9}\n"


@pytest.mark.parametrize(
    "files",
    [
        {FIND_FILE: None},
        {FIND_FILE: None, f"{YAML}.finds/.tail.find": FIND},
        {FIND_FILE: FIND.replace("seed: 5", "seed: 6")},
        {FIND_FILE: FIND.replace("[strided]", "[]")},
        {FIND_FILE: FIND.replace("rows: 3, dim: 9", "rows: 9, dim: 3")},
        {FIND_FILE: FIND.replace("edge", "small")},
        {YAML: None, "specs/op.yml": SPEC},
    ],
    ids=["deleted", "hidden", "seed", "probes", "sizes", "case", "left behind"],
)
def test_a_find_that_is_gone_or_changed_needs_a_line(git, files):
    git.commit({FIND_FILE: FIND})
    assert "is gone or changed" in compared(git, files)[0]["op checks"]


def test_a_find_may_follow_its_spec_and_its_case_to_new_names(git):
    git.commit({FIND_FILE: FIND})
    moved = {"specs/new.yaml": SPEC, "specs/new.yaml.finds/a.find": FIND}
    moved = {name: text.replace("edge", "border") for name, text in moved.items()}
    assert compared(git, {YAML: None, FIND_FILE: None, **moved})[0] == {}


PADDED = "padding_invariant: {size: rows, fill: {y: 0}}"
CUT = "chunk_invariant: {size: rows, history: past}"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (PADDED, "padding_invariant: false", "padding_invariant of axis 0 of x was dropped"),
        ("fill:", "side: left, fill:", "went from [left, right] to [left]"),
        ("{y: 0}", "{y: 0, x: .nan}", "padding of x went from real values to nan"),
        ("{y: 0}", "{y: 1}", "padding of y went from 0.0 to 1.0"),
        ("benchmark: false", "benchmark: false, chunk_invariant: false", "was dropped in edge"),
        (CUT, "chunk_invariant: rows", "chunk_invariant of axis 0 of z was dropped"),
        (", fill: {y: 0}", "", None),
        ("rows", "tokens", None),
    ],
)
def test_a_weaker_promise_about_a_sequence_needs_a_line(git, old, new, words):
    base = edited(
        *("batch_invariant: rows", f"{PADDED}, {CUT}"),
        *("outputs: [first", "  z: {shape: [past], normal: {}}\noutputs: [first"),
        *("{sizes: {", "{sizes: {past: rows + 3, "),
    )
    git.commit({YAML: base})
    assert old in base
    found = compared(git, {YAML: base.replace(old, new)})[0]
    assert words in found["op checks"] if words else found == {}


def test_an_allowance_that_every_case_inherits_past_its_own_tolerance_needs_a_line(git):
    git.commit({YAML: (base := edited("{sizes: {", "{tolerance: {rtol: 0}, sizes: {"))})
    head = base.replace("atol: 1e-4", "atol: 1e-4, allow_reference_error: true")
    assert "allow_reference_error" in compared(git, {YAML: head})[0]["op tolerance"]
