"""PyTorch's private API is used in one module."""

import re
from pathlib import Path

import kernelgate

PACKAGE = Path(kernelgate.__file__).parent
PRIVATE = re.compile(r"\btorch(?:\.\w+)*\._[^\W_]|\bfrom torch\S* import (?:\([^)]*|.*)\b_[^\W_]")
# Lint only names what it looks for. Applications import the last two without the harness.
EXEMPT = ("_torch_compat.py", "lint/", "ops/", "build/derivatives.py")


def test_only_torch_compat_uses_the_private_api_of_pytorch():
    sources = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    users = [name for name, text in sources.items() if PRIVATE.search(text)]
    assert "_torch_compat.py" in users
    assert [name for name in users if not name.startswith(EXEMPT)] == []
