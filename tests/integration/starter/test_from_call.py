"""`init --from FUNCTION` runs a real program, and its draft tells right kernels from wrong."""

import json
import sys
from textwrap import dedent
from types import ModuleType

import psutil
import pytest
import torch
import yaml

from kernelgate._torch_compat import OPERATOR_CLASSES
from kernelgate.problem.symbol import parse
from kernelgate.starter.from_call.interception import Interceptor

LIBRARY = {
    "mylib/__init__.py": "from mylib.norms import rms_norm",
    "mylib/norms.py": """
        import functools, os, torch

        READY = os.environ.get("READY")

        def logged(function):
            @functools.wraps(function)
            def call(*args, **kwargs):
                return function(*args, **kwargs)
            return call

        @logged
        def rms_norm(x, weight, eps=1e-6):
            return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)

        def without_weight(x, weight, eps=1e-6):
            return rms_norm(x, weight / weight, eps)
    """,
    "ref.py": """
        def rms_norm(x, weight, eps):
            return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    """,
    "pytest.ini": "[pytest]\naddopts = -n 2",
    "tests/test_norm.py": """
        import os, pathlib, pytest, torch

        os.environ["READY"] = "yes"
        from mylib import norms, rms_norm

        @pytest.fixture
        def tidy():
            yield
            pathlib.Path("tidied").write_text(norms.READY)

        def test_refusal():
            with pytest.raises(RuntimeError):
                rms_norm(torch.ones(2, 3), torch.ones(4))

        @pytest.mark.parametrize(("rows", "hidden"), [(8, 24), (3, 5)])
        def test_small(tidy, rows, hidden):
            x = torch.randn(rows, hidden, requires_grad=True)
            rms_norm(x, eps=1e-5, weight=torch.ones(hidden))
    """,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(text))


def status(in_process, *words):
    return json.loads(in_process("check", *words, "--json=-").stdout)["status"]


def test_a_draft_from_a_test_passes_the_kernel_and_fails_a_wrong_one(tmp_path, in_process):
    write(tmp_path, LIBRARY)
    words = ("--from", "mylib.norms:rms_norm", "--reference", "ref:rms_norm", "--json", "init.json")
    done = in_process("init", *words, "--", "pytest", "tests/test_norm.py")
    assert done.returncode == 0, done.stderr
    spec = yaml.safe_load((tmp_path / "specs/rms_norm.yaml").read_text())
    assert spec["candidate"] == "../mylib/norms.py:rms_norm"  # as mylib is not installed
    assert spec["cases"] == {"observed": {"sizes": {"rows": 8, "hidden": 24}}}
    assert (spec["inputs"]["eps"], spec["jitter"]) == ({"value": 1e-5}, {"rows": 0.25})
    assert spec["properties"] == {"differentiable": ["x"]}
    assert (tmp_path / "tidied").read_text() == "yes"
    assert "  specs/rms_norm.yaml:8: weight: it was 1 throughout" in done.stdout
    assert "noxfile.py" in json.loads((tmp_path / "init.json").read_text())["written"]
    assert status(in_process, "rms_norm") == "passed"
    assert status(in_process, "rms_norm", "mylib/norms.py:without_weight") == "incorrect"


def test_a_script_may_define_the_function_and_an_existing_spec_is_kept(tmp_path, in_process):
    script = """
        import sys, torch

        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x + x

        if __name__ == "__main__":
            Twice.apply(torch.randn(int(sys.argv[1])))
    """
    write(tmp_path, {"demo.py": script, "specs/twice.yaml": "mine"})
    done = in_process("init", "--from=demo.py:Twice.apply", "--reference=torch:sin", "demo.py", 9)
    assert "kept  specs/twice.yaml" in done.stdout, done.stderr
    assert (tmp_path / "specs/twice.yaml").read_text() == "mine"


