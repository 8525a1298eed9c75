"""Drafts a spec from one real call. A child process runs the user's program and makes the draft."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from kernelgate.credentials import without_secrets
from kernelgate.errors import InputError, MachineError
from kernelgate.starter.from_call.job import EXAMPLE, Answer, Job
from kernelgate.starter.from_call.program import parse_program
from kernelgate.starter.project import Starter

_DOTTED = r"(?!\d)\w+(?:\.(?!\d)\w+)*"
_OUTPUT_SHOWN_BYTES = 2000


def names_function(text: str) -> bool:
    """Returns whether `--from` names a function, and not a problem file."""
    is_dotted = re.fullmatch(rf"(.+:|\w+\.){_DOTTED}", text) and not text.endswith(".py")
    return bool(is_dotted) and not os.path.lexists(text)


def draft_from_call(
    function: str, reference: str | None, words: Sequence[str], root: Path, limit_s: float
) -> Starter:
    if not reference:
        cause = "it needs --reference, a function that computes the right result in plain PyTorch"
        raise InputError(f"--from {function}: {cause}. For example: {EXAMPLE}")
    if not words:
        cause = "it needs a script or a pytest test that calls the function"
        raise InputError(f"--from {function}: {cause}. For example: {EXAMPLE}")
    symbols = _symbol("--from", function), _symbol("--reference", reference)
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        job = Job(
            function=symbols[0],
            reference=symbols[1],
            program=parse_program(words),
            specs=(root / "specs").resolve(),
            answer=Path(folder, "answer.json"),
        )
        answer = _ask_child(job, shlex.join(words), limit_s)
    spec = shlex.quote(next(iter(answer.files)))
    first = f"Review the lines that {spec} marks, then run `kernelgate check {spec}`."
    last = f"Run `kernelgate audit {spec}`, to see whether the spec would catch a wrong kernel."
    return Starter(answer.files, last, answer.notes, first)


def _symbol(option: str, text: str) -> str:
    """Returns the form that a spec takes. It adds the colon to a name that has only dots."""
    if not names_function(text):
        forms = "`package.module:function` or `file.py:function`"
        raise InputError(f"{option} {text}: it must be {forms}. For example: {EXAMPLE}")
    if ":" not in text:
        found = re.fullmatch(r"(torch)\.(ops\..+)|(.+?)\.((?:[A-Z]\w*\.)?\w+)", text)
        return ":".join(filter(None, found.groups())) if found else text
    source, _, name = text.replace("::", ":").rpartition(":")
    if source.endswith(".py") and not os.path.isfile(source):  # noqa: PTH113 (it never raises)
        raise InputError(f"{option} {text}: no such file: {source}")
    if not (source.endswith(".py") or re.fullmatch(_DOTTED, source)):
        raise InputError(f"{option} {text}: `{source}` is neither a module nor a Python file")
    return f"{source}:{name}"


def _ask_child(job: Job, command: str, limit_s: float) -> Answer:
    # A compiled function would be called only with tensors that have no values.
    variables = without_secrets(os.environ) | {"TORCHDYNAMO_DISABLE": "1", "PYTHONUNBUFFERED": "1"}
    # The output goes to a file, because a process that the program starts would keep a pipe open.
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, job.model_dump_json()],
            env=variables | job.program.variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = child.wait(limit_s)
            ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        except subprocess.TimeoutExpired:
            ending = f"was stopped after {limit_s:g} s (--timeout)"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if not job.answer.exists():
            cause = f"`{command}` {ending}, before a call of {job.function} had returned."
            raise InputError(cause + _end_of(log))
        answer = Answer.model_validate_json(job.answer.read_bytes())
        if answer.machine_fault:
            raise MachineError(answer.error)
        if answer.error:
            raise InputError(answer.error + (_end_of(log) if answer.show_output else ""))
    return answer


def _end_of(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_SHOWN_BYTES, 0))
    text = log.read().decode(errors="replace").strip()
    return f" Its output ends:\n{text}" if text else ""
