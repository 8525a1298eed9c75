"""Works out which of a candidate's kernels no trial launched."""

from collections import Counter
from collections.abc import Sequence

from kernelgate.build.built import Build
from kernelgate.build.diagnostics import demangle
from kernelgate.coverage import Coverage, Kind, Watched
from kernelgate.environment import Device

_PLACEHOLDER = "EmptyKernel"  # CUB's headers add it to every file, and never launch it


def coverage_of(
    watched: Sequence[Watched], builds: Sequence[Build], device: Device
) -> tuple[Coverage, ...]:
    """Returns the coverage of CUDA kernels, and of Triton's configurations if any are known."""
    fault = next((one.reason for one in watched if one.reason), None)
    tuned = _merged(watched, "triton")
    left = None if fault else tuple(name for name in tuned if not tuned[name])
    triton = Coverage(kind="triton", total=len(tuned), not_launched=left, reason=fault)
    return _cuda(watched, builds, device, fault), *([triton] if tuned else [])


def _cuda(
    watched: Sequence[Watched], builds: Sequence[Build], device: Device, fault: str | None
) -> Coverage:
    kernels = {name: ran for name, ran in _merged(watched, "cuda").items() if _is_real(name)}
    seen = {key for one in watched for key in one.libraries}
    unseen = [one for one in builds if (one.cuda or one.kernels) and one.key not in seen]
    if fault:
        reason = fault
    elif any(not build.cuda for build in unseen):
        reason = "the spec's `build` command compiled them"
    elif not (unseen or kernels):
        reason = "kernelgate built no CUDA kernel for it, and sees no launch of other libraries"
    elif not any(kernels.values()):  # they may be launched in a way that is not counted
        reason = "no GPU ran them" if device == "cpu" else "no launch of any of them was seen"
    elif unseen:
        reason = f"the launches of {unseen[0].name} could not be counted"
    else:
        ran = zip(_readable([*kernels]), kernels.values(), strict=True)
        left = sorted(name for name, launched in ran if not launched)
        return Coverage(kind="cuda", total=len(kernels), not_launched=tuple(left))
    compiled = {(one.key, k.name) for one in builds for k in one.kernels if _is_real(k.name)}
    return Coverage(kind="cuda", total=len(compiled) or None, not_launched=None, reason=reason)


def _merged(watched: Sequence[Watched], kind: Kind) -> dict[str, bool]:
    merged: dict[str, bool] = {}
    for name, launched in (item for one in watched for item in one.kernels.get(kind, {}).items()):
        merged[name] = merged.get(name) or launched
    return merged


def _is_real(name: str) -> bool:
    return not ("cub" in name and _PLACEHOLDER in name)


def _readable(mangled: list[str]) -> list[str]:
    """Demangles the names. Only overloads keep their parameters, which tell them apart."""
    names = demangle(mangled)
    counts = Counter(names)
    if len(counts) == len(names):
        return names
    full = demangle(mangled, parameters=True)
    return [name if counts[name] == 1 else long for name, long in zip(names, full, strict=True)]
