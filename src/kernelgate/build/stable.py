"""Builds and loads a folder of sources written against PyTorch's stable ABI."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from kernelgate.build import launch_counts
from kernelgate.build.cache import library_of, obtain
from kernelgate.build.diagnostics import CompileError, Diagnostic
from kernelgate.build.ninja import namespace
from kernelgate.build.recipe import Recipe, architecture_flag
from kernelgate.build.toolchain import find_cxx, find_toolkit, target_architecture

# Two levels, so that the namespace is expanded before PyTorch's macros paste it.
_PRELUDE = """\
#define KERNELGATE_EXPAND(macro, ...) macro(__VA_ARGS__)
#define KERNELGATE_LIBRARY(m) KERNELGATE_EXPAND(STABLE_TORCH_LIBRARY, KERNELGATE_NAMESPACE, m)
#define KERNELGATE_LIBRARY_IMPL(key, m) \\
  KERNELGATE_EXPAND(STABLE_TORCH_LIBRARY_IMPL, KERNELGATE_NAMESPACE, key, m)
"""
_FLAGS = ("-std=c++20", "-O3", "-include", "kernelgate_prelude.h")


def load_folder(beside: str | PathLike[str]) -> Any:
    build = obtain(folder_recipe(Path(beside).resolve().parent))
    try:
        torch.ops.load_library(str(library_of(build)))
    except OSError as error:
        raise CompileError([Diagnostic(str(error.__cause__ or error))]) from error
    launch_counts.register(build.key, str(library_of(build)))
    return getattr(torch.ops, namespace(build.key))


def folder_recipe(folder: Path) -> Recipe:
    cuda, cxx = sorted(folder.glob("*.cu")), sorted(folder.glob("*.cpp"))
    if not cuda and not cxx:
        raise CompileError([Diagnostic(f"{folder} holds no .cu or .cpp file")])
    nvcc_flags = (*_FLAGS, "-DUSE_CUDA", "-lineinfo", "-Xcompiler=-fvisibility=hidden")
    return Recipe(
        name=folder.name,
        sources=(*cuda, *cxx),
        cxx=find_cxx(),
        toolkit=find_toolkit() if cuda else None,
        cxx_flags=(*_FLAGS, "-fvisibility=hidden", *(["-DUSE_CUDA"] if cuda else [])),
        nvcc_flags=(*nvcc_flags, architecture_flag(target_architecture())) if cuda else (),
        link_flags=(),
        generated={"kernelgate_prelude.h": _PRELUDE},
    )
