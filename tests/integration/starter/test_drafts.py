"""What a draft says about a call. The call is recorded and the draft is tried in this process."""

import enum
import math
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
import torch

from kernelgate.errors import InputError
from kernelgate.problem.definition import Trial
from kernelgate.problem.symbol import Symbol, parse
from kernelgate.spec.document import Document
from kernelgate.spec.suite import load_problem
from kernelgate.starter.from_call.drafting import drafts
from kernelgate.starter.from_call.job import Job
from kernelgate.starter.from_call.program import parse_program
from kernelgate.starter.from_call.recording import CallRecorded, Recorder

SAME = """
def kernel(x, other=None):
    return x.float() * 2
"""


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def draft(tmp_path):
    """Drafts a spec for `kernel` in `source`. Its `reference` is the same function by default."""

    def make(source, *args, variables=None, named="ops.py:kernel", **kwargs):
        head = "import torch\nkernel = reference = None\n"
        (tmp_path / "ops.py").write_text(f"{head}{dedent(source)}\nreference = reference or kernel")
        function, reference = parse(named, tmp_path), Symbol(tmp_path / "ops.py", "reference")
        found, recorder = function.find(), Recorder()
        with pytest.raises(CallRecorded):
            recorder(found, found, args, kwargs)
        recorder.call.integers.clear()
        recorder.call.integers.update(variables or {})
        job = Job(
            function=named,
            reference="ops.py:reference",
            program=parse_program(["pytest"]),
            specs=tmp_path / "specs",
            installed=("torch",),
            answer=tmp_path / "answer.json",
        )
        *_, answer = drafts(job, recorder.call, function, reference)
        job.specs.mkdir(exist_ok=True)
        for name, text in answer.files.items():
            (tmp_path / name).write_text(text)
        path = tmp_path / next(iter(answer.files))
        keys = Document.read(path).value
        return SimpleNamespace(
            path=path,
            keys=keys,
            inputs=keys["inputs"],
            sizes=keys["cases"]["observed"]["sizes"],
            notes=answer.notes,
            said="\n".join(note.message for note in answer.notes),
            draw=lambda trial=0: load_problem(path).draw(Trial("observed", trial, 0), "cpu").inputs,
        )

    return make


def test_sizes_are_named_after_arguments_and_variables_and_equal_ones_are_shared(draft):
    source = "def kernel(x, w, width, dim):\n    return (x @ w).sum(dim)"
    variables = {"i": 12, "seed": 2, "batch": 3, "seq": 4, "hidden": 16}
    made = draft(source, torch.randn(1, 12, 16), torch.randn(16, 2), 16, 2, variables=variables)
    assert made.sizes == {"batch": 3, "seq": 4, "width": 16, "w_1": 2}
    assert made.inputs["x"]["shape"] == [1, "batch * seq", "width"]
    assert made.inputs["w"]["shape"] == ["width", "w_1"]
    assert (made.inputs["width"], made.inputs["dim"]) == ({"value": "width"}, {"value": 2})
    assert made.keys["jitter"].keys() == {"batch", "seq"}


def test_each_comment_is_listed_with_its_line(draft):
    made = draft(SAME, torch.randn(8, 6).bfloat16())
    lines = dict(enumerate(made.path.read_text().splitlines(), 1))
    marked = {number: line for number, line in lines.items() if "  # guess: " in line}
    assert [note.line for note in made.notes] == list(marked)
    keys = [line.split(":")[0].strip() for line in marked.values()]
    assert keys == ["device", "x", "x_0", "allow_reference_error", "x_0", "x_1"]
    assert [note.message.split(":")[0] for note in made.notes] == keys


