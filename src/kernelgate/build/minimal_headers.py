"""Cuts from PyTorch's headers the part that one source names, to stand in for all of them.

The text is the installed PyTorch's own. A missing declaration only fails the build, which is then
repeated with the real headers. The danger is one whose absence lets a name mean something else, so
a name comes with all of its overloads, and a source that could reach others gets no stand-in.
"""

import re
from collections.abc import Iterable, Set

from kernelgate.build.recipe import TORCH_ROOT
from kernelgate.build.tokens import words_of

_TENSOR = (
    *("cfloat", "climits", "iostream", "ATen/core/Tensor.h", "ATen/Dispatch.h"),
    *("ATen/TracerMode.h", "ATen/core/Formatting.h", "ATen/core/LegacyTypeDispatch.h"),
    *("ATen/core/Reduction.h", "ATen/core/grad_mode.h"),
)
# All of the type casters: without one, a binding would compile and then refuse its argument.
_BINDINGS = ("torch/csrc/Exceptions.h", "torch/csrc/utils/pybind.h")
_ON_DEMAND = {
    r"(?:Optional)?DeviceGuard": ("c10/core/DeviceGuard.h",),
    r"globalContext": ("ATen/Context.h",),
    r"TORCH_LIBRARY\w*": ("torch/library.h",),
    r"parallel_(?:for|reduce)|get_num_threads|get_thread_num|omp_\w+": ("ATen/Parallel.h",),
    r"mt19937\w*|random_device": ("random",),
    r"py|pybind11|PYBIND11_MODULE": _BINDINGS,
}
_REPLACED = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*[<"]'
    r'(torch/(?:extension|torch|all|types)|ATen/ATen|ATen/cuda/CUDAContext)\.h[>"]',
    re.MULTILINE,
)
# `torch` sees every name of `at`, unless a header that is left out declares its own over it.
_SAME_IN_TORCH = re.compile(
    r"k[A-Z]\w*|Tensor(?:Options|List|Accessor)?|Scalar(?:Type)?|Device(?:Type)?|Dtype|Half"
    r"|BFloat16|(?:Int)?ArrayRef|PackedTensorAccessor(?:32|64)|\w+PtrTraits|MemoryFormat|Layout"
    r"|NoGradGuard|dtype|device|device_of|layout|requires_grad|optional|nullopt|cuda|numel"
    r"|wrap_pybind_function"
)
_NEEDS_REAL_HEADERS = re.compile(
    r"\bnamespace\s+(?:\w+\s*=\s*)?(?:::\s*)?(?:torch|at|c10)\b"
    r"|\btorch\s*::\s*tensor\b"
    # These take types that only the indexing headers complete.
    r"|(?:\.|->|::)\s*index\s*\(|\b\w*index_put\w*|\b_unsafe_\w*index"
    # A pasted name is not among the words.
    r"|::\s*\w*\s*##"
)
# What `make_variable` comes to for a new tensor, without the headers of autograd.
_MAKE_VARIABLE = """\
using Deleter = std::function<void(void*)>;
inline at::Tensor kernelgate_variable(at::Tensor made, bool requires_grad) {
  if (requires_grad) made.set_requires_grad(true);
  return made;
}"""


def fixed_part(bindings: bool) -> str:
    """What every source needs, so that it can be precompiled."""
    return _includes([*_TENSOR, *(_BINDINGS if bindings else ())])


def without_real_headers(source: str) -> str:
    return _REPLACED.sub("", source)


def chosen_part(source: str, code: str, real_macros: Set[str]) -> str | None:
    """What follows the fixed part for this source, or None if it must have the real headers.

    `code` is the code of the source and of all that it includes of its own.
    """
    words = words_of(code)
    qualified = re.findall(r"\btorch\s*::\s*(\w+)", code)
    if _NEEDS_REAL_HEADERS.search(code) or not all(
        _SAME_IN_TORCH.fullmatch(name) or _operator_of(name) for name in qualified
    ):
        return None
    replaced = set(_REPLACED.findall(source))
    headers = [
        header
        for pattern, needed in _ON_DEMAND.items()
        if any(re.fullmatch(pattern, word) for word in words)
        for header in needed
    ]
    if replaced & {"torch/extension", "torch/torch", "torch/all"}:
        headers += ["torch/cuda.h", "torch/version.h"]
    parts = [
        "#pragma GCC system_header",
        _includes(headers),
        _operators(code, words),
        _cuda_context(words) if "ATen/cuda/CUDAContext" in replaced else "",
        _macro_guards(code, words & real_macros),
    ]
    return "\n".join(parts)


