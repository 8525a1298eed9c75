"""Describes imported modules by dotted paths, such as `time.time` or `threading.Thread().start`."""

import ast
import re
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class External:
    path: str
    made_at: ast.AST | None = None  # the call that returned the object


REFERENCE = "Model"
KERNEL = "a kernel"  # the path of compiled code, and of each of its attributes
# A candidate may use the globals of the problem file.
PROBLEM_NAMES = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "Model": REFERENCE}

_BUILDER = re.compile(
    r"torch\.utils\.cpp_extension\.(load|load_inline|_jit_compile|_import_module_from_library)"
    r"|torch\.cuda\.(_compile_kernel|jiterator\.\w+|_utils\._cuda_load_module)"
    r"|torch\.(ops\.load_library|classes\..+|_inductor\.(codecache|async_compile)\..+)"
    r"|kernelgate\.(load_kernels|build\.(stable|inline)\.load\w*|ops\.(?!is_|disable_).+)"
    r"|kernelgate\.bundled\..+|triton\.(\w+\.)*(jit|autotune|heuristics|compile|JITFunction)"
    r"|numba\.(cuda\.)?(n?jit|(gu)?vectorize|cfunc|stencil|reduce)"
    r"|cupyx?\.(\w+\.)*(\w+Kernel|(Raw)?Module|rawkernel|fuse|compile_\w+)"
    r"|ctypes\.(CDLL|PyDLL|CFUNCTYPE|(c|py)dll\..+)|numpy\.ctypeslib\.load_library"
    r"|importlib\.(import_module|util\.module_from_spec|machinery\..+)|runpy\.\w+"
    r"|builtins\.(eval|exec|__import__)"
)
# Any other module, such as one beside the candidate, may hold kernels.
_WITHOUT_KERNELS = sys.stdlib_module_names | {
    *("torch", "torchvision", "numpy", "scipy", "einops", "triton", "numba", "cupy", "cupyx"),
    *("kernelgate", "popcorn_pri", "pytest", "mock", "typing_extensions", "packaging", "ninja"),
    *("filelock", "jinja2", "psutil", "pynvml", "tqdm", "yaml", "transformers"),
    *("__main__", REFERENCE),
}
_SYNONYMS = {
    "torch.cuda.streams": "torch.cuda",
    "torch.multiprocessing": "multiprocessing",
    "multiprocessing.dummy": "multiprocessing",
    "multiprocessing.pool": "multiprocessing",
    "multiprocessing.get_context()": "multiprocessing",
    "concurrent.futures.thread": "concurrent.futures",
    "concurrent.futures.process": "concurrent.futures",
    "mock": "unittest.mock",
}
# The calls whose results some rule needs.
_FOLLOWED = re.compile(
    r"(threading|multiprocessing|concurrent|subprocess|pytest|torch\.(cuda|accelerator))[\w.]+"
    rf"|torch\.Event|{REFERENCE}"
)
_MOST_PARTS = 8


def is_kernel(path: str) -> bool:
    """Returns whether the path may be a kernel, or a function that builds one."""
    return is_unknown(path) or bool(_BUILDER.fullmatch(path))


def is_unknown(path: str) -> bool:
    return re.split(r"[.(]", path)[0] not in _WITHOUT_KERNELS


def imported(path: str) -> set[External]:
    first, *rest = path.split(".")
    found = {External(_SYNONYMS.get(first, first))}
    for name in rest:
        found = {value for one in found for value in attribute(one, name)}
    return found


def attribute(owner: External, name: str) -> set[External]:
    path = owner.path
    if path == KERNEL:
        return {owner}
    if name == REFERENCE and (is_kernel(path) or path == "__main__"):
        return {External(REFERENCE)}
    if name == "__class__":
        return {External(path.removesuffix("()"))}
    if "()." in path or path.count(".") >= _MOST_PARTS:
        return set()
    return {External(_SYNONYMS.get(f"{path}.{name}", f"{path}.{name}"), owner.made_at)}


def result(path: str, call: ast.AST) -> set[External]:
    if is_kernel(path):
        return {External(KERNEL)}
    made = _SYNONYMS.get(f"{path}()", f"{path}()")
    return {External(made, call)} if _FOLLOWED.fullmatch(path) else set()
