"""Compiles a solution in C++ or CUDA, with kernelgate's cache."""

import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelgate.build import inline
from kernelgate.build.diagnostics import CompileError
from kernelgate.problem.symbol import NoModelError
from kernelgate.spec.formats.adapting import unsupported
from kernelgate.spec.formats.schema import BuildSpec, CompileOptions

LANGUAGES = ("cpp", "cuda", "cuda_cpp", "cutlass", "cudnn", "cublas")

_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
# A header or a library that the format expects on the machine.
_NOT_INSTALLED = re.compile(
    r"\b(?:cutlass/|cute/|cudnn|cublas)[\w/.]*: No such file|cannot find -l(?:cuda|cudnn|cublas)\w*"
)


def compile_solution(spec: BuildSpec, folder: Path, files: Sequence[str]) -> Any:
    """Returns the module that has the solution's functions."""
    if not (sources := [str(folder / name) for name in files if name.endswith(_SUFFIXES)]):
        raise NoModelError(f"no file of `sources` ends in {', '.join(_SUFFIXES)}")
    options = spec.compile_options or CompileOptions(cuda_cflags=[], ld_flags=[])
    cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
    headers = [folder, cutlass / "include", cutlass / "tools/util/include"]
    linked = [*options.ld_flags, *(["-lcublas"] if "cublas" in spec.dependencies else [])]

    def load(folders: Sequence[str], libraries: Sequence[str], is_python_module: bool) -> Any:
        return inline.load(
            "benchmark_kernel",  # a SOL-ExecBench solution may give its module this name
            sources,
            extra_cflags=options.cflags,
            extra_cuda_cflags=options.cuda_cflags,
            extra_ldflags=[*linked, *libraries],
            extra_include_paths=[*(str(one) for one in headers if one.is_dir()), *folders],
            with_cuda=spec.language != "cpp" and any("cuda" in one for one in _includes(sources)),
            is_python_module=is_python_module,
        )

    binding = spec.binding or ("torch" if spec.languages else "tvm-ffi")
    try:
        if binding == "torch":
            return load([], [], is_python_module=True)
        if binding != "tvm-ffi":
            raise unsupported(f"kernelgate cannot build a solution with the binding {binding}")
        tvm_ffi, paths = _tvm_ffi()
        folders = [paths.find_include_path(), paths.find_dlpack_include_path()]
        library = load(folders, [paths.find_libtvm_ffi()], is_python_module=False)
        return tvm_ffi.load_module(library) if isinstance(library, str) else library
    except CompileError as error:
        for missing in filter(None, (_NOT_INSTALLED.search(d.message) for d in error.diagnostics)):
            hint = ". Set CUTLASS_DIR" if missing[0].startswith("cut") else ""
            raise unsupported(f"the solution needs a library: {missing[0]}{hint}") from None
        raise


def _includes(sources: Sequence[str]) -> list[str]:
    """A file that is no `.cu` file may still include CUDA's headers."""
    texts = (Path(source).read_text("utf-8", "replace") for source in sources)
    return [line for text in texts for line in re.findall(r"#\s*include.*", text)]


def _tvm_ffi() -> tuple[Any, Any]:
    try:
        return importlib.import_module("tvm_ffi"), importlib.import_module("tvm_ffi.libinfo")
    except ImportError:
        raise unsupported("the binding tvm-ffi needs the package apache-tvm-ffi") from None
