"""Describes imported modules: which functions build kernels, and what attributes refer to."""

import ast
import builtins
import re
import sys

from kernelgate.lint import pytorch
from kernelgate.lint.values import KERNEL, OPERATOR, OTHER_OBJECT, TENSOR, External, Values

REFERENCE = "Model"

_BUILDER = re.compile(
    r"torch\.utils\.cpp_extension\.(load|load_inline|_jit_compile|_import_module_from_library)"
    r"|torch\.cuda\.(_compile_kernel|jiterator\.\w+|_utils\._cuda_load_module)"
    r"|torch\.(ops\.load_library|classes\..+|_inductor\.(codecache|async_compile)\..+)"
    r"|kernelgate\.(load_kernels|build\.(stable|inline)\.load\w*)"
    r"|triton\.(\w+\.)*(jit|autotune|heuristics|compile|JITFunction)"
    r"|numba\.(cuda\.)?(n?jit|(gu)?vectorize|cfunc|stencil|reduce)"
    r"|cupyx?\.(\w+\.)*(\w+Kernel|(Raw)?Module|rawkernel|fuse|compile_\w+)"
    r"|ctypes\.(CDLL|PyDLL|CFUNCTYPE|(c|py)dll\..+)|numpy\.ctypeslib\.load_library"
    r"|importlib\.(import_module|util\.module_from_spec|machinery\..+)|runpy\.\w+"
    r"|builtins\.(eval|__import__)"
)
_BUNDLED = re.compile(r"kernelgate\.(ops\.(?!is_|disable_)|bundled\.kernels\.).+")
_REGISTRAR = re.compile(r"torch\.library\.(custom_op|triton_op|impl|register_kernel|Library)")
# Any other module, such as one beside the candidate, may hold kernels.
_WITHOUT_KERNELS = sys.stdlib_module_names | {
    *("torch", "torchvision", "numpy", "scipy", "einops", "triton", "numba", "cupy", "cupyx"),
    *("kernelgate", "popcorn_pri", "pytest", "mock", "typing_extensions", "packaging", "ninja"),
    *("filelock", "jinja2", "psutil", "pynvml", "tqdm", "yaml", "transformers"),
    *("__main__", REFERENCE),
}
# A candidate may use the globals of the problem file.
_PROBLEM_NAMES = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    REFERENCE: REFERENCE,
}
_SYNONYMS = {
    "torch.cuda.streams": "torch.cuda",
    "torch.multiprocessing": "multiprocessing",
    "multiprocessing.dummy": "multiprocessing",
    "multiprocessing.pool": "multiprocessing",
    "concurrent.futures.thread": "concurrent.futures",
    "concurrent.futures.process": "concurrent.futures",
    "mock": "unittest.mock",
}
# Calls whose results are tracked, because some rule needs them.
_FOLLOWED = re.compile(
    r"(threading|multiprocessing|concurrent|subprocess|pytest|torch\.(cuda|accelerator))[\w.]+"
    rf"|torch\.(Event|nn\.[A-Z]\w+)|builtins\.globals|{REFERENCE}"
)
_MAX_PARTS = 8


def builds_kernel(path: str) -> bool:
    return bool(_BUILDER.fullmatch(path))


def may_be_kernel(path: str) -> bool:
    return _root(path) not in _WITHOUT_KERNELS or bool(_BUNDLED.fullmatch(path))


def imported_from(statement: ast.ImportFrom, name: str) -> Values:
    module = "beside" if statement.level else str(statement.module)
    return imported(module if name == "*" else f"{module}.{name}")


def imported(path: str) -> Values:
    first, *rest = path.split(".")
    found: Values = {External(_SYNONYMS.get(first, first))}
    for name in rest:
        found = {v for one in found if isinstance(one, External) for v in attribute(one, name)}
    return found


def undefined(name: str) -> Values:
    if name in _PROBLEM_NAMES:
        return {External(_PROBLEM_NAMES[name])}
    return {External(f"builtins.{name}")} if hasattr(builtins, name) else set()


def attribute(owner: External, name: str) -> Values:
    path = owner.path
    if owner == OPERATOR or (path == "torch.ops" and name not in ("aten", "prims", "load_library")):
        return {OPERATOR}
    if name == REFERENCE and (may_be_kernel(path) or path == "__main__"):
        return {External(REFERENCE)}
    if name == "__class__":
        return {External(path.removesuffix("()"))}
    if owner == TENSOR and name in ("T", "mT", "data", "real", "imag"):
        return {TENSOR}
    if pytorch.is_layer(path) and name in ("weight", "bias"):
        return {TENSOR}
    if owner == OTHER_OBJECT:
        return {owner}
    if "()." in path or path.count(".") >= _MAX_PARTS:
        return set()
    return {External(_SYNONYMS.get(f"{path}.{name}", f"{path}.{name}"), owner.made_at)}


def result(callee: External) -> Values:
    """Returns the possible results of calling `callee`, ignoring its arguments."""
    path = callee.path
    if builds_kernel(path) or may_be_kernel(path):
        return {KERNEL}
    if _REGISTRAR.fullmatch(path):
        return {OPERATOR}
    if pytorch.returns_tensor(path):
        return {TENSOR}
    if pytorch.is_known(path):
        return set()
    if path == "multiprocessing.get_context":
        return {External("multiprocessing")}
    return {External(f"{path}()")} if _FOLLOWED.fullmatch(path) else {OTHER_OBJECT}


def _root(path: str) -> str:
    return path.partition(".")[0].removesuffix("()")
