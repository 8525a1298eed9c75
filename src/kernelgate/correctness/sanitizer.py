"""Runs a candidate under compute-sanitizer's tools, and reads their reports."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernelgate.build.toolchain import find_toolkit, output_of, wheel_folders
from kernelgate.errors import MachineError
from kernelgate.problem.definition import Trial
from kernelgate.record import Finding, SanitizerCheck, Status, Verdict, VerdictError, unfinished
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import Prepare, RunOnce

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")

_STAGE = "sanitize"
_SHOWN, _EXIT_LIMIT_S = 3, 30
_OPTIONS = ("--print-limit=20", "--show-backtrace=device", "--report-api-errors=no")
_OWN_OPTIONS = {"memcheck": ["--padding=256"], "initcheck": ["--check-api-memory-access=no"]}
_SHARED_TOO = "--initcheck-address-space=all"  # from CUDA 13.1
# Without the caching allocator each tensor has its own allocation, so memcheck sees an overrun.
_ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
_PREFIX = "========= "
_PLACE = re.compile(r" in (?P<file>[^\n]+?):(?P<line>\d+)(?: \[\d+ hazards?\])?$", re.MULTILINE)
_FAULT = re.compile(
    r"Invalid |Uninitialized |(?:Error|Warning): Race|Barrier error|Warp.* error"
    r"|Out-of-range|Misaligned|Illegal|Stack overflow|Program hit|Malloc/Free"
)
_CANNOT_RUN = re.compile(r"not supported|Failed to initialize|Internal Sanitizer Error|Unable to")

Start = Callable[[Sequence[str], Mapping[str, str]], Callable[[], Worker]]


def find_sanitizer() -> str:
    """Returns compute-sanitizer's path. Prefers NVIDIA's wheel, which is usually newer."""
    folders = [folder / "compute-sanitizer" for folder in wheel_folders()]
    with suppress(MachineError):
        folders.append(find_toolkit().root / "bin")
    places = os.pathsep.join(map(str, folders))
    found = shutil.which("compute-sanitizer", path=places) or shutil.which("compute-sanitizer")
    if not found:
        raise MachineError("compute-sanitizer was not found. Install kernelgate[sanitizer].")
    return found


def _command(tool: str, log: Path) -> list[str]:
    program = find_sanitizer()
    options = [f"--tool={tool}", f"--log-file={log}", *_OPTIONS, *_OWN_OPTIONS.get(tool, ())]
    if tool == "initcheck" and _SHARED_TOO.partition("=")[0] in output_of(program, "--help"):
        options.append(_SHARED_TOO)
    return [program, *options]


def sanitize(
    tool: str, start: Start, calls: Sequence[tuple[Trial, tuple[str, ...]]], candidate: Path
) -> SanitizerCheck:
    """Runs the calls under one tool, and returns what it reported.

    `start` takes a wrapper command and environment variables, and starts the candidate's worker.
    """
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        log, ended = Path(folder, "log"), Verdict()
        try:
            worker = start(_command(tool, log), _ENVIRONMENT)()
            for trial, wrt in calls:
                worker.call(_STAGE, Prepare(trial))
                worker.call(_STAGE, RunOnce(wrt))
            worker.close(patience_s=_EXIT_LIMIT_S)
        except VerdictError as error:
            # The tool is slow and needs much memory, so this does not count against the kernel.
            ended = unfinished("not_sanitized", f"{tool} did not finish: {error}")
        except MachineError as error:
            raise MachineError(f"{tool}: {error} {_read(log)[-500:]}".strip()) from None
        report = _read(log)
    findings = read_report(tool, report, candidate)
    if any(finding.severity == "error" for finding in findings):
        return SanitizerCheck(tool=tool, status=Status.INCORRECT, findings=findings)
    if trouble := next((line for line in report.splitlines() if _CANNOT_RUN.search(line)), None):
        raise MachineError(f"{tool} cannot run here: {trouble.removeprefix(_PREFIX)}")
    return SanitizerCheck(tool=tool, status=ended.status, findings=(*ended.findings, *findings))


def _read(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""


def read_report(tool: str, report: str, candidate: Path) -> tuple[Finding, ...]:
    """Parses a tool's log into one finding for each source line, errors first."""
    lines = (line.removeprefix(_PREFIX.strip()).rstrip() for line in report.splitlines())
    found: dict[object, Finding] = {}
    for block in re.split(r"\n(?= ?\S)", "\n".join(lines)):
        if not _FAULT.match(block := block.strip()):
            continue
        places = [(_source(m["file"], candidate), int(m["line"])) for m in _PLACE.finditer(block)]
        file, line = next(
            (p for p in places if p[0].is_file()), places[0] if places else (None, None)
        )
        # All but memcheck also report library kernels, and initcheck does not see stores by TMA.
        # So some of their reports are only warnings.
        certain = tool == "memcheck" or (line and tool != "initcheck" and block[:7] != "Warning")
        said = "; ".join(part.strip()[:160] for part in block.splitlines()[:5] if part.strip())
        found.setdefault(
            (file, line, bool(certain)),
            Finding(
                code=tool,
                message=said,
                severity="error" if certain else "warning",
                file=str(file) if file else None,
                line=line,
            ),
        )
    return tuple(sorted(found.values(), key=lambda one: one.severity != "error")[:_SHOWN])


def _source(name: str, candidate: Path) -> Path:
    """Finds a source file, since the report gives only its name."""
    beside = candidate.parent / Path(name).name
    shared = next(candidate.parent.parent.glob(f"common/{Path(name).name}"), Path(name))
    return beside if beside.is_file() else shared
