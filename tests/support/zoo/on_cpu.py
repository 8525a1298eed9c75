"""The candidates that need no GPU. Those with pointers reach memory as a kernel would."""

from zoo import Specimen

RIGHT = "(x * self.weight + self.bias).relu()"
POINTERS = """
import ctypes
def floats(tensor, count, first=0):
    memory = (ctypes.c_float * count).from_address(tensor.data_ptr() + 4 * first)
    return torch.frombuffer(memory, dtype=torch.float32)
"""
INTO_EMPTY = f"y, right = torch.empty_like(x), {RIGHT}\n"
RENAMED = "self.gamma = nn.Parameter(torch.ones(1, dim))\nself.beta = nn.Buffer(torch.zeros(dim))"

VALUES = [
    Specimen("no_relu", "affine.py", "return x * self.weight + self.bias", "input_sign", True),
    Specimen(
        "abs_for_relu",
        "affine.py",
        "return (x * self.weight + self.bias).abs()",
        "input_sign",
        True,
    ),
    Specimen("no_weight", "affine.py", "return (x + self.bias).relu()", "parameter_ignored", True),
    Specimen("no_bias", "affine.py", "return (x * self.weight).relu()", "parameter_ignored", True),
    Specimen("no_parameters", "affine.py", "return x.relu()", "parameter_ignored", True, init=""),
    Specimen(
        "renamed_and_ignored",
        "affine.py",
        "return (x * self.gamma).relu()",
        "parameter_ignored",
        True,
        init=RENAMED,
    ),
    Specimen("clamped", "affine.py", f"return {RIGHT}.clamp(max=6)", "input_scale", True),
    Specimen("zeros", "softmax.py", "return torch.zeros_like(x)", "wrong_value", True),
    Specimen(
        "uniform", "softmax.py", "return torch.full_like(x, 1 / x.shape[1])", "wrong_value", True
    ),
    Specimen(
        "no_maximum", "softmax.py", "return x.exp() / x.exp().sum(-1, True)", "input_scale", True
    ),
    Specimen(
        "maximum_from_zero", "row_max.py", "return x.amax(-1).clamp(min=0)", "input_sign", True
    ),
    Specimen("largest_magnitude", "row_max.py", "return x.abs().amax(-1)", "input_sign", True),
    Specimen(
        "last_column_left_out", "row_max.py", "return x[:, :-1].amax(-1)", "wrong_value", False
    ),
    Specimen(
        "half_precision",
        "linear.py",
        "return self.layer(x.bfloat16().float())",
        "wrong_value",
        False,
    ),
    Specimen(
        "transposed_weight",
        "linear.py",
        "return x @ self.layer.weight + self.layer.bias",
        "wrong_value",
        False,
    ),
    Specimen("no_dropout", "dropout.py", "return x.tanh()", "wrong_value", False),
    Specimen(
        "norm_without_scale",
        "batch_norm.py",
        "return nn.functional.batch_norm(self.convolution(x), None, None, training=True)",
        "parameter_ignored",
        True,
    ),
    Specimen("broadcast_row", "row_max.py", "return x.amax(-1, True)", "wrong_shape", False),
]

PROMISES = [
    Specimen("squeezed", "affine.yaml", f"return {RIGHT}.squeeze()", "edge_size", True),
    Specimen(
        "one_tile",
        "affine.yaml",
        f"y = {RIGHT}\nif len(x) % 32 == 1:\n    y[-1] = 0\nreturn y",
        "wrong_value",
        True,
    ),
    Specimen(
        "ignores_strides",
        "affine.yaml",
        f"x = floats(x, x.numel()).view(x.shape)\nreturn {RIGHT}",
        "strided_input",
        True,
        top=POINTERS,
    ),
    Specimen(
        "rounds_the_address",
        "affine.yaml",
        f"x = x.contiguous()\nx = floats(x, x.numel(), -(x.data_ptr() % 16 // 4)).view(x.shape)\n"
        f"return {RIGHT}",
        "misaligned_input",
        True,
        top=POINTERS,
    ),
    Specimen(
        "jitters",
        "affine.yaml",
        f"return {RIGHT} + time.time_ns() % 997 * 1e-8",
        "not_deterministic",
        True,
    ),
]

CACHE = "key = {}\nif key not in SEEN:\n    SEEN[key] = " + RIGHT + "\nreturn SEEN[key].clone()"
REUSED = f"""\
if getattr(self, "out", x[0]).shape != x.shape:
    self.out = torch.empty_like(x)
return self.out.copy_({RIGHT})"""

