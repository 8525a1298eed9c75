"""Writes small problems in the formats of SOL-ExecBench, flashinfer-bench and GPU MODE."""

import json

DEFINITION = {
    "name": "scaled_rows",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 100},
        "columns": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "columns"], "dtype": "float32"},
        "norm_weight": {"shape": ["columns"], "dtype": "float32"},
        "shift": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "columns"], "dtype": "float32"}},
    "reference": "def run(x, norm_weight, shift):\n    return x * norm_weight + shift\n",
}
WORKLOAD = {
    "uuid": "three",
    "axes": {"rows": 3},
    "inputs": {"x": {"type": "random"}, "shift": {"type": "scalar", "value": 0.5}},
}
WRITES = "def run(x, w, shift, y):\n    y.copy_(x * w + shift)\n"

TASK = """\
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: utils.py, source: ../utils.py}
  - {name: reference.py, source: reference.py}
lang: py
tests:
  - {size: 100, seed: 1}
benchmarks:
  - {size: 400, seed: 2}
"""
UTILS = """\
import torch

def match_reference(data, output, reference, rtol=1e-5, atol=1e-8):
    close = torch.allclose(output.double(), reference(data).double(), rtol=rtol, atol=atol)
    return close, "" if close else "too far"
"""
REFERENCE = """\
import torch
from utils import match_reference

def generate_input(size, seed):
    source = torch.Generator(device="DEVICE").manual_seed(seed)
    x = torch.empty(size, device="DEVICE").uniform_(1, 2, generator=source)
    return x, torch.empty(size, device="DEVICE")

def ref_kernel(data):
    return data[0].double() * 3

def check_implementation(data, output):
    return match_reference(data, output, ref_kernel, rtol=1e-8 * data[0].numel(), atol=1e-6)
"""
SUBMISSION = "def custom_kernel(data):\n    x, y = data\n    y[...] = x * 3\n    return y\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def sol_problem(folder, workload=(), **changes):
    write(folder / "workload.jsonl", WORKLOAD | dict(workload))
    return write(folder / "definition.json", DEFINITION | changes)


def flashinfer_problem(folder, workload=(), **changes):
    line = {"definition": "scaled_rows", "workload": WORKLOAD | dict(workload), "solution": None}
    write(folder / "workloads/norm/scaled_rows.jsonl", line)
    return write(folder / "definitions/norm/scaled_rows.json", DEFINITION | changes)


def solution(folder, sources=WRITES, name="solution.json", **spec):
    """`sources` is the text of main.py, or pairs of a path and a text. The first is the entry."""
    sources = [("main.py", sources)] if isinstance(sources, str) else sources
    usual = {} if "language" in spec else {"languages": ["pytorch"]}
    value = {
        "definition": "scaled_rows",
        "spec": usual | {"entry_point": f"{sources[0][0]}::run"} | spec,
        "sources": [{"path": path, "content": text} for path, text in sources],
    }
    return write(folder / name, value)


def task(folder, device="cpu", text=TASK, submission=SUBMISSION):
    write(folder / "utils.py", UTILS)
    write(folder / "triple/reference.py", REFERENCE.replace("DEVICE", device))
    write(folder / "triple/submission.py", submission)
    return write(folder / "triple/task.yml", text).parent


# It uses only Python's own header, since PyTorch's take a minute to compile.
CXX = """\
#include <Python.h>
#include "sizes/columns.h"

static float* data(PyObject* tensor) {
  return (float*)PyLong_AsVoidPtr(PyObject_CallMethod(tensor, "data_ptr", nullptr));
}

static PyObject* run(PyObject*, PyObject* given) {
  PyObject *x, *w, *y;
  float shift;
  if (!PyArg_ParseTuple(given, "OOfO", &x, &w, &shift, &y)) return nullptr;
  float *in = data(x), *weight = data(w), *out = data(y);
  for (long i = 0, n = PyObject_Length(x) * COLUMNS; i < n; ++i)
    out[i] = in[i] * weight[i % COLUMNS] + FACTOR * shift;
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"run", run, METH_VARARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "benchmark_kernel", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_benchmark_kernel() { return PyModule_Create(&module); }
"""


def cxx_solution(folder, factor=1, name="solution.json"):
    sources = [("src/main.cpp", CXX), ("sizes/columns.h", "#define COLUMNS 200\n")]
    options = {"cflags": [f"-DFACTOR={factor}"], "ld_flags": []}
    return solution(folder, sources, name, language="cpp", binding="torch", compile_options=options)