@pytest.mark.parametrize(
    ("make", "generator"),
    [
        (lambda: torch.randn(40, 50), {"normal": {"mean": 0, "std": 1}}),
        (lambda: 0.02 * torch.randn(40, 50).half(), {"normal": {"mean": 0, "std": 0.02}}),
        (lambda: 3 + 2 * torch.randn(40, 50), {"normal": {"mean": 3, "std": 2}}),
        (lambda: torch.randn(40, 50).to(torch.float8_e4m3fn), {"normal": {"mean": 0, "std": 1}}),
        (lambda: torch.rand(40, 50), {"uniform": {"low": 0, "high": 1}}),
        (lambda: 2 * torch.rand(40, 50) - 1, {"uniform": {"low": -1, "high": 1}}),
        (lambda: -torch.rand(40, 50).bfloat16(), {"uniform": {"low": -1, "high": 0}}),
        (lambda: torch.ones(40), {"uniform": {"low": 0.5, "high": 1.5}}),
        (lambda: torch.full((40,), 7), {"constant": 7}),
        (lambda: torch.randint(-3, 9, (400,)).float(), {"randint": {"low": -3, "high": 9}}),
        (lambda: torch.randint(-8, 8, (400,)).char(), {"randint": {"low": -8, "high": 8}}),
        (lambda: torch.randint(100, 110, (400,)), {"randint": {"low": 100, "high": 110}}),
        (lambda: torch.rand(40) < 0.5, {"randint": {"low": 0, "high": 2}}),
        (lambda: torch.randperm(40), {"randint": {"low": 0, "high": "x_0", "distinct": True}}),
    ],
)
def test_a_generator_is_fitted_to_the_values(draft, make, generator):
    made = draft(SAME, given := make())
    assert dict([made.inputs["x"].popitem()]) == generator
    assert (made.draw()["x"].dtype, made.draw()["x"].shape) == (given.dtype, given.shape)


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (lambda: torch.ones(6, 6).tril().bool(), lambda x: x.equal(torch.ones_like(x).tril())),
        (lambda: torch.full((6, 6), -math.inf).triu(1), lambda x: x[0, 1] == -math.inf != x[1, 0]),
        (lambda: torch.rand(6, 9).softmax(-1), lambda x: x.sum(-1).allclose(torch.ones(6))),
        (lambda: torch.rand(6, 9).log_softmax(-1), lambda x: x.logsumexp(-1).abs().max() < 1e-5),
        (lambda: torch.arange(9), lambda x: x.tolist() == [*range(9)]),
        (lambda: torch.randint(5, (30,)).sort().values, lambda x: x.diff().min() == 0),
        (lambda: torch.tensor([3, -100, 0, 2, 3]), lambda x: x.min() == -100 and x[0] >= 0),
    ],
)
def test_a_structure_that_no_generator_has_is_drawn_by_python(draft, make, holds):
    assert holds(draft(SAME, make()).draw()["x"])


def test_indices_are_bounded_by_a_size_that_is_not_jittered(draft):
    source = "def kernel(table, ids):\n    return table[ids]"
    made = draft(source, torch.randn(100, 8), torch.tensor([3, 90, 41, 3]), variables={"n": 100})
    assert made.inputs["ids"]["randint"] == {"low": 0, "high": "n"}
    assert "n" not in made.keys.get("jitter", {})


def test_a_size_that_small_indices_may_refer_to_is_not_jittered(draft):
    source = "def kernel(table, ids):\n    return table[ids % len(table)]"
    made = draft(source, torch.randn(100, 8), torch.tensor([2, 0, 1] * 9))
    assert made.inputs["ids"]["randint"] == {"low": 0, "high": 3}
    assert "jitter" not in made.keys


@pytest.mark.parametrize("slots", [[40, 3, 17], [40, -1, 17, 3]])
def test_the_slots_of_a_cache_are_distinct(draft, slots):
    source = "def kernel(cache, slots):\n    cache[slots[slots >= 0]] = 1"
    made = draft(source, torch.zeros(48, 4), torch.tensor(slots))
    assert made.draw()["cache"].any()  # or a kernel could clear the other slots
    assert made.keys["in_place"] == ["cache"]
    generators = "".join(path.read_text() for path in made.path.parent.iterdir())
    assert "distinct: true" in generators or "randperm(cache_0" in generators
    assert made.draw()["slots"].max() < 48