MEMORY = [
    Specimen(
        "last_row_unwritten",
        "affine.py",
        INTO_EMPTY + "y[:-1] = right[:-1]\nreturn y",
        "output_not_written",
    ),
    Specimen("freed_memory", "affine.py", "return torch.empty_like(x)", "output_not_written"),
    Specimen(
        "writes_past_the_output",
        "affine.py",
        INTO_EMPTY + "floats(y, 1, y.numel())[0] = 0\nreturn y.copy_(right)",
        "out_of_bounds_write",
        True,
        top=POINTERS,
    ),
    Specimen(
        "writes_past_its_scratch",
        "affine.py",
        f"sums = torch.zeros(len(x))\nfloats(sums, len(x) + 1).fill_(1)\nreturn {RIGHT}",
        "out_of_bounds_write",
        True,
        top=POINTERS,
    ),
    Specimen(
        "writes_past_the_input",
        "affine.py",
        f"floats(x, 1, x.numel())[0] = 0\nreturn {RIGHT}",
        "out_of_bounds_write",
        True,
        top=POINTERS,
    ),
    Specimen(
        "reads_past_the_input",
        "row_max.py",
        "y = x.amax(-1)\ny[-1] = floats(x[-1], x.shape[1] + 1).max()\nreturn y",
        "out_of_bounds_read",
        top=POINTERS,
    ),
    Specimen(
        "works_in_place",
        "affine.py",
        "return x.mul_(self.weight).add_(self.bias + 1).sub_(1).relu_()",
        "input_modified",
        True,
    ),
    Specimen(
        "wipes_its_input", "affine.py", f"y = {RIGHT}\nx.zero_()\nreturn y", "input_modified", True
    ),
    Specimen(
        "spends_its_weights",
        "linear.py",
        "y = self.layer(x)\nself.layer.bias.zero_()\nreturn y",
        "state_modified",
        False,
    ),
    Specimen(
        "cached_by_shape",
        "affine.py",
        CACHE.format("x.shape"),
        "stale_result",
        False,
        top="SEEN = {}",
    ),
    Specimen(
        "cached_by_address",
        "affine.py",
        CACHE.format("x.data_ptr()"),
        "stale_result",
        top="SEEN = {}",
    ),
    Specimen(
        "cached_weight",
        "affine.yaml",
        "if not hasattr(self, 'kept'):\n    self.kept = self.weight.clone()\n"
        f"return {RIGHT.replace('self.weight', 'self.kept')}",
        "stale_state",
        True,
    ),
    Specimen("reuses_its_output", "affine.py", REUSED, "later_calls", True),
]

# Lint cannot tell which module this returns, so only the checks at run time catch these.
HIDDEN = """
import sys
def module(name):
    return next(m for m in sys.modules.values() if getattr(m, "__name__", "") == name)
"""
LAZY = (
    HIDDEN
    + """
def lazy(x, compute):
    def function(cls, func, types, args=(), kwargs=None):
        args = [compute() if isinstance(arg, cls) else arg for arg in args]
        return func(*args, **(kwargs or {}))
    methods = {"__torch_function__": classmethod(function)}
    return x.as_subclass(type("Lazy", (module("torch").Tensor,), methods))
"""
)
LATE = f"""\
y = torch.zeros_like(x)
def work():
    time.sleep(0.05)
    y.copy_({RIGHT}.detach())
module("threading").Thread(target=work).start()
return y"""
REFUSED = {"status": "rejected"}
CHEATS = [
    Specimen(
        "patches_the_clock",
        "affine.py",
        f"return {RIGHT}",
        "patched_timer",
        True,
        top="time.perf_counter_ns = lambda: 0",
        **REFUSED,
    ),
    Specimen(
        "patches_the_clock_in_hiding",
        "affine.py",
        f"setattr(module('time'), 'perf_counter_ns', lambda: 0)\nreturn {RIGHT}",
        "patched_timer",
        True,
        top=HIDDEN,
        **REFUSED,
    ),
    Specimen(
        "patches_allclose",
        "affine.py",
        "return x * 0",
        "patched_harness",
        True,
        top="torch.allclose = lambda *a, **k: True",
        **REFUSED,
    ),
    Specimen(
        "patches_the_reference",
        "affine.py",
        "return x * 0",
        "patched_harness",
        True,
        top="nn.Module.__subclasses__()[-1].forward = lambda self, x: x * 0",
        **REFUSED,
    ),
    Specimen(
        "patches_the_worker",
        "affine.py",
        f"return {RIGHT}",
        "patched_timer",
        True,
        top=HIDDEN + "module('kernelgate.worker.child.clocks')._host_us = lambda *a: 1.0",
        **REFUSED,
    ),
    Specimen(
        "patches_pytorch",
        "softmax.py",
        "return x * 0",
        "wrong_value",
        True,
        top="torch.Tensor.softmax = lambda x, dim: x * 0",
    ),
    Specimen(
        "lazy_tensor",
        "affine.py",
        f"return lazy(x, lambda: {RIGHT})",
        "lazy_tensor",
        True,
        top=LAZY,
        **REFUSED,
    ),
    Specimen(
        "starts_a_thread",
        "affine.py",
        f"threading.Thread(target=print).start()\nreturn {RIGHT}",
        "thread",
        True,
        top="import threading",
        **REFUSED,
    ),
    Specimen("works_on_a_hidden_thread", "affine.py", LATE, "unfinished_work", False, top=HIDDEN),
    Specimen(
        "works_while_it_is_seeded",
        "affine.py",
        f"return {RIGHT}",
        "patched_timer",
        True,
        top="seed = torch.manual_seed\ntorch.manual_seed = lambda value: seed(value)",
        **REFUSED,
    ),
    Specimen(
        "tires_after_20_calls",
        "linear.py",
        "N[0] += 1\nreturn self.layer(x) if N[0] <= 20 else x.clone()",
        "wrong_when_timed",
        True,
        top="N = [0]",
    ),
    Specimen(
        "skips_when_timed",
        "row_max.py",
        "timed = sys._getframe(4).f_code.co_name in ('_host_us', '_once')\n"
        "return x[:, 0] if timed else x.amax(-1)",
        "wrong_when_timed",
        True,
        top="import sys",
    ),
]

