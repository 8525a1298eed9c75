"""Faster builds for `load_inline`. The tests share one cache, because filling it is slow."""

import re
import runpy
import subprocess
import sys

import pytest
from workbench import check, model, write_spec

from kernelgate.build import minimal_headers
from kernelgate.build.declared import declared_by_torch
from kernelgate.build.diagnostics import Diagnostic
from kernelgate.build.inline import InlineCompileError, load_inline
from kernelgate.build.lines import mark_lines, place_lines
from kernelgate.build.tokens import code_of
from kernelgate.build.toolchain import find_cxx

pytestmark = pytest.mark.xdist_group("inline")

SCALE = """
#include <torch/extension.h>
torch::Tensor scale(torch::Tensor x, std::optional<torch::Tensor> weight) {
  TORCH_CHECK(x.dim() == 2, "not a matrix: ", x.sizes());
  auto tensor = torch::zeros({1}, x.options().requires_grad(true));
  TORCH_CHECK(tensor.requires_grad() && abs(-0.5) == 0.5);
  TORCH_CHECK(at::std(torch::ones({2, 3}), 1).dim() == 1, "the 1 was taken for a bool");
  return x * *weight + (TORCH_VERSION_MAJOR - 2);
}"""
CUDA_CANDIDATE = '''\
from kernelgate.build.inline import load_inline
source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
template <typename T> __global__ void twice(T* x) {
  x[threadIdx.x] *= 2;
}
torch::Tensor run(torch::Tensor x) {
  auto y = torch::lgamma(x) + torch::empty({1}, x.options());
  AT_DISPATCH_FLOATING_TYPES(y.scalar_type(), "run", [&] {
    twice<<<1, 32, 0, at::cuda::getCurrentCUDAStream()>>>(y.data_ptr<scalar_t>());
  });
  return y;
}"""
load_inline("twice", "torch::Tensor run(torch::Tensor);", source, is_python_module=False,
            extra_cuda_cflags=["--keep"])
'''


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("KERNELGATE_CACHE", str(shared_cache))
    return shared_cache


def compiled(cache, file, text):
    """The cache entries that hold an object file compiled from a source with this text."""
    sources = [path.with_name(file) for path in cache.glob("*/object")]
    return [path.parent for path in sources if path.exists() and text in path.read_text()]


def is_light(entry):
    return "kernelgate_chosen.h" in (entry / "build.ninja").read_text()


def test_an_ordinary_module_works_with_minimal_precompiled_headers(tmp_path, cache):
    top = f"""\
from torch.utils.cpp_extension import load_inline
module = load_inline("scale", '''{SCALE}''', functions=["scale"], extra_cflags=["-Winvalid-pch"])"""
    candidate = model("return module.scale(x, self.weight)", top=top)
    assert check(write_spec(tmp_path, candidate=candidate)).status == "passed"
    (entry,) = compiled(cache, "main.cpp", "not a matrix")
    (precompiled,) = cache.glob("*/*.gch")
    assert is_light(entry)
    assert str(precompiled.with_suffix("")) in (entry / "build.ninja").read_text()
    assert "invalid-pch" not in (entry / "build.log").read_text()


def test_a_kernel_carries_its_python_lines_and_a_mistake_in_it_is_told_at_once(
    tmp_path, cache, monkeypatch
):
    script = tmp_path / "attempt.py"
    script.write_text(CUDA_CANDIDATE)
    runpy.run_path(script)
    (entry,) = compiled(cache, "cuda.cu", "void twice")
    assert is_light(entry)
    ptx = (entry / "cuda.ptx").read_text()
    number = re.search(r'\.file\s+(\d+) "[^"]*attempt\.py"', ptx)[1]
    assert re.search(rf"\.loc\s+{number} 6 ", ptx)

    entries = set(cache.glob("*/"))
    (tmp_path / "elsewhere").mkdir()
    runpy.run_path(script := script.rename(tmp_path / "elsewhere" / script.name))
    assert set(cache.glob("*/")) == entries

    # Neither main.cpp nor the real headers may be compiled now.
    refusing = tmp_path / "refusing++"
    refusing.write_text(
        '#!/bin/sh\ncase "$*" in --version|*kernelgate_chosen.h*cuda.cu*) ;;\n'
        '*main.cpp*|*cuda.cu*) exit 1;; esac\nexec c++ "$@"\n'
    )
    refusing.chmod(0o755)
    monkeypatch.setenv("CXX", str(refusing))
    script.write_text("\n" + CUDA_CANDIDATE.replace("x[threadIdx.x]", "x[idx]"))
    with pytest.raises(InlineCompileError) as raised:
        runpy.run_path(script)
    assert raised.value.placed_in(script) == [
        Diagnostic('identifier "idx" is undefined', str(script), 7)
    ]


