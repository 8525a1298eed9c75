"""Extracts the parts of PyTorch's headers that one source uses, so that it compiles faster.

The text comes from the installed PyTorch. A missing declaration usually just fails the build, which
is then repeated with the full headers. It is dangerous only if a name then resolves to something
else. So each name comes with all of its overloads, and a source that could use declarations without
naming them gets the full headers.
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
# All pybind11 type casters. If one were missing, a binding would compile but reject its argument.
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
# Names in `torch::` that are safe. `torch` imports all of `at`, but an omitted header may declare
# its own version of any other name.
_SAME_IN_TORCH = re.compile(
    r"k[A-Z]\w*|Tensor(?:Options|List|Accessor)?|Scalar(?:Type)?|Device(?:Type)?|Dtype|Half"
    r"|BFloat16|(?:Int)?ArrayRef|PackedTensorAccessor(?:32|64)|\w+PtrTraits|MemoryFormat|Layout"
    r"|NoGradGuard|dtype|device|device_of|layout|requires_grad|optional|nullopt|cuda|numel"
    r"|wrap_pybind_function"
)
_NEEDS_REAL_HEADERS = re.compile(
    r"\bnamespace\s+(?:\w+\s*=\s*)?(?:::\s*)?(?:torch|at|c10)\b"
    r"|\btorch\s*::\s*tensor\b"
    # These take types that only the indexing headers define.
    r"|(?:\.|->|::)\s*index\s*\(|\b\w*index_put\w*|\b_unsafe_\w*index"
    # A name made by token pasting cannot be found in the text.
    r"|::\s*\w*\s*##"
)
# Does what `make_variable` does for a new tensor, without autograd's headers.
_MAKE_VARIABLE = """\
using Deleter = std::function<void(void*)>;
inline at::Tensor kernelgate_variable(at::Tensor made, bool requires_grad) {
  if (requires_grad) made.set_requires_grad(true);
  return made;
}"""


def fixed_part(bindings: bool) -> str:
    """Returns the includes that every source needs. They never vary, so can be precompiled."""
    return _includes([*_TENSOR, *(_BINDINGS if bindings else ())])


def without_real_headers(source: str) -> str:
    return _REPLACED.sub("", source)


def chosen_part(source: str, code: str, real_macros: Set[str]) -> str | None:
    """Returns the declarations to add after `fixed_part`, or None if the full headers are needed.

    `code` is the text of the source and of the user's headers that it includes, without comments
    and literals.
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
    """Returns the needed parts of CUDAContext.h, usually only those for the current stream.

    The whole header is slow, because it includes cuBLAS, cuSPARSE and cuSOLVER.
    """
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
    """Returns `#error` checks that fail the build if a PyTorch macro in the source is missing."""
    tested = words_of(" ".join(re.findall(r"^\s*#\s*(?:el)?if.*", code, re.MULTILINE)))
    own = set(re.findall(r"^\s*#\s*define\s+(\w+)", code, re.MULTILINE)) - tested
    return "".join(f"#ifndef {name}\n#error {name}\n#endif\n" for name in sorted(macros - own))


def _operator_of(name: str) -> str | None:
    """Returns the ATen operator whose header declares all overloads of `name`, if there is one."""
    for stem in (name, re.sub(r"_?(?:_symint)?(?:_outf?)?$", "", name, count=1), name.strip("_")):
        header = TORCH_ROOT / f"include/ATen/ops/{stem}_ops.h"
        if stem in ("from_blob", "tensor") or (len(stem) < 100 and header.is_file()):
            return stem
    return None


def _body(header: str) -> str:
    """Returns a header without most includes. They bring in JIT types, and double the time."""
    return re.sub(
        r"^#(?:pragma once|include (?!<ATen/ops/\w+_ops\.h>).*)", "", _read(header), flags=re.M
    )


def _functions(header: str, names: Set[str]) -> list[str]:
    found = re.finditer(r"^inline [^(]*?(\w+)\(.*?^}", _read(header), re.MULTILINE | re.DOTALL)
    return [function[0] for function in found if function[1] in names]


def _read(header: str) -> str:
    """Returns a header's text, or "" if it has moved. The build then uses the full headers."""
    path = TORCH_ROOT / "include" / header
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _includes(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)