def test_a_crash_on_drawn_inputs_leaves_the_draft_and_says_so(tmp_path, in_process):
    kernel = "import os\ndef f(x):\n    return x + 1 if len(x) == 8 else os._exit(1)"
    write(tmp_path, {"ops.py": kernel, "demo.py": "import ops, torch\nops.f(torch.randn(8))"})
    done = in_process("init", "--from=ops:f", "--reference=torch:sin", "demo.py")
    assert "the draft was not tried to the end" in done.stdout, done.stderr
    assert "jitter" not in yaml.safe_load((tmp_path / "specs/f.yaml").read_text())


def test_a_program_that_fails_is_shown_and_nothing_is_written(tmp_path, in_process):
    write(tmp_path, {"demo.py": "print('::error::hi')\n1 / 0"})
    done = in_process("init", "new", "--from=torch:sin", "--reference=torch:sin", "demo.py")
    assert (done.returncode, (tmp_path / "new").exists()) == (2, False)
    assert "--from torch:sin: the program failed and never called it" in done.stderr
    assert "\n\\::error::hi" in done.stderr
    assert "ZeroDivisionError" in done.stderr


def test_a_program_is_stopped_at_the_time_limit(tmp_path, in_process):
    write(tmp_path, {"demo.py": "import time\ntime.sleep(600)"})
    done = in_process("init", "--from=torch:sin", "--reference=torch:sin", "--timeout=1", "demo.py")
    assert done.returncode == 2
    assert "`demo.py` was stopped after 1 s (--timeout)" in done.stderr
    commands = (one.info["cmdline"] or () for one in psutil.process_iter(["cmdline"]))
    assert not [words for words in commands if str(tmp_path) in " ".join(words)]


FORMS = """
import functools, torch

def plain(x, *, gain=2): return x * gain
TABLE = {"plain": functools.partial(plain, gain=3)}

def bare(function):
    return lambda *args: function(*args)

@bare
def closure(x): return x * 3

@bare
def sibling(x): return x * 3

@functools.lru_cache
def cached(x): return x * 3

class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x * 3
alias = Triple.apply

@torch.library.custom_op("drafted::triple", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor: return x * 3
"""


@pytest.fixture
def forms(monkeypatch):
    """A loaded module whose functions may be intercepted, with PyTorch restored afterwards."""
    monkeypatch.setitem(sys.modules, "forms", module := ModuleType("forms"))
    for kind in OPERATOR_CLASSES:
        monkeypatch.setattr(kind, "__call__", kind.__call__)
    monkeypatch.setattr(sys, "settrace", lambda _: None)
    exec(FORMS, vars(module))
    return module


@pytest.mark.parametrize(
    ("named", "call", "calls"),
    [
        ("forms:plain", "TABLE['plain'](x)", 1),
        ("forms:closure", "closure(x)", 1),
        ("forms:closure", "sibling(x)", 0),
        ("forms:cached", "cached(x)", 1),
        ("forms:Triple.apply", "alias(x)", 1),
        ("forms:alias", "Triple.apply(x)", 1),
        ("forms:custom", "torch.ops.drafted.triple(x)", 1),
        ("torch:ops.drafted.triple", "custom(x)", 1),
        ("forms:torch.ops.drafted.triple", "torch.ops.drafted.triple.default(x)", 1),
        ("torch:ops.drafted.triple", "torch.ops.aten.mul(x, 3)", 0),
    ],
)
def test_a_call_is_seen_under_any_name(tmp_path, forms, named, call, calls):
    seen = []

    def handler(function, run, args, kwargs):
        seen.append(args)
        return run(*args, **kwargs)

    Interceptor(parse(named, tmp_path), handler).start()
    x = torch.ones(2)
    assert eval(call, vars(forms), {"x": x}).tolist() == [3, 3]
    assert seen == [(x,)] * calls


@pytest.mark.parametrize(
    ("named", "said"),
    [("Triple", "Name its `apply`"), ("torch.nn.ReLU", "has state"), ("TABLE", "no function")],
)
def test_what_is_no_function_is_explained(tmp_path, forms, named, said):
    (interceptor := Interceptor(parse(f"forms:{named}", tmp_path), print)).start()
    assert said in interceptor.refusal
