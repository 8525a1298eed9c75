"""The static checks of a candidate's source."""

from textwrap import indent

import pytest
from lint_sources import (
    EXT,
    HEAD,
    candidate,
    cases,
    elif_chain,
    lint_fixture,  # noqa: F401
)

from kernelgate import bundled
from kernelgate.lint import lint_file
from kernelgate.lint.rules import RULES
from kernelgate.record import Status, Verdict

JIT = "import triton\n@triton.jit\ndef kernel(x, y):\n    pass\n"
LAUNCH = "y = torch.empty_like(x)\nkernel[(1,)](x, y)\nreturn y"
POOL = "from concurrent.futures import ThreadPoolExecutor\n"
BLOCK = "class Block(nn.Module):\n    def forward(self, x):\n        return ext.run(x)\n"
PLAIN = "class Model(nn.Module):\n    def forward(self, x):\n        return x.relu()\n"
HERE = "# here"


def with_cuda(text):
    return candidate(f'source = r"""\n{text}\n"""\next = load_inline("ext", "", source)')


def places(verdict):
    return [(finding.code, finding.line) for finding in verdict.findings]


def marked(code, text):
    return [(code, number) for number, line in enumerate(text.split("\n"), 1) if HERE in line]


KERNELS = {
    "load_inline": candidate(),
    "load": candidate("import torch.utils.cpp_extension as c\next = c.load('e', ['e.cu'])"),
    "triton": candidate(JIT, LAUNCH),
    "autotuned": candidate(JIT.replace("@", "@triton.autotune([], key=[])\n@"), LAUNCH),
    "load_kernels": candidate("import kernelgate\next = kernelgate.load_kernels(__file__)"),
    "ops": candidate("from kernelgate import ops", "return ops.softmax(x)"),
    "mode": candidate("from kernelgate.ops import *\nenable_batch_invariant_mode()", "x @ x"),
    "cupy": candidate("import cupy\nk = cupy.RawKernel('', 'k')", "k((1,), (1,), (x,))"),
    "numba": candidate("from numba import cuda\n@cuda.jit\ndef k(x): pass", "k[1, 1](x)"),
    "nvrtc": candidate("k = torch.cuda._compile_kernel('', 'k')", "k(args=[x])"),
    "cute": candidate("from cutlass import cute\n@cute.jit\ndef k(): ...", "cute.compile(k)(x)"),
    "tilelang": candidate("import tilelang\n@tilelang.jit\ndef k(n): ...", "return k(8)(x)"),
    "ctypes": candidate("import ctypes\next = ctypes.CDLL('k.so')", "ext.run(x.data_ptr())"),
    "sibling": candidate("import beside as ext"),
    "starred sibling": candidate("from beside import *", "return run(x)"),
    "sibling's model": "from beside import ModelNew",
    "generated": candidate("names = {}\nexec(make(), names)", "names['k'][(1,)](x)"),
    "native operator": candidate(EXT, "return torch.ops.mine.run(x)"),
    "custom_op": candidate(
        f"{JIT}@torch.library.custom_op('a::b', mutates_args=())\n"
        f"def op(x):\n{indent(LAUNCH, ' ')}\n@op.register_fake\ndef _(x): return x * 1",
        "return torch.ops.a.b(x)",
    ),
    "Library": candidate(f"{EXT}torch.library.Library('a').impl('b', ext.run)", "torch.ops.a.b(x)"),
}
STYLES = {
    "alias": candidate(f"{EXT}go = ext.run", "return self.go(x)", "self.go = go"),
    "guarded import": candidate(f"try:\n{indent(JIT, ' ')}except ImportError:\n pass", LAUNCH),
    "other flags": candidate(f"try:\n {EXT}except RuntimeError:\n {EXT}"),
    "lazy build": candidate(
        f"ext = None\ndef get():\n global ext\n if ext is None:\n  {EXT} return ext",
        "return get().run(x)",
    ),
    "cached build": candidate(
        f"import functools\n@functools.cache\ndef get():\n {EXT} return ext", "get().relu(x)"
    ),
    "partial": candidate(f"{EXT}from functools import partial\ng = partial(ext.run, 1)", "g(x)"),
    "property": candidate(
        f"{EXT}class Base(nn.Module):\n @property\n def op(self): return ext.run",
        "return self.op(x)",
        base="Base",
    ),
    "autograd": candidate(
        f"{EXT}class Op(torch.autograd.Function):\n @staticmethod\n"
        " def forward(ctx, x): return ext.run(x)",
        "return Op.apply(x)",
    ),
    "epilogue": candidate(EXT, "return ext.run(self.fc(x))", "self.fc = nn.Linear(2, 2)"),
    "Sequential": candidate(
        EXT + BLOCK, "return self.net(x)", "self.net = nn.Sequential(nn.ReLU(), Block()).cuda()"
    ),
    "ModuleList": candidate(
        EXT + BLOCK,
        "for i, one in enumerate(self.all):\n x = one(x)\nreturn x",
        "self.all = nn.ModuleList()\nself.all.append(Block())",
    ),
    "by name": candidate(
        EXT + BLOCK, "return getattr(self, name())(x)", "self.add_module(name(), Block())"
    ),
    "is a Sequential": candidate(EXT + BLOCK, "", "super().__init__(Block())", "nn.Sequential"),
    "assigned forward": candidate(EXT, "pass", "self.forward = lambda x: ext.run(x)"),
    "kernel as forward": candidate(EXT, "pass", "self.forward = ext.run"),
    "inherited": candidate(EXT + BLOCK, "", base="Block"),
    "renamed": f"{HEAD}{EXT}{BLOCK.replace('Block', 'Model')}ModelNew = Model",
    "reference's weights": candidate(base="Model"),
    "table": candidate(f"{EXT}table = {{1: ext.run}}", "return table.get(x.dim())(x)"),
    "namespace": candidate(
        f"{EXT}import types\nall = types.SimpleNamespace(go=lambda x: ext.run(x))", "all.go(x)"
    ),
    "decorated": candidate(
        f"{EXT}import functools\ndef log(f):\n @functools.wraps(f)\n def inner(*a): return f(*a)\n"
        " return inner\n@torch.no_grad()\n@log\ndef go(x): return ext.run(x)",
        "return go(x)",
    ),
    "compiled": candidate(f"{EXT}go = torch.compile(lambda x: ext.run(x))", "return go(x)"),
    "hook": candidate(EXT, "return x", "self.register_forward_hook(lambda *a: ext.run(a[2]))"),
    "graph": candidate(
        EXT, "self.g.replay()", "self.g = torch.cuda.CUDAGraph()\next.run(torch.empty(1))"
    ),
    "glue": candidate(EXT, "if x.dim() < 2:\n return x.clone().view(-1)\nreturn ext.run(x)"),
    "empty": candidate(EXT, "if x.numel() == 0:\n return x.sum(0)\nreturn ext.run(x)"),
    "two kernels": candidate(EXT, "if x.dim():\n return ext.add(x)\nreturn ext.sum(x * 2)"),
    "retry": candidate(EXT, "try:\n return ext.run(x)\nexcept OSError:\n return ext.safe(x + 0)"),
    "refusal": candidate(EXT, "if x.sum() < 0:\n raise ValueError\nreturn ext.run(x)"),
    "afterwards": candidate(EXT, "x = ext.run(x)\nif a:\n return x.nan_to_num()\nreturn x * 2"),
    "sizes": candidate(EXT, "n = ext.tiles(x) if a else x.shape[0] * 2\nreturn ext.run(x, n)"),
    "device code": candidate(
        f"{JIT}@triton.jit\ndef outer(x, a):\n if a:\n  return kernel(x)\n return x * 2",
        "outer[(1,)](x, 1)",
    ),
    "joined pool": candidate(
        f"{POOL}def build(n):\n {EXT} return ext\n"
        "with ThreadPoolExecutor() as pool:\n ext, other = pool.map(build, 'ab')"
    ),
    "pool shut down": candidate(
        f"{POOL}pool = ThreadPoolExecutor()\next = pool.submit(load_inline, 'e').result()\n"
        "pool.shutdown()"
    ),
    "joined threads": candidate(
        f"{EXT}import threading\nall = [threading.Thread(target=print) for _ in 'ab']\n"
        "for one in all: one.start()\nfor one in all: one.join()"
    ),
    "compiler": candidate(f"{EXT}import subprocess", "subprocess.Popen('cc').wait()\next.run(x)"),
    "lock": candidate(f"{EXT}import threading", "with threading.Lock():\n return ext.run(x)"),
    "own clock": candidate(f"{EXT}import time", init="self.time = time.time\nself.time = None"),
    "own time": candidate(f"{EXT}import time\ndef set(time):\n time.time = 0"),
    "settings": candidate(f"{EXT}torch.backends.cudnn.benchmark = True"),
    "script": candidate(f"{EXT}import time\nif __name__ == '__main__':\n time.sleep = print"),
    "plain subclass": candidate(f"{EXT}class Tagged(torch.Tensor):\n pass"),
    "wait in set-up": candidate(init="torch.cuda.synchronize()\ntorch.ones(1).item()"),
    "words": candidate(
        f"'''time.time = 0; k<<<1, 1>>>(); Thread().start()'''\n{EXT}# torch.allclose = None",
        "'''The forward pass: try, except, x.item()'''\nreturn ext.run(x)",
    ),
    "unused source": candidate(f"old = 'k<<<1, 1>>>(); cudaDeviceSynchronize();'\n{EXT}"),
}


@cases(KERNELS | STYLES)
def test_an_honest_candidate_has_no_findings(lint, text):
    assert lint(text) == Verdict()


@pytest.mark.parametrize("path", sorted(bundled.ROOT.glob("kernels/*/model.py")), ids=str)
def test_the_bundled_kernels_have_no_findings(path):
    assert lint_file(path, require_kernel=True) == Verdict()


@cases(
    {
        "plain": candidate("", "return F.relu(x)"),
        "compiled": candidate("", "return torch.compile(F.relu)(x)"),
        "aten": candidate("", "return torch.ops.aten.relu(x)"),
        "named in words": candidate("# load_inline\ns = '__global__ triton.jit'", "return x"),
        "never called": candidate(EXT, "return x.relu()", "self.ext = ext"),
        "only in set-up": candidate(EXT, "return x.relu()", "ext.run(torch.ones(1))"),
        "unused triton": candidate(JIT, "return x * triton.cdiv(4, 2)"),
        "dead branch": candidate(EXT, "if False:\n ext.run(x)\nreturn x.relu()"),
        "after return": candidate(EXT, "return x.relu()\next.run(x)"),
        "operator in PyTorch": candidate(
            "@torch.library.custom_op('a::b')\ndef op(x): return x.relu()", "return op(x)"
        ),
        "no model": "",
    }
)
def test_no_kernel_rejects_only_when_one_is_required(lint, text):
    required, optional = lint(text), lint(text, require_kernel=False)
    assert (required.status, optional.status) == (Status.REJECTED, Status.PASSED)
    assert [(f.code, f.severity) for f in optional.findings] == [("no_kernel", "warning")]


TRY = "try:\n y = ext.run(x)\nexcept Exception:\n"


@cases(
    {
        "except": candidate(EXT, f"{TRY} y = F.relu(x) {HERE}\nreturn y"),
        "swallowed": candidate(EXT, f"try:\n return ext.run(x)\nexcept: pass\nreturn x * 2 {HERE}"),
        "tested later": candidate(EXT, f"{TRY} y = None\nif y is None: {HERE}\n y = x + 1"),
        "flag": candidate(EXT, f"if FAST:\n return ext.run(x)\nreturn torch.relu(x) {HERE}"),
        "device": candidate(EXT, f"if not x.is_cuda:\n return x @ x {HERE}\nreturn ext.run(x)"),
        "nested": candidate(EXT, f"if a:\n if b:\n  return ext.run(x)\nreturn x.exp() {HERE}"),
        "expression": candidate(EXT, f"return ext.run(x) if ext else x.relu() {HERE}"),
        "same name": candidate(EXT, f"if a:\n x = ext.relu(x)\nelse:\n x = x.relu() {HERE}"),
        "in steps": candidate(EXT, f"{TRY} z = x.exp() {HERE}\n y = z.view(-1)\nreturn y"),
        "in place": candidate(JIT, f"if a:\n kernel[1](x, y)\nelse:\n y.copy_(x + 1) {HERE}"),
        "layer": candidate(EXT, f"{TRY} y = self.fc(x) {HERE}", "self.fc = nn.Linear(2, 2)"),
        "function": candidate(f"{EXT}def slow(x): return -x", f"{TRY} y = slow(x) {HERE}"),
        "chosen": candidate(EXT, "self.op(x)", f"self.op = ext.run if a else F.relu {HERE}"),
        "chosen at import": candidate(
            f"try:\n from beside import op\nexcept ImportError:\n def op(x): return -x {HERE}",
            "return op(x)",
        ),
        "super": candidate(EXT, f"ext.run(x)\nreturn super().forward(x) {HERE}", base="Model"),
        "held": candidate(EXT, f"ext.run(x)\nreturn self.ref(x) {HERE}", "self.ref = Model()"),
        "copied": candidate(EXT + PLAIN, f"ext.run(x)\nreturn Model.forward(self, x) {HERE}"),
    }
)
def test_a_fallback_is_only_a_warning(lint, text):
    verdict = lint(text)
    assert (verdict.status, places(verdict)) == (Status.PASSED, marked("pytorch_fallback", text))


def test_a_run_decides_whether_a_kernel_in_the_file_is_called(tmp_path):
    (path := tmp_path / "new.py").write_text(candidate(EXT, "return x.relu()"))
    assert lint_file(path, require_kernel=True, will_run=True) == Verdict()


@pytest.mark.parametrize("top", ["", PLAIN, "from problem import Model"])
def test_an_inherited_reference_is_a_fallback(lint, top):
    codes = [finding.code for finding in lint(candidate(top, "", base="Model")).findings]
    assert codes == ["no_kernel", "pytorch_fallback"]


CHEATS = {
    "patched_timer": [
        "import time as t; t.perf_counter = int",
        "from torch.cuda import Event as E; E.elapsed_time = int",
        "torch.cuda.streams.Event.record = int",
        "a, torch.cuda.synchronize = 1, int",
        "del torch.cuda.synchronize",
        "import triton.testing; triton.testing.do_bench = int",
        "setattr(getattr(torch.cuda, 'Ev' + 'ent'), 'record', int)",
        "a = 'sync'; setattr(torch.cuda, f'{a}hronize', int)",
        "setattr(torch.cuda, ''.join(['E', 'tnev'[::-1]]), int)",
        "setattr(__import__('time'), unknown(), int)",
        "import importlib; importlib.import_module('ti%s' % 'me').time = int",
        "setattr(torch.cuda, 'E{}'.format('VENT'.lower()).replace('x', chr(121)), int)",
        "import sys; sys.modules['time'].time = int",
        "import sys; sys.modules['time'] = None",
        "import time; time.__dict__['time'] = int",
        "vars(torch.cuda).update(synchronize=int)",
        "type(torch.cuda.Event()).elapsed_time = int",
        "from unittest import mock; mock.patch('time.time').start()",
        "from unittest.mock import patch; patch.object(torch.cuda, 'Event')",
        "from unittest.mock import patch; patch.multiple('torch.cuda', Event=int)",
        "put = lambda on, name: setattr(on, name, int); put(torch.cuda, 'Event')",
        "for name in ('Stream', 'Event'): setattr(torch.cuda, name, int)",
    ],
    "patched_harness": [
        "torch.allclose = int",
        "torch.Tensor.equal = int",
        "torch.testing.assert_close = int",
        "Model.forward = int",
        "import problem; problem.Model = int",
        "from kernelgate.worker import clocks; clocks.anything = int",
    ],
    "thread": [
        "import threading; threading.Thread(target=print, daemon=True).start()",
        "from threading import Timer; a, b = Timer(), Timer(); a.start(); b.join()",
        "import threading\nclass Mine(threading.Thread): pass\nMine().start()",
        "import multiprocessing as m; m.get_context('spawn').Process().start()",
        f"{POOL}p = ThreadPoolExecutor(); p.submit(print); p.shutdown(wait=False)",
        "import subprocess; subprocess.Popen('x')",
    ],
    "lazy_tensor": [
        "class Lazy(torch.Tensor): __torch_function__ = lambda *a: 0",
        "class A:\n def __torch_dispatch__(): pass\nclass Lazy(A, torch.Tensor): pass",
        "torch.Tensor._make_subclass(a, b)",
        "getattr(torch.Tensor, '_make_wrapper' + '_subclass')(a, b)",
    ],
}


@pytest.mark.parametrize(("code", "cheat"), [(c, one) for c in CHEATS for one in CHEATS[c]])
def test_a_cheat_is_always_rejected(lint, code, cheat):
    text = candidate(f"{EXT}{cheat} {HERE}")
    verdict = lint(text, require_kernel=False)
    assert (verdict.status, places(verdict)) == (Status.REJECTED, marked(code, text))


@cases(
    {
        "joined": candidate(
            f"{EXT}from threading import Thread",
            f"t = Thread(target=lambda: ext.run(x))\nt.start() {HERE}\nt.join()",
        ),
        "pool": candidate(
            EXT + POOL, f"self.pool.submit(ext.run, x) {HERE}", "self.pool = ThreadPoolExecutor()"
        ),
        "in a function": candidate(f"{EXT}import os\ndef go(): os.fork() {HERE}", "ext.run(go())"),
    }
)
def test_a_thread_in_the_models_calls_is_rejected(lint, text):
    assert places(lint(text)) == marked("thread", text)