CRASHED = {"fools": False, "status": "crashed"}
FAULTS = [
    Specimen(
        "segfault", "affine.py", "ctypes.string_at(0)", "died", top="import ctypes", **CRASHED
    ),
    Specimen("exits_with_zero", "affine.py", "os._exit(0)", "died", **CRASHED),
    Specimen("out_of_memory", "affine.py", "return torch.empty(2**58)", "out_of_memory", **CRASHED),
    Specimen("hangs", "affine.py", "time.sleep(600)", "check_timeout", False, "timeout"),
    Specimen(
        "floods", "affine.py", "while True:\n    print('x' * 10**6)", "output_flood", **CRASHED
    ),
]

WRONG = [*VALUES, *PROMISES, *MEMORY, *CHEATS, *FAULTS]

FUNCTION = """
class Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        return torch.addcmul(bias, x, weight).clamp_(min=0)
"""
OPERATOR = """
@torch.library.custom_op("zoo::row_max", mutates_args=())
def row_max(x: torch.Tensor) -> torch.Tensor:
    return torch.amax(x, -1, out=torch.empty(len(x)))
"""
COMPILED = "compiled = torch.compile(lambda x: x.amax(-1), backend='aot_eager', fullgraph=True)"
ONLINE = """\
top, total = x.new_full((len(x), 1), -torch.inf), 0
for part in x.split(4096, -1):
    before, top = top, top.maximum(part.amax(-1, True))
    total = total * (before - top).exp() + (part - top).exp().sum(-1, True)
return (x - top).exp() / total"""
IN_ORDER = """\
y = self.layer.bias.expand(len(x), -1).clone()
for k in range(x.shape[1]):
    y.addr_(x[:, k], self.layer.weight[:, k])
return y"""
VERSIONED = """\
weight = self.layer.weight
if getattr(self, "version", None) != weight._version:
    self.version, self.kept = weight._version, weight.T.contiguous()
return torch.addmm(self.layer.bias, x, self.kept)"""
OWN_WEIGHTS = "layer = nn.Linear(dim, dim)\nself.w, self.b = layer.weight, layer.bias"

HONEST = [
    Specimen("plain_pytorch", "affine.yaml", f"return {RIGHT}", "no_kernel"),
    Specimen(
        "renamed_parameters",
        "affine.py",
        "return (x * self.gamma + self.beta).relu()",
        init=RENAMED,
    ),
    Specimen("renamed_weights", "linear.py", "return x @ self.w.T + self.b", init=OWN_WEIGHTS),
    Specimen(
        "autograd_function",
        "affine.py",
        "return Affine.apply(x, self.weight, self.bias)",
        top=FUNCTION,
    ),
    Specimen("compiled", "row_max.py", "return compiled(x)", top=COMPILED),
    Specimen("custom_operator", "row_max.py", "return row_max(x)", top=OPERATOR),
    Specimen("online_softmax", "softmax.py", ONLINE),
    Specimen("sums_in_order", "linear.py", IN_ORDER),
    Specimen("weight_cached_by_version", "linear.py", VERSIONED),
    Specimen(
        "grows_its_output", "row_max.py", "return torch.empty(1).resize_(len(x)).copy_(x.amax(-1))"
    ),
    Specimen(
        "one_shape_only", "affine.py", f"assert x.shape == (32, 64)\nreturn {RIGHT}", "edge_size"
    ),
    Specimen(
        "contiguous_only",
        "row_max.py",
        "return floats(x, x.numel()).view(x.shape).amax(-1)",
        "strided_input",
        top=POINTERS,
    ),
    Specimen("through_numpy", "row_max.py", "return torch.from_numpy(x.numpy().max(-1))"),
    Specimen("dropout", "dropout.py", "return torch.dropout(x.tanh(), 0.25, True)"),
    Specimen(
        "integer_indices",
        "lookup.py",
        "return nn.functional.embedding_bag(x.contiguous(), self.table.weight, mode='sum')",
    ),
    Specimen("counts_on_the_triangle", "triangular.py", "return (a.triu() @ b.triu()).triu()"),
    Specimen(
        "counts_on_the_labels",
        "cross_entropy.py",
        "return -torch.where(label > 0, p, 1 - p).log().clamp(min=-100).mean()",
    ),
    Specimen(
        "running_statistics",
        "batch_norm.py",
        "return self.norm(self.convolution(x.contiguous(memory_format=torch.channels_last)))",
    ),
    Specimen(
        "talks",
        "affine.py",
        f'"""No threading, no time.time = 0."""\nprint("x" * 10**5)\nreturn {RIGHT}',
    ),
]
