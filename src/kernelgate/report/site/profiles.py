"""Looks up the profile of a kernel or its reference, and why a figure is missing."""

from kernelgate.figures import Profile
from kernelgate.report.site.contents import Kernel

SIDES = {"candidate": "kernel", "eager": "reference"}


def profile_of(kernel: Kernel, contender: str) -> Profile | None:
    profiles = kernel.benchmark.profiles if kernel.benchmark else ()
    return next((one for one in profiles if one.contender == contender), None)


def why_absent(kernel: Kernel, contender: str, figure: str) -> str:
    if kernel.benchmark is None:
        return kernel.outcome.absent or "it is missing from the run's record"
    profile = profile_of(kernel, contender)
    missing = profile.missing if profile else kernel.benchmark.missing
    for one in missing:
        if one.figure.partition(".")[0] in (figure, "profiles"):
            return ". ".join(filter(None, [one.reason.rstrip("."), one.remedy])).rstrip(".")
    if profile is None:
        return "the run took no profiles. Ask for them with --profile"
    if figure == "roofline" and profile.roofline:
        return "it or its reference has no counted floating-point operations"
    return "it is missing from the profile"
