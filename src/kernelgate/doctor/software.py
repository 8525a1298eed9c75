"""Checks the compilers, the other build tools and the build cache."""

import sys
import sysconfig
import tempfile
from pathlib import Path

from kernelgate.build.cache import cache_folder
from kernelgate.build.toolchain import find_cxx, find_ninja, find_toolkit, output_of
from kernelgate.doctor.probe import NotExaminedError, Probe
from kernelgate.errors import MachineError


def cxx(probe: Probe) -> str:
    compiler = find_cxx()
    if fault := probe.compile_cxx(compiler):
        raise MachineError(
            f"{compiler.path} cannot build C++20: {fault}. Install a newer g++, or set CXX."
        )
    return compiler.version


def nvcc(probe: Probe) -> str:
    toolkit = find_toolkit()
    try:
        compiler = find_cxx()
    except MachineError:
        raise NotExaminedError("nvcc needs a C++ compiler") from None
    if fault := probe.compile_cuda(compiler, toolkit):
        raise MachineError(
            f"{toolkit.nvcc.path} cannot build a kernel: {fault}. Set CXX to a g++ that it "
            "supports, or KERNELGATE_NVCC to the nvcc of a complete toolkit."
        )
    return f"CUDA {toolkit.nvcc.version}, {toolkit.nvcc.path}"


def python_headers(_: Probe) -> str:
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    if not header.is_file():
        raise MachineError(
            f"{header} is missing, which torch.compile, Triton and load_inline need. "
            f"Install it with `apt install python3.{sys.version_info.minor}-dev`."
        )
    return str(header)


def ninja(_: Probe) -> str:
    program = find_ninja()
    if not (version := output_of(program, "--version").strip()):
        raise MachineError(f"{program} does not run. Reinstall it with `pip install ninja`.")
    return f"ninja {version}"


def git(_: Probe) -> str:
    if not (version := output_of("git", "--version").strip()):
        raise MachineError(
            "git was not found, which compare and bisect need. Install it with `apt install git`."
        )
    return version


def cache(_: Probe) -> str:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        raise MachineError(
            f"cannot write to the build cache {folder}: {error.strerror}. "
            "Set KERNELGATE_CACHE to a folder that you can write to."
        ) from None
    return str(folder)
