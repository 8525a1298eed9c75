"""`python -m kernelgate`."""

from kernelgate.cli import app

app(prog_name="kernelgate")
