"""Decides which of the host's folders and variables enter the container."""

import os
import re
from contextlib import suppress
from pathlib import Path

from kernelgate.errors import MachineError

_PASSED_ON = (
    *("CI", "GITHUB_ACTIONS", "GITHUB_BASE_REF", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"),
    *("GITHUB_SERVER_URL", "KERNELGATE_PASS_ENV", "KERNELGATE_SEED", "MAX_JOBS"),
)


def variable_options() -> list[str]:
    """Names the variables without their values, since anyone can read a command's arguments."""
    named = re.findall(r"[^,\s]+", os.environ.get("KERNELGATE_PASS_ENV", ""))
    return [f"--env={name}" for name in (*_PASSED_ON, *named) if name in os.environ]


def mount_options(checkout: Path) -> list[str]:
    """Returns the mount options. Creates missing paths first, or Docker would do so as root."""
    caches = _path_in("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = _path_in("KERNELGATE_CACHE") or caches / "kernelgate"
    cache.mkdir(parents=True, exist_ok=True)
    options = [
        *(_volume(checkout, "/checkout"), "--workdir=/checkout"),
        *_shared("KERNELGATE_CACHE", cache, "/cache"),
        *_shared("KERNELGATE_LOCKS", lock_folder(), "/locks"),
    ]
    if summary := _path_in("GITHUB_STEP_SUMMARY"):
        summary.touch()
        options += _shared("GITHUB_STEP_SUMMARY", summary, "/summary.md")
    if history := _path_in("KERNELGATE_HISTORY"):
        if history.is_relative_to(checkout):
            options.append(f"--env=KERNELGATE_HISTORY=/checkout/{history.relative_to(checkout)}")
        else:
            history.mkdir(parents=True, exist_ok=True)
            options += _shared("KERNELGATE_HISTORY", history, "/history")
    return options


def lock_folder() -> Path:
    """Returns the folder of the GPU locks. If it is missing, makes it for all users."""
    return make_shared(_path_in("KERNELGATE_LOCKS") or Path("/tmp/kernelgate-cards"), 0o1777)


def make_shared(folder: Path, mode: int) -> Path:
    """Makes the folder if it is missing, with this mode whatever the umask is."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(mode)
    return folder


def _path_in(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None


def _shared(variable: str, outside: Path, inside: str) -> list[str]:
    return [_volume(outside, inside), f"--env={variable}={inside}"]


def _volume(outside: Path, inside: str) -> str:
    if ":" in str(outside):
        raise MachineError(f"{outside} cannot be mounted, as its path has a colon.")
    return f"--volume={outside}:{inside}"
