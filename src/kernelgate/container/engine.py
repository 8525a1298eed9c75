"""Finds Docker or Podman, and knows how each of them is given a user and a GPU."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError, MachineError

_CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
_GET_TOOLKIT = "Install NVIDIA's Container Toolkit, 1.18 or newer"


@dataclass(frozen=True)
class Engine:
    program: str
    podman: bool
    rootless: bool

    def user_options(self) -> list[str]:
        """Returns the options under which files written to the checkout belong to the caller."""
        # A rootless engine maps 0 to the caller. Podman's --userns=keep-id would copy each image.
        return ["--user=0:0" if self.rootless else f"--user={os.getuid()}:{os.getgid()}"]

    def gpu_options(self, gpu: str) -> list[str]:
        if gpu == "none":
            # The base image asks for every GPU, which a default NVIDIA runtime would grant.
            return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
        if self.podman:
            return [f"--device=nvidia.com/gpu={gpu}"]
        return ["--gpus=all" if gpu == "all" else f"--gpus=device={gpu}"]

    def why_no_gpu(self, gpu: str) -> str | None:
        """Returns what the engine lacks to pass this GPU on, judged by the usual places."""
        if not shutil.which("nvidia-ctk"):
            return f"nvidia-ctk was not found. {_GET_TOOLKIT}."
        if self.podman and gpu not in _cdi_devices():
            return (
                f"no CDI file describes nvidia.com/gpu={gpu}. See `nvidia-ctk cdi list`, and run "
                "`sudo nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml`."
            )
        return None


def find_engine() -> Engine:
    chosen, reasons = os.environ.get("KERNELGATE_ENGINE"), []
    for program in [chosen] if chosen else ["docker", "podman"]:
        try:
            info = subprocess.run([program, "info"], capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            reasons.append(f"{program}: {getattr(error, 'strerror', 'it did not answer')}")
            continue
        if info.returncode == 0:
            # Detect Podman from the output, because `docker` may be an alias for it.
            rootless = re.search(r"^\s*rootless(: true)?$", info.stdout, re.MULTILINE)
            return Engine(program, "buildahVersion" in info.stdout, bool(rootless))
        reasons.append(f"{program}: {' '.join(info.stderr.split())[-300:]}")
    raise MachineError(
        f"no container engine works here ({'; '.join(reasons)}). "
        "Install Docker or Podman, or run the command outside a container."
    )


def chosen_gpu() -> str:
    gpu = os.environ.get("KERNELGATE_GPU") or "all"
    if not re.fullmatch(r"all|none|[0-9]+|(GPU|MIG)-[0-9a-f-]+", gpu):
        raise InputError(f"KERNELGATE_GPU is all, none, an index or a UUID, not {gpu!r}")
    return gpu


def _cdi_devices() -> set[str]:
    """Returns the names in NVIDIA's CDI files, which may be YAML or JSON."""
    files = [
        file
        for folder in _CDI_FOLDERS
        for end in ("yaml", "json")
        for file in folder.glob(f"*.{end}")
    ]
    texts = [file.read_text(errors="replace") for file in files if os.access(file, os.R_OK)]
    ours = "\n".join(text for text in texts if "nvidia.com/gpu" in text)
    return set(re.findall(r"""\bname"?: *["']?([\w:-]+)""", ours))
