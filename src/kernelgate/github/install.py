"""Installs what kernelgate needs in a job that runs no kernel: everything but PyTorch.

Run `python -m kernelgate.github.install` after `pip install --no-deps`. It saves a download of
several GB, and uses only the standard library.
"""

import re
import subprocess
import sys
from importlib import metadata


def requirements() -> list[str]:
    listed = metadata.requires("kernelgate") or []
    return [one for one in listed if not re.search(r"^torch\b|\bextra ==", one)]


if __name__ == "__main__":
    pip = (sys.executable, "-m", "pip", "install", "--no-warn-conflicts")
    sys.exit(subprocess.run([*pip, *requirements()]).returncode)
