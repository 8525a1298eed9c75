"""A CUDA package that is built by its own command, and kernels that work in place."""

import json
import shlex
from contextlib import closing

import pytest
from package import FILES, YAML
from repository import Git

from kernelgate.build.toolchain import find_toolkit, target_architecture
from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

SOURCE, TENSOR_BYTES = "csrc/add_scale.cu", 4096 * 1024 * 4
SPEC = (
    FILES[YAML]
    .replace("device: cpu", "device: cuda")
    .replace("rows: 64, dim: 96", "rows: 4096, dim: 1024")
)
LOADER = """\
import ctypes, pathlib, torch

_library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libtiny.so")))


def add_scale(out, total, x, factor):
    places = [*(t.data_ptr() for t in (out, total, x)), torch.cuda.current_stream().cuda_stream]
    sizes = ctypes.c_long(x.numel()), ctypes.c_float(factor)
    _library.add_scale(*map(ctypes.c_void_p, places), *sizes)
"""
TRITON = """\
import triton, triton.language as tl

@triton.jit
def kernel(out, total, x, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    added = tl.load(total + i, i < n) + tl.load(x + i, i < n)
    tl.store(total + i, added, i < n)
    tl.store(out + i, added * factor, i < n)

def add_scale(out, total, x, factor):
    kernel[(triton.cdiv(x.numel(), 1024),)](out, total, x, x.numel(), factor, 1024)
    return out
"""


def source(store="total[i] = sum;", blocks="(n + 255) / 256"):
    return f"""\
__global__ void kernel(float* out, float* total, const float* x, long n, float factor) {{
  for (long i = blockIdx.x * 256L + threadIdx.x; i < n; i += gridDim.x * 256L) {{
    float sum = total[i] + x[i];
    {store}
    out[i] = sum * factor;
  }}
}}
extern "C" void add_scale(float* out, float* total, const float* x, cudaStream_t stream, long n,
                          float factor) {{
  kernel<<<{blocks}, 256, 0, stream>>>(out, total, x, n, factor);
}}
"""


def makefile():
    toolkit = find_toolkit()
    words = [toolkit.nvcc.path, f"-arch=sm_{target_architecture()}", "-Xptxas=-v", "-lineinfo"]
    words += ["-shared", "-Xcompiler=-fPIC", f"-L{toolkit.root}/lib", f"-I{toolkit.root}/include"]
    return f"tinyops/libtiny.so: {SOURCE}\n\t{shlex.join(map(str, words))} -o $@ $<\n"


@pytest.fixture
def git(tmp_path):
    git = Git(tmp_path)
    own = {YAML: SPEC, SOURCE: source(), "tinyops/__init__.py": LOADER, "Makefile": makefile()}
    git.commit(FILES | own)
    return git


def test_a_cuda_package_is_built_checked_timed_and_profiled(git, kernelgate):
    done = kernelgate("run", "--device=cuda", "--profile", "--json=-", PYTHONPATH=git.root)
    result = json.loads(done.stdout)["results"][0]
    assert (done.returncode, result["status"]) == (0, "passed"), result["findings"]
    benchmark, (build,) = result["benchmarks"][0], result["builds"]
    own = benchmark["profiles"][0]
    assert [kernel["name"] for kernel in build["kernels"]] == ["kernel"]
    assert benchmark["moved_bytes"] == 4 * TENSOR_BYTES
    # The copies that restore the inputs, and their memory, must not count for the kernel.
    assert (own["launches"]["count"], own["launches"]["copies"]) == (1, [])
    assert own["memory"]["allocator_bytes"] == pytest.approx(3 * TENSOR_BYTES, rel=0.1)


@pytest.mark.parametrize(
    ("store", "code", "line"),
    [("", "output_not_written", None), ("total[i] = absent;", "compile_error", 4)],
)
def test_a_wrong_cuda_package_fails(git, kernelgate, store, code, line):
    git.write({SOURCE: source(store)})
    done = kernelgate("check", YAML, "--device=cuda", "--json=-", PYTHONPATH=git.root)
    found = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, found["code"], found["line"]) == (1, code, line)


def test_a_slower_cuda_kernel_fails(git, kernelgate):
    git.write({SOURCE: source(blocks="8")})
    done = kernelgate("compare", "HEAD", "--device=cuda", "--json=-", PYTHONPATH=git.root)
    said = json.loads(done.stdout)
    assert (done.returncode, said["benchmarks"][0]["verdict"]) == (1, "slower"), said["findings"]


def test_a_triton_function_in_place_passes_its_fresh_timed_calls(git):
    spec = SPEC.replace("build:", "#").replace("tinyops:", "fused.py:")
    git.write({YAML: spec.replace("tinyops.", "../tinyops/").replace("ence:add", "ence.py:add")})
    git.write({"specs/fused.py": TRITON})
    problem = load_problem(git.root / YAML)
    with closing(Pipeline(problem, None, make_settings("cuda", 7, None, None))) as pipeline:
        timed = pipeline.measure(problem.cases["small"], "forward", fresh=True)
    errors = [one for one in timed.findings if one.code != "disturbed"]
    assert (errors, timed.status) == ([], "passed")
