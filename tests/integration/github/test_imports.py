"""The commands of a hosted job do not import PyTorch."""

import subprocess
import sys


def test_no_command_of_a_hosted_job_needs_pytorch():
    modules = ("cli.history_branch", "github.annotations", "github.tracking", "github.comment")
    script = (
        f"import sys, {', '.join(f'kernelgate.{name}' for name in modules)}; print(*sys.modules)"
    )
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
