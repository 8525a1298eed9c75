"""What the command asks of its child process, and what that answers."""

from pathlib import Path
from typing import Literal

from kernelgate.record import Finding
from kernelgate.value import Value

EXAMPLE = "kernelgate init --from mylib:rms_norm --reference ref.py:rms_norm -- python demo.py"


class Program(Value):
    """The user's command. `target` is a script's path, a module's name or the text of `-c`."""

    kind: Literal["script", "module", "code"]
    target: str
    arguments: tuple[str, ...]
    variables: dict[str, str]


class Job(Value):
    function: str
    reference: str
    program: Program
    specs: Path  # the folder that the spec will be in
    answer: Path
    installed: tuple[str, ...] = ()  # the child adds the packages that `check` will find too


class Answer(Value):
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it); the spec comes first
    notes: tuple[Finding, ...] = ()
    error: str = ""
    show_output: bool = False  # the program's output may explain the error
    machine_fault: bool = False