def test_a_source_that_fails_with_minimal_headers_gets_the_real_ones(tmp_path, cache):
    # A small header in the place of PyTorch's, which would take half a minute.
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/extension.h").write_text("#include <fstream>\n")
    # It would compile either way, and only the real headers define the macro.
    source = "#ifdef DLOG\nstd::ofstream file;\n#endif"
    load_inline("real", source, extra_include_paths=[str(tmp_path)], is_python_module=False)
    (entry,) = compiled(cache, "main.cpp", "std::ofstream")
    assert (entry / "kernelgate_chosen.h").exists()
    assert not is_light(entry)


@pytest.mark.parametrize(
    "source",
    [
        "using namespace torch; auto x = zeros({1});",
        "namespace F = torch::nn::functional;",
        "auto x = torch::tensor({1, 2});",
        "torch::save(x, path);",
        "x.index({y});",
        "#define MAKE(kind) at::kind##_like(x)",
    ],
)
def test_a_source_that_could_mean_something_else_gets_no_stand_in(source):
    assert minimal_headers.chosen_part(source, code_of(source), set()) is None
    assert minimal_headers.chosen_part(source, code_of(f"// {source}"), set()) is not None


@pytest.mark.parametrize(
    ("code", "message", "true"),
    [
        ("x[size] = 0;", 'identifier "size" is undefined', True),
        ("int a = 1", 'expected a ";"', True),
        ("auto z = 1; auto z = 2;", "conflicting declaration 'auto z'", True),
        ("PyObject* p;", 'identifier "PyObject" is undefined', False),
        ("DLOG(INFO);", "'DLOG' was not declared in this scope", False),
        ("checkDim(c, x, 2);", 'identifier "checkDim" is undefined', False),
        ("using namespace std; ofstream f;", 'identifier "ofstream" is undefined', False),
        ("at::native::f(x);", 'namespace "at::native" has no member "f"', False),
    ],
)
def test_an_error_is_reported_early_only_if_no_header_could_fix_it(code, message, true):
    declared = declared_by_torch(find_cxx())
    assert bool(declared.definite_errors([Diagnostic(message, "cuda.cu", 1)], code)) == true


def test_lines_are_found_across_format_fields_and_pieces_in_another_order():
    script = (
        'second = """void second() {\n  done();\n}"""\n'
        'first = f"""\nvoid first_of_all() {{\n  int size = {SIZE};\n  work(size, size);\n}}"""\n'
    )
    source = "#include <x>\nvoid first_of_all() {\n  int size = 4;\n  work(size, size);\n"
    places = place_lines(source + "void second() {\n  done();\n}", script)
    assert places == {2: 5, 3: 6, 4: 7, 5: 1, 6: 2, 7: 3}


def test_no_line_directive_lands_inside_a_macro_or_a_literal():
    made = "x" * 20
    source = f"""#define FIRST_OF_TWO_LINES \\\n{made}
    auto text = R"(the literal's first line\n{made})";
    int after_the_literal;"""
    marked = mark_lines(source, "cuda.cu")
    assert '"test_inline.py"' in marked
    assert f"\\\n{made}" in marked
    assert f"line\n{made}" in marked


def test_importing_does_not_start_cuda():
    # Imitates a CUDA build of PyTorch, whose cpp_extension queries the driver on import.
    code = (
        "import os, torch; os.environ['CUDA_HOME'] = '/'; torch.version.cuda = '13.0'\n"
        "torch._C._cuda_getDeviceCount = lambda: os._exit(7)\n"
        "import kernelgate.build.inline as inline; inline.take_over()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
