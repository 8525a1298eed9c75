"""Formats the doctor's results for a terminal."""

from kernelgate.doctor.checkup import CheckResult, Checkup
from kernelgate.record import Status
from kernelgate.text import harmless


def checkup_text(checkup: Checkup) -> str:
    width = max(len(one.code) for one in checkup.checks)
    lines = [f"{_label(one):7}  {one.code:{width}}  {one.message}" for one in checkup.checks]
    return harmless("\n".join([*lines, _last_line(checkup)]))


def _label(result: CheckResult) -> str:
    if result.status == "lacking":
        return "error" if result.required else "warning"
    return result.status.replace("_", " ")


def _last_line(checkup: Checkup) -> str:
    if checkup.status is Status.PASSED:
        scope = "" if checkup.device == "cuda" else " for the CPU only"
        return f"kernelgate doctor: ready{scope}"
    codes = ", ".join(one.code for one in checkup.findings if one.severity == "error")
    return f"kernelgate doctor: not ready for --device {checkup.device}: {codes}"
