"""Finds the compilers and ninja, and says how to get the ones that are missing."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from kernelgate.credentials import without_secrets
from kernelgate.errors import MachineError

OLDEST_CUDA = 13
ARCHITECTURE_SETTING = "_KERNELGATE_ARCHITECTURE"  # for the workers of a batch
_OLDEST_CAPABILITY, _HOPPER = (7, 5), (9, 0)
_GET_NVCC = (
    f"Install CUDA {OLDEST_CUDA}, for example with "
    f"`pip install 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]=={OLDEST_CUDA}.*'`, "
    "or set KERNELGATE_NVCC to the path of its nvcc."
)


@dataclass(frozen=True)
class Compiler:
    path: Path
    version: str


@dataclass(frozen=True)
class Toolkit:
    nvcc: Compiler
    root: Path


def find_cxx() -> Compiler:
    name = os.environ.get("CXX", "c++")
    found = shutil.which(name)
    version = found and output_of(found, "--version")
    if not found or not version:
        raise MachineError(
            f"no working C++ compiler: tried `{name}`. Install g++ (`apt install g++`), or set CXX."
        )
    return Compiler(Path(found), version.splitlines()[0])


def find_toolkit() -> Toolkit:
    problems = []
    for path in _nvcc_paths():
        release = re.search(r"release (\d+)\.\d+, V(\S+)", output_of(path, "--version"))
        if release is None:
            problems.append(f"{path} does not run as nvcc")
        elif int(release[1]) < OLDEST_CUDA:
            problems.append(f"{path} is CUDA {release[2]}, which is too old")
        else:
            return Toolkit(Compiler(path, release[2]), _toolkit_root(path))
    raise MachineError(f"no usable nvcc: {'; '.join(problems) or 'none was found'}. {_GET_NVCC}")


def find_ninja() -> Path:
    # Also look next to the interpreter, because a venv is often used without being activated.
    found = shutil.which("ninja") or shutil.which("ninja", path=Path(sys.executable).parent)
    if found is None:
        raise MachineError("ninja was not found. Install it with `pip install ninja`.")
    return Path(found)


def target_architecture() -> str:
    """Returns the current GPU's architecture, such as "80", or without one the user's choice."""
    if chosen := os.environ.get(ARCHITECTURE_SETTING):
        return chosen
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else _listed()
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def _listed() -> tuple[int, int]:
    """Returns the newest capability in TORCH_CUDA_ARCH_LIST, but Hopper's if that is in it.

    NVIDIA's containers list every architecture, and a kernel for Hopper compiles for no other.
    """
    text, listed = os.environ.get("TORCH_CUDA_ARCH_LIST", ""), []
    for word in text.replace(";", " ").split() if text != "native" else ():
        if not (number := re.fullmatch(r"(\d\d?)\.(\d)[af]?(\+PTX)?", word)):
            raise MachineError(f"TORCH_CUDA_ARCH_LIST has `{word}`. Write numbers, such as 8.0.")
        listed.append((int(number[1]), int(number[2])))
    if listed and max(listed) < _OLDEST_CAPABILITY:
        raise MachineError(f"TORCH_CUDA_ARCH_LIST is `{text}`, but CUDA 13 needs 7.5 or newer.")
    return _HOPPER if _HOPPER in listed else max(listed, default=_HOPPER)


def wheel_folders() -> list[Path]:
    """Returns the folders where pip may have installed NVIDIA's CUDA toolkit wheels."""
    return [Path(entry, "nvidia", f"cu{OLDEST_CUDA}") for entry in sys.path]


def _nvcc_paths() -> Iterator[Path]:
    if chosen := os.environ.get("KERNELGATE_NVCC"):
        yield Path(chosen).absolute()
        return
    cuda_homes = [os.environ.get("CUDA_HOME"), *wheel_folders()]
    paths = [f"{home}/bin/nvcc" for home in cuda_homes if home]
    paths += [shutil.which("nvcc") or "", "/usr/local/cuda/bin/nvcc"]
    yield from (Path(path).absolute() for path in dict.fromkeys(paths) if Path(path).is_file())


def _toolkit_root(nvcc: Path) -> Path:
    # Ask nvcc for its root, because the nvcc on PATH may be a wrapper script in another folder.
    top = re.search(r"^#\$ TOP=(.+)$", output_of(nvcc, "--dryrun", "-E", "probe.cu"), re.MULTILINE)
    return Path(top[1]).resolve() if top else nvcc.resolve().parents[1]


def output_of(*command: str | Path) -> str:
    """Returns what the command prints, or "" if it fails or takes over 30 seconds."""
    variables = without_secrets(os.environ)
    try:
        done = subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr
