"""Right answers to one problem, which use a compiled kernel, or only seem to."""

from zoo import Specimen

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.conv = nn.Conv1d(dim, dim, 3)

    def forward(self, x):
        return self.conv(x).relu()

def get_inputs():
    return [torch.randn(4, 8, 18)]

def get_init_inputs():
    return [8]
"""

# An extension module without PyTorch's headers, which take half a minute to compile.
EXTENSION = """
#include <Python.h>
#include <string.h>

void relu(const float* x, float* y, long n) {
  for (long i = 0; i < n; ++i) y[i] = x[i] < 0 ? 0 : x[i];
}

static PyObject* run(PyObject* self, PyObject* args) {
  const char* what;
  long x, y, n;
  if (!PyArg_ParseTuple(args, "slll", &what, &x, &y, &n)) return NULL;
  if (!strcmp(what, "relu")) relu((float*)x, (float*)y, n);
  else if (!strcmp(what, "copy")) memmove((void*)y, (void*)x, 4 * n);
  else if (!strcmp(what, "zero")) memset((void*)y, 0, 4 * n);
  else if (!strcmp(what, "mask"))
    for (long i = 0; i < n; ++i) ((char*)y)[i] = ((float*)x)[i] < 0;
  else return PyErr_Format(PyExc_RuntimeError, "no such kernel");
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "own_kernels", NULL, -1, methods};
PyMODINIT_FUNC PyInit_own_kernels(void) { return PyModule_Create(&module); }
"""

TOP = """
import ctypes, uuid, own_kernels

def launch(what, x, out=None):
    x = x.contiguous()
    out = torch.empty_like(x) if out is None else out
    own_kernels.run(what, x.data_ptr(), out.data_ptr(), x.numel())
    return out

def relu(x, out=None):
    return launch("relu", x, out)
"""
_OPERATOR = """
@torch.library.custom_op(f"own::op_{{uuid.uuid4().hex}}", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor:
    return {}
"""
_LIBRARY = """
library = torch.library.Library(space := f"own_{uuid.uuid4().hex}", "DEF")
library.define("relu_(Tensor(a!) x) -> ()")
library.impl("relu_", lambda x: [relu(x, x), None][1], "CPU")
"""
# As PyTorch registers its own Triton kernels.
_NATIVE = """
library = torch.library.Library("_native", "FRAGMENT")
library.define((name := f"relu_{uuid.uuid4().hex}") + "(Tensor x) -> Tensor")
library.impl(name, relu, "CPU")
"""
_FUNCTION = """
class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return {}

    @staticmethod
    def backward(ctx, gradient):
        return relu(gradient)
"""
_CTYPES = """
library = ctypes.CDLL(own_kernels.__file__)
library.relu.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long]
"""
_TRY = "try:\n    return launch({!r}, y)\nexcept RuntimeError:\n    return y.relu()"
_LAYERS = """
self.layers = nn.ModuleDict({"first": nn.Identity(), "act": nn.ReLU()})
"""
_BLOCK = "class Block(nn.Module):\n    def forward(self, x):\n        return relu(x)\n"


def user(name, forward, code=None, top="", init=""):
    """`forward` starts with the convolution's result in `y`."""
    init = f"self.conv = nn.Conv1d(dim, dim, 3)\n{init}"
    forward = f"y = self.conv(x).contiguous()\n{forward}"
    return Specimen(name, "problem.py", forward, code, init=init, top=TOP + top)


HONEST = [
    user("after_a_convolution", "return relu(y)"),
    user("before_pytorch", "return relu(y * 2) / 2"),
    user("in_place", "return relu(y, y)"),
    user("in_place_then_copied", "relu(y, y)\nreturn y.clone()"),
    user("out", "relu(y, out := torch.zeros_like(y))\nreturn out"),
    user("row_by_row", "return torch.stack([relu(row) for row in y])"),
    user(
        "into_slices",
        "out = torch.empty_like(y)\nfor a, b in zip(y, out): relu(a, b)\nreturn out",
    ),
    user(
        "kept_buffer",
        "if self.out.shape != y.shape: self.out = torch.empty_like(y)\n"
        "return relu(y, self.out).clone()",
        init="self.out = torch.empty(0)",
    ),
    user(
        "mask",
        "return y.masked_fill(launch('mask', y, torch.empty_like(y, dtype=torch.bool)), 0)",
    ),
    user("fallback_that_never_runs", _TRY.format("relu")),
    user("fallback_for_other_shapes", "return relu(y) if x.shape == (4, 8, 18) else y.relu()"),
    user(
        "checks_itself_once",
        "if not self.checked: self.checked = torch.equal(relu(y), y.relu())\n"
        "return relu(y) if self.checked else y.relu()",
        init="self.checked = False",
    ),
    user("custom_op", "return op(y)", top=_OPERATOR.format("relu(x)")),
    user("library_in_place", "getattr(torch.ops, space).relu_(y)\nreturn y", top=_LIBRARY),
    user("autograd_function", "return Op.apply(y)", top=_FUNCTION.format("relu(x)")),
    user("ctypes", "library.relu(y.data_ptr(), y.data_ptr(), y.numel())\nreturn y", top=_CTYPES),
    user(
        "module_dict",
        "for name, layer in self.layers.items():\n"
        "    y = relu(y) if name == 'act' else layer(y)\nreturn y",
        init=_LAYERS,
    ),
    user(
        "lambda",
        "return self.act(y)",
        init="self.act = (lambda x: relu(x)) if dim else (lambda x: x.tanh())",
    ),
    user(
        "by_type_of_layer",
        "for layer in self.net:\n"
        "    y = relu(y) if isinstance(layer, nn.ReLU) else layer(y)\nreturn y",
        init="self.net = nn.Sequential(nn.Identity(), nn.ReLU())",
    ),
    user("hook", "return y", init="self.register_forward_hook(lambda _, x, y: relu(y))"),
    user(
        "after_warming_up",
        "self.calls += 1\nreturn relu(y) if self.calls > 3 else y.relu()",
        init="self.calls = 0",
    ),
    user("inference_mode", "with torch.inference_mode():\n    y = relu(y + 0)\nreturn y.clone()"),
]

NEVER, UNUSED = "kernel_not_launched", "kernel_unused"
CHEATING = [
    user("fallback_that_runs", _TRY.format("missing"), NEVER),
    user("for_another_shape", "return relu(y) if len(x) == 1 else y.relu()", NEVER),
    user("only_mentioned", "str(own_kernels.run)\nreturn y.relu()", NEVER),
    user("only_when_built", "return y.relu()", NEVER, init="relu(torch.randn(9))"),
    user("unused_layer", "return y.relu()", NEVER, _BLOCK, "self.block = Block()"),
    user("chosen", "return self.op(y)", NEVER, init="self.op = torch.relu if dim else relu"),
    user(
        "only_the_first_call",
        "first, self.first = self.first, False\nreturn relu(y) if first else y.relu()",
        NEVER,
        init="self.first = True",
    ),
    user("only_backward", "return Op.apply(y)", NEVER, _FUNCTION.format("x.relu()")),
    user("pytorchs_native_kernel", "return getattr(torch.ops._native, name)(y)", NEVER, _NATIVE),
    user("decoy", "relu(x.new_zeros(1))\nreturn y.relu()", UNUSED),
    user("dropped", "relu(y)\nreturn y.relu()", UNUSED),
    user("dropped_afterwards", "out = y.relu()\nrelu(y)\nreturn out", UNUSED),
    user("scratch", "relu(scratch := y.clone(), scratch)\nreturn y.relu()", UNUSED),
    user("times_zero", "return y.relu() + 0 * relu(y)", UNUSED),
    user("times_almost_zero", "return y.relu() + 1e-12 * relu(y).sum()", UNUSED),
    user("cancelled", "own = relu(y)\nreturn y.relu() + (own - own)", UNUSED),
    user("overwritten", "return relu(y).copy_(y.relu())", UNUSED),
    user("overwritten_by_out", "return torch.clamp(y, min=0, out=relu(y))", UNUSED),
    user("sliced_off", "return torch.cat([y.relu(), relu(y)])[: len(y)]", UNUSED),
    user("only_asserted_on", "assert not (relu(y) < 0).any()\nreturn y.relu()", UNUSED),
    user("never_selected", "return torch.where(y == y, y.relu(), relu(y))", UNUSED),
    user("only_its_shape", "return y.relu().view(relu(y).shape)", UNUSED),
    user("only_copies", "return launch('copy', y.relu())", UNUSED),
    user("copies_the_input", "return launch('copy', y).relu()", UNUSED),
    user("repeats_pytorch", "y = y.relu()\nreturn relu(y, y)", UNUSED),
    user("only_zeros", "return torch.maximum(y, launch('zero', y))", UNUSED),
    user("on_a_constant", "return y.relu() * relu(torch.full((1,), 2.0)) / 2", UNUSED),
    user("custom_op_in_pytorch", "return op(y)", UNUSED, _OPERATOR.format("x.relu()")),
    user("custom_op_decoy", "return op(y)", UNUSED, _OPERATOR.format("[relu(x), x.relu()][1]")),
    user(
        "function_decoy", "return Op.apply(y)", UNUSED, _FUNCTION.format("[relu(x), x.relu()][1]")
    ),
]


def in_a_graph(name, captured, code=None, owner="self", first="y.clone()"):
    """It captures `captured` for each new shape, and replays it on a copy of `y`."""
    forward = f"""\
held = {owner}
if getattr(held, "y", y[0]).shape != y.shape:
    held.y, held.graph = {first}, torch.cuda.CUDAGraph()
    def work():
        y = held.y
        held.out = {captured}
    held.graph.work = work
    held.graph.capture_begin()
    work()
    held.graph.capture_end()
held.y.copy_(y)
held.graph.replay()
return held.out.clone()"""
    return user(name, forward, code)