def test_offsets_and_the_longest_length_follow_the_total(draft):
    source = "def kernel(x, starts, max_len):\n    return x[: starts[-1]] + 1"
    starts = torch.tensor([0, 5, 5, 20], dtype=torch.int32)
    made = draft(source, torch.randn(20, 8), starts, 15, variables={"tokens": 20})
    offsets = {"total": "tokens", "shortest": 0}
    assert made.inputs["starts"] == {"shape": ["seqs + 1"], "dtype": "int32", "offsets": offsets}
    drawn = made.draw(trial=1)
    assert len(drawn["x"]) == drawn["starts"][-1] == drawn["max_len"] != 20


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 1e-6, -math.inf, 3, torch.bfloat16, (1, "a", None), [1.5, 2.5]),
        *("mean", "1e-4", "010", "nO", "~", "", "x_0", "a: b # c\nversion: 2", "\x1b\u2028é'\""),
        {"1e3": ["yes"]},
        "long " * 100,
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_value_arrives_as_it_was_passed(draft, value):
    drawn = draft(SAME, torch.randn(8), other=value).draw()["other"]
    assert (drawn, type(drawn)) == (value, type(value))


def test_names_from_the_program_stay_text(draft):
    odd = type("A\nversion: 2\x85\x1b", (), {})()
    source = "def kernel(x, **more):\n    return x + 1"
    made = draft(source, torch.randn(8), variables={"No": 8}, **{"a: b\n#": odd})
    assert made.keys["version"] == 1
    assert made.sizes == {"No": 8}
    assert made.keys["init"] == {"a: b\n#": "FILL_IN"}


def test_a_scale_follows_its_size(draft):
    source = "def kernel(x, scale, p):\n    return x * scale * p"
    made = draft(source, torch.randn(5, 16), 0.25, 0.25, variables={"d": 16})
    assert (made.inputs["scale"], made.inputs["p"]) == ({"value": "d ** -0.5"}, {"value": 0.25})


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (object(), "its type was object"),
        (enum.IntEnum("Mode", "fast").fast, "its type was Mode"),
        ([torch.ones(2), torch.ones(2)], "it held tensors"),
        (torch.ones(2, dtype=torch.cfloat), "complex64"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.tensor([1, math.nan]), "NaN or infinity"),
    ],
)
def test_what_a_spec_cannot_state_is_a_placeholder_that_does_not_load(draft, value, said):
    made = draft(SAME, torch.randn(8), value)
    (note,) = (note for note in made.notes if note.code == "fill_in")
    assert said in note.message
    with pytest.raises(InputError, match=f"kernel.yaml:{note.line}: .*FILL_IN"):
        made.draw()


@pytest.mark.parametrize(
    ("make", "transposed", "view"),
    [
        (lambda: torch.randn(6, 8).T, True, None),
        (lambda: torch.randn(6, 16)[:, :8], None, "padded_rows"),
        (lambda: torch.randn(6, 3, 4, 8)[:, 0], None, "padded_outer"),
        (lambda: torch.randn(6, 16)[:, ::2], None, "strided"),
        (lambda: torch.randn(8).expand(6, 8), None, None),
    ],
)
def test_a_layout_is_kept_or_probed(draft, make, transposed, view):
    made = draft(SAME, make())
    assert made.inputs["x"].get("transposed") == transposed
    assert made.keys.get("domain") == (view and {"views": {"x": view}})
    assert ("drawn dense" in made.said) != bool(transposed)


def test_an_input_is_judged_if_the_reference_changes_it_and_else_scratch(draft):
    source = """
        def kernel(out, x, unwritten):
            out.copy_(x.mul_(2))

        def reference(out, x, unwritten):
            out.copy_(2 * x)
            unwritten += 1
    """
    made = draft(source, torch.full((8,), math.nan), torch.randn(8), torch.randn(8))
    assert (made.keys["in_place"], made.keys["may_overwrite"]) == (["out", "unwritten"], ["x"])
    assert made.inputs["out"]["constant"] == 0


