"""Builds and runs the small programs that test the compilers and the GPU tools."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelgate.build.recipe import architecture_flag
from kernelgate.build.toolchain import Compiler, Toolkit, target_architecture
from kernelgate.credentials import redact, without_secrets
from kernelgate.errors import MachineError

_LIMIT_S = 120
_CXX = """\
#include <span>
int main() { return std::span<int>().size(); }
"""
_CUDA = """\
#include <cuda_fp16.h>
// Declared here, because its header is in a package that may not be installed.
extern "C" cudaError_t cudaProfilerStart();
__global__ void fill(float* out) { out[threadIdx.x] = 1; }
int main() {
  float* out;
  if (cudaMalloc(&out, 32 * sizeof(float))) return 1;
  cudaProfilerStart();
  fill<<<1, 32>>>(out);
  return cudaGetLastError() || cudaDeviceSynchronize();
}
"""


class NotExaminedError(Exception):
    """A check could not be run, so it neither passed nor failed."""


@dataclass(frozen=True)
class Probe:
    folder: Path

    def run(self, *command: str | Path, environment: Mapping[str, str] | None = None) -> str | None:
        """Runs `command`. Returns a one-line error message, or None on success."""
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=without_secrets({**os.environ, **(environment or {})}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_LIMIT_S,
            )
        except OSError as error:
            return error.strerror or str(error)
        except subprocess.TimeoutExpired:
            return f"it did not end within {_LIMIT_S} s"
        if done.returncode == 0:
            return None
        lines = [line.strip() for line in redact(done.stdout).splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or [f"exit code {done.returncode}"])[0][:300].rstrip(".")

    def compile_cxx(self, cxx: Compiler) -> str | None:
        source = self._write("host.cpp", _CXX)
        return self.run(cxx.path.absolute(), "-std=c++20", source, "-o", "host")

    def compile_cuda(self, cxx: Compiler, toolkit: Toolkit) -> str | None:
        """Builds a CUDA program the way kernels are built: nvcc compiles, and `cxx` links."""
        source, host, root = self._write("device.cu", _CUDA), cxx.path.absolute(), toolkit.root
        return self.run(
            *(toolkit.nvcc.path, "-ccbin", host, "-std=c++20", "-c", source, "-o", "device.o"),
            *(architecture_flag(target_architecture()), "-isystem", root / "include/cccl"),
        ) or self.run(
            *(host, "device.o", "-o", "device", f"-L{root}/lib64", f"-L{root}/lib"),
            *("-lcudart_static", "-ldl", "-lrt", "-lpthread"),
        )

    def cuda_program(self) -> Path:
        if not (program := self.folder / "device").exists():
            raise NotExaminedError("nvcc built no program to try it on")
        return program

    def _write(self, name: str, text: str) -> str:
        try:
            (self.folder / name).write_text(text)
        except OSError as error:
            raise MachineError(
                f"cannot write to {self.folder}: {error.strerror}. Free some space, or set TMPDIR."
            ) from None
        return name