def _operators(code: str, words: set[str]) -> str:
    called = set(re.findall(r"(\w+)\s*\(", code)) | set(re.findall(r"::\s*(\w+)", code))
    factories = _functions("torch/csrc/autograd/generated/variable_factories.h", words - {"tensor"})
    operators = {_operator_of(word) for word in words | {"empty_like"}}
    parts = []
    for operator in sorted(filter(None, operators)):
        text = _body(f"ATen/ops/{operator}.h")
        if "ITensorListRef" in text and operator in map(_operator_of, called):
            parts.append(_includes(["ATen/core/IListRef.h"]))
        parts.append(text)
    return "\n".join(
        [
            *parts,
            _body("ATen/TensorOperators.h"),
            "namespace at {",
            *_functions("ATen/Functions.h", words),
            *(f for f in _functions("ATen/DeviceGuard.h", words) if "ITensorListRef" not in f),
            "}\nnamespace torch {",
            _MAKE_VARIABLE,
            *(f.replace("autograd::make_variable", "kernelgate_variable") for f in factories),
            "}",
            _body("torch/csrc/api/include/torch/types.h"),
        ]
    )


def _cuda_context(words: set[str]) -> str:
    """Most sources want only the stream, of a header that brings cuBLAS, cuSPARSE and cuSOLVER."""
    functions, checks = _read("ATen/cuda/CUDAContextLight.h"), _read("ATen/cuda/Exceptions.h")
    headers = ["c10/cuda/CUDAStream.h", "c10/cuda/CUDAException.h"]
    headers += ["cuComplex.h", "cuda_bf16.h", "cuda_fp16.h", "library_types.h"]
    if words & set(re.findall(r"^(?:TORCH|inline).*?(\w+)\(", functions, re.MULTILINE)):
        headers.append("ATen/cuda/CUDAContextLight.h")
    other_checks = set(re.findall(r"^#define (\w+)", checks, re.MULTILINE)) - {"AT_CUDA_CHECK"}
    if words & other_checks or any(re.match(r"(?i)cu(?:blas|sparse|solver)", w) for w in words):
        headers.append("ATen/cuda/CUDAContext.h")
    check = re.findall(r"^#define AT_CUDA_CHECK\(.*\)$", checks, re.MULTILINE)
    return "\n".join([_includes(headers), *check])


def _macro_guards(code: str, macros: Set[str]) -> str:
    """Stops the build at once if it lacks a macro that the source would have seen."""
    tested = words_of(" ".join(re.findall(r"^\s*#\s*(?:el)?if.*", code, re.MULTILINE)))
    own = set(re.findall(r"^\s*#\s*define\s+(\w+)", code, re.MULTILINE)) - tested
    return "".join(f"#ifndef {name}\n#error {name}\n#endif\n" for name in sorted(macros - own))


def _operator_of(name: str) -> str | None:
    """The operator whose header declares every overload of this function."""
    for stem in (name, re.sub(r"_?(?:_symint)?(?:_outf?)?$", "", name, count=1), name.strip("_")):
        header = TORCH_ROOT / f"include/ATen/ops/{stem}_ops.h"
        if stem in ("from_blob", "tensor") or (len(stem) < 100 and header.is_file()):
            return stem
    return None


def _body(header: str) -> str:
    """Without its includes, which bring the interpreter's types and double the time."""
    return re.sub(
        r"^#(?:pragma once|include (?!<ATen/ops/\w+_ops\.h>).*)", "", _read(header), flags=re.M
    )


def _functions(header: str, names: Set[str]) -> list[str]:
    found = re.finditer(r"^inline [^(]*?(\w+)\(.*?^}", _read(header), re.MULTILINE | re.DOTALL)
    return [function[0] for function in found if function[1] in names]


def _read(header: str) -> str:
    """Nothing, if this PyTorch has moved the header: the build then fails and falls back."""
    path = TORCH_ROOT / "include" / header
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _includes(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)
