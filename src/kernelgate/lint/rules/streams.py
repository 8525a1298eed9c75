"""Rules: launch kernels on the current stream, and do not make the host wait for the GPU."""

import ast
import re
from collections.abc import Iterator

from kernelgate.lint import cxx
from kernelgate.lint.program import Hit, Program
from kernelgate.lint.tree import method_name

_LAUNCH = re.compile(r"(<<<)((?:(?!<<<)[^;]){1,1000}?)>>>")
_BRACKETS = re.compile(r"\([^(){}]*\)|\{[^(){}]*\}|<[\w\s:,]*>")
_NO_STREAM = re.compile(r"\s*(0[uUlL]*|NULL|nullptr|cudaStreamLegacy|cudaStreamDefault)\s*")
_CXX_WAIT = re.compile(
    r"(\.item|\bcuda(?:Device|Stream|Thread)Synchronize|\bcuda::synchronize"
    r"|\bcudaMemcpy(?:2D|3D)?(?![^;]{0,400}DeviceToDevice))(?=\s*[<(])"
)
_PYTHON_WAIT = re.compile(r"torch\.(cuda|accelerator)\.(\w+\(\)\.)?synchronize")
_STALL = "makes the host wait for the GPU. Keep the value on the device, or drop the wait."


def default_stream(program: Program) -> Iterator[Hit]:
    for line, launch in cxx.search(program, _LAUNCH):
        settings, nested = launch[2].replace("(cudaStream_t)", ""), 1
        while nested:
            settings, nested = _BRACKETS.subn("_", settings)
        parts = settings.split(",")
        # A single part is a macro, or text that is filled in later.
        if len(parts) in (2, 3) or (len(parts) == 4 and _NO_STREAM.fullmatch(parts[3])):
            yield (
                line,
                "This launch is on the default stream, which PyTorch may not be using. "
                "Pass at::cuda::getCurrentCUDAStream() as the fourth value in <<<...>>>.",
            )


def host_sync(program: Program) -> Iterator[Hit]:
    for line, wait in cxx.search(program, _CXX_WAIT):
        yield line, f"{wait[1]}() {_STALL}"
    for node in program.in_calls:
        if isinstance(node, ast.Call):
            if method_name(node) == "item" and not node.args:
                yield node.func.end_lineno or node.lineno, f".item() {_STALL}"
            for path in filter(_PYTHON_WAIT.fullmatch, program.callees(node)):
                yield node.lineno, f"{path}() {_STALL}"
