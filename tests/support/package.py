"""A repository whose package is built from C, with the spec and the reference of the manual."""

import re

from kernelgate import bundled

_PAGE = (bundled.ROOT / "docs/packages.md").read_text()
SPEC, REFERENCE = (re.search(f"```{kind}\n(.*?)```", _PAGE, re.S)[1] for kind in ("yaml", "python"))
YAML, SOURCE = "specs/add_scale.yaml", "csrc/add_scale.c"

_LOADER = """\
import ctypes, pathlib

_library = ctypes.CDLL(str(next(pathlib.Path(__file__).parent.glob("*.so"), "libtiny.so")))


def add_scale(out, total, x, factor):
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (out, total, x))
    _library.add_scale(*pointers, ctypes.c_long(x.numel()), ctypes.c_float(factor))
"""
_SETUP = """\
from setuptools import Extension, setup

native = Extension("tinyops.libtiny", ["csrc/add_scale.c"])
setup(name="tinyops", version="1", packages=["tinyops"], ext_modules=[native])
"""


def source(sleep_us=300, step="total[i] += x[i]"):
    """The C source. It sleeps, so that its time is known. `step` is on line 5."""
    return f"""\
#include <unistd.h>
void add_scale(float *out, float *total, const float *x, long n, float factor) {{
  usleep({sleep_us});
  for (long i = 0; i < n; i++) {{
    {step};
    out[i] = total[i] * factor;
  }}
}}
"""


FILES = {
    YAML: SPEC + "trials: 1\n",
    SOURCE: source(),
    "tinyops/__init__.py": _LOADER,
    "tinyops/reference.py": REFERENCE,
    "Makefile": f"tinyops/libtiny.so: {SOURCE}\n\tcc -shared -fPIC -o $@ $<\n",
    "setup.py": _SETUP,
    ".gitignore": "*.so\n*.egg-info\n/build\nout.*\n__pycache__/\n",
}
