"""Locates the bundled specs and kernels: in this folder in a wheel, at the root in a checkout."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
ROOT = _HERE if (_HERE / "kernels").is_dir() else _HERE.parents[2]

# Each kernel's folder is importable as a subpackage of this one.
__path__ = [str(ROOT / "kernels")]