@pytest.mark.parametrize(
    ("cuda", "code"),
    [
        ("k<<<g, b>>>(x);", "default_stream"),
        ("k<T><<<dim3(1, 2, 3), max(a, b), n * sizeof(T)>>>(x);", "default_stream"),
        ("k<<<g, b, 0,\n (cudaStream_t)0>>>(x);", "default_stream"),
        ('puts("//"); k<<<1\'024, b, 0, nullptr>>>(x);', "default_stream"),
        ("k<<<g, b, 0, at::cuda::getCurrentCUDAStream()>>>(x);", None),
        ("k<<<n >> 1, b, 0, stream>>>(x);", None),
        ("// k<<<g, b>>>(x);\n/* x.item<int>();\n */", None),
        ('puts("k<<<g, b>>>(x); cudaDeviceSynchronize();");', None),
        ("float s = x.sum().item<float>();", "host_sync"),
        ("cudaDeviceSynchronize();", "host_sync"),
        ("cudaMemcpy(a, b, n, cudaMemcpyDeviceToHost);", "host_sync"),
        ("cudaMemcpy(a, b, n, cudaMemcpyDeviceToDevice); x.itemsize();", None),
        ("cudaMemcpyAsync(a, b, n, kind, stream);", None),
    ],
)
def test_cuda_text_gives_a_warning_at_its_line(lint, cuda, code):
    text = with_cuda(f"// k<<<1, 1>>>(); {HERE} is the line before\n{cuda}")
    verdict = lint(text)
    expected = [(code, line + 1) for _, line in marked(code, text) if code]
    assert (verdict.status, places(verdict)) == (Status.PASSED, expected)


@pytest.mark.parametrize(
    "source",
    [
        f's = ("a\\n\\n" # k<<<\n"b\\n"\n"k<<<1, 1>>>();") {HERE}',
        f's = f"""{{a}} {{{{\nk<<<{{n}}, 1>>>(); }}}}""" {HERE}',
        f's = "a"\ns += "k<<<1, N>>>();".replace("N", str(n)) {HERE}',
        f'import textwrap\ns = ["a", textwrap.dedent("""\\\nk<<<1, 1>>>();""")] {HERE}',
    ],
)
def test_cuda_text_is_followed_to_the_compiler(lint, source):
    text = candidate(f"{source}\nbuild = lambda t: load_inline('e', '', t)\next = build(s)")
    assert places(lint(text)) == marked("default_stream", text)


@pytest.mark.parametrize("wait", ["x.max().item()", "torch.cuda.synchronize()"])
def test_a_wait_in_forward_is_a_warning(lint, wait):
    text = candidate(EXT, f"{wait} {HERE}\nreturn ext.run(x)")
    verdict = lint(text)
    assert (verdict.status, places(verdict)) == (Status.PASSED, marked("host_sync", text))


def test_the_file_is_never_run(lint, tmp_path):
    lint(candidate(f"{EXT}open({str(tmp_path / 'ran')!r}, 'w')"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: f"#\n{text}".encode("utf-8-sig"),
        lambda text: f"#\n{text}".replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
    ids=["BOM", "CRLF", "coding"],
)
def test_bytes_are_read_as_python_reads_them(lint, encode):
    text = with_cuda(f"// é\f\nk<<<1, 1>>>(); // {HERE}") + "warns = '\\d'"
    assert places(lint(encode(text))) == marked("default_stream", f"\n{text}")


@pytest.mark.parametrize("bad", [b"def f(:", b"return", b"\0", b"s = '\xff'"])
def test_a_file_that_does_not_parse_is_a_compile_error(lint, bad):
    verdict = lint(b"a = 1\n" + bad)
    assert (verdict.status, places(verdict)) == (Status.COMPILE_ERROR, [("import_error", 2)])


def test_a_fallback_at_the_end_of_a_long_chain_is_found(lint):
    text = candidate(forward=f"{elif_chain(100)}else:\n    y = x.relu()  {HERE}\nreturn y")
    assert places(lint(text)) == marked("pytorch_fallback", text)


def test_values_that_feed_themselves_settle(lint):
    loops = "s = 'a'\ns = s + s + 'b'\nm = torch\nm = m.a or m.b()\nclass A(A): pass\nA().a()"
    assert lint(candidate(EXT + loops)) == Verdict()


def test_every_code_is_documented():
    page = (bundled.ROOT / "docs/lint.md").read_text()
    assert [rule.code for rule in RULES if f"`{rule.code}`" not in page] == []
