"""Where the bundled specs and kernels are: in here in a wheel, at the top of a checkout."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
ROOT = _HERE if (_HERE / "kernels").is_dir() else _HERE.parents[2]

# Each kernel's folder is importable as a subpackage of this one.
__path__ = [str(ROOT / "kernels")]