def test_an_input_that_only_the_backward_pass_changes_may_be_overwritten(draft):
    source = """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, y):
                ctx.save_for_backward(x)
                return x * x + y

            @staticmethod
            def backward(ctx, grad):
                return ctx.saved_tensors[0].data.mul_(2 * grad), None

        def reference(x, y):
            return x * x + y
    """
    x = torch.randn(8, requires_grad=True)
    made = draft(source, x, torch.randn(8), named="ops.py:Square.apply")
    assert made.path.name == "square.yaml"
    assert made.keys["may_overwrite"] == made.keys["properties"]["differentiable"] == ["x"]


def test_a_call_without_a_backward_pass_is_not_differentiable(draft):
    with torch.no_grad():
        made = draft(SAME, torch.randn(8, requires_grad=True))
    assert made.keys["properties"] == {"differentiable": []}


def test_a_size_that_the_function_refuses_is_not_jittered(draft):
    source = "def kernel(x):\n    return x.view(4, -1).view(x.shape) + 1\nreference = torch.sin"
    made = draft(source, torch.randn(8, 3))
    assert "jitter" not in made.keys
    assert "the function fails at 9, which may be a bug" in made.said


KERNEL = "def kernel(x, gain=2.0, shift=1.0, *, mode='a'):\n    return x * gain + shift\n"


@pytest.mark.parametrize(
    ("reference", "keywords", "inputs", "init"),
    [
        ("shift, x", {"shift": 3.0}, ["x", "shift"], []),
        ("a, b, c", {"shift": 3.0}, ["x", "gain", "shift"], []),
        ("a, shift", {"shift": 3.0}, ["x"], ["shift"]),
        ("a, mode", {"mode": "b"}, ["x"], ["mode"]),
        ("x, shift", {"gain": 2.0, "shift": 3.0, "mode": "a"}, ["x", "shift"], []),
        ("a", {"gain": 2.0, "mode": "a"}, ["x"], []),
    ],
)
def test_the_arguments_suit_both_signatures(draft, reference, keywords, inputs, init):
    source = f"{KERNEL}def reference({reference}):\n    return torch.ones(1)"
    made = draft(source, torch.randn(8), **keywords)
    assert (list(made.inputs), list(made.keys.get("init", ()))) == (inputs, init)
    assert "does not run" not in made.said


def test_a_built_in_function_has_the_names_of_its_operator(draft):
    source = "def reference(q, k, v, mask, scale):\n    return q + scale"
    q, mask = torch.randn(2, 5, 8), torch.rand(5, 5) < 0.9
    named = "torch.nn.functional:scaled_dot_product_attention"
    made = draft(source, q, q, q, scale=0.3, attn_mask=mask, named=named)
    assert list(made.inputs) == ["query", "key", "value", "attn_mask"]
    assert made.keys["init"] == {"scale": 0.3}
    assert "key: fitted" in made.said
    assert "it shared memory with query" in made.said


def test_a_reference_that_takes_other_arguments_is_refused(draft):
    with pytest.raises(InputError, match=r"reference must take x, gain: .*TypeError"):
        draft(f"{KERNEL}def reference(x):\n    return x", torch.randn(8), 5.0)


def test_a_draft_whose_inputs_do_not_suit_the_reference_says_so(draft):
    made = draft("def kernel(x):\n    return torch.linalg.cholesky(x)", torch.eye(8) + 0.01)
    assert "the draft does not run yet. On its inputs, the reference failed" in made.said


def test_an_operator_whose_package_is_not_installed_is_pointed_out(draft):
    with torch.library._scoped_library("not_a_package", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: 2 * x, "CPU")
        made = draft(SAME, torch.randn(8), named="torch:ops.not_a_package.twice")
    (note,) = (note for note in made.notes if note.code == "fill_in")
    assert "name the operator as MODULE:torch.ops.not_a_package.twice" in note.message


def test_a_file_is_named_from_the_folder_of_the_spec(draft):
    made = draft(SAME, torch.randn(8))
    assert Path(made.keys["candidate"]) == Path("../ops.py:kernel")
