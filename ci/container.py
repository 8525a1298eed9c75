"""Builds the image and runs a nox session in it: `python3 ci/container.py SESSION [ARGS...]`.

It needs only the standard library. docs/runners.md lists the settings.
"""

import hashlib
import os
import re
import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# One tag for each checkout, so that runners on one machine never start each other's image.
IMAGE = f"localhost/kernelgate:{hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:12]}"

_PASSED_ON = (
    *("CI", "GITHUB_ACTIONS", "GITHUB_BASE_REF", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"),
    *("GITHUB_SERVER_URL", "KERNELGATE_PASS_ENV", "MAX_JOBS"),
)
_BAD_USAGE, _MACHINE, _INTERRUPTED = 2, 3, 130
_NOT_STARTED = (125, 126, 127)  # both engines reserve these exit codes for their own failures
_PATIENCE_S = 6  # GitHub kills a cancelled step after 10 s


class StartError(Exception):
    pass


@dataclass(frozen=True)
class Engine:
    program: str
    podman: bool
    rootless: bool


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
        reasons.append(f"{program}: {info.stderr.strip()[-300:]}")
    raise StartError(
        f"no container engine works here ({'; '.join(reasons)}). "
        "Install Docker or Podman, or run the session on this machine with ci/nox."
    )


def user_options(engine: Engine) -> list[str]:
    """Returns the options under which files written to the checkout belong to the caller."""
    if engine.rootless and not engine.podman:
        return ["--user=0:0"]  # which rootless Docker maps to the caller
    return [f"--user={os.getuid()}:{os.getgid()}", *(["--userns=keep-id"] * engine.rootless)]


def gpu_options(engine: Engine, gpu: str) -> list[str]:
    if gpu == "none":
        # The base image asks for every GPU, which a default NVIDIA runtime would grant.
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    if engine.podman:
        return [f"--device=nvidia.com/gpu={gpu}"]
    return ["--gpus=all" if gpu == "all" else f"--gpus=device={gpu}"]


def mount_options() -> list[str]:
    """Returns the mount options. Creates missing paths first, or Docker would do so as root."""
    caches = _path_in("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = _path_in("KERNELGATE_CACHE") or caches / "kernelgate"
    cache.mkdir(parents=True, exist_ok=True)
    locks = _path_in("KERNELGATE_LOCKS") or Path("/tmp/kernelgate-cards")
    with suppress(FileExistsError):
        locks.mkdir(parents=True)
        locks.chmod(0o1777)
    options = [
        _volume(CHECKOUT, "/checkout"),
        *_shared("KERNELGATE_CACHE", cache, "/cache"),
        *_shared("KERNELGATE_LOCKS", locks, "/locks"),
    ]
    if summary := _path_in("GITHUB_STEP_SUMMARY"):
        summary.touch()
        options += _shared("GITHUB_STEP_SUMMARY", summary, "/summary.md")
    if history := _path_in("KERNELGATE_HISTORY"):
        if history.is_relative_to(CHECKOUT):
            options.append(f"--env=KERNELGATE_HISTORY=/checkout/{history.relative_to(CHECKOUT)}")
        else:
            history.mkdir(parents=True, exist_ok=True)
            options += _shared("KERNELGATE_HISTORY", history, "/history")
    return options


def _path_in(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None


def _shared(variable: str, outside: Path, inside: str) -> list[str]:
    return [_volume(outside, inside), f"--env={variable}={inside}"]


def _volume(outside: Path, inside: str) -> str:
    if ":" in str(outside):
        raise StartError(f"{outside} cannot be mounted, as its path has a colon.")
    return f"--volume={outside}:{inside}"


def passed_on() -> list[str]:
    named = re.findall(r"[^,\s]+", os.environ.get("KERNELGATE_PASS_ENV", ""))
    return [*_PASSED_ON, *named]


def build(engine: Engine) -> None:
    if subprocess.run([engine.program, "build", f"--tag={IMAGE}", CHECKOUT]).returncode:
        raise StartError(f"{engine.program} could not build the image: see its output above.")


def run(engine: Engine, options: Sequence[str], nox_arguments: Sequence[str]) -> int:
    name = f"kernelgate-{secrets.token_hex(6)}"
    command = [
        *(engine.program, "run", f"--name={name}", "--rm", "--init", "--interactive"),
        *("--pull=never", "--shm-size=16g", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        "--pids-limit=-1",  # Podman's default of 2048 counts every compiler and worker thread
        "--security-opt=label=disable",  # SELinux would refuse the mounts and the GPU
        *options,
        *(f"--env={variable}" for variable in passed_on() if variable in os.environ),
        *(IMAGE, "ci/image/session", *nox_arguments),
    ]
    # The session ends when this pipe closes, however this process ends. The client runs in its
    # own process session, away from the terminal's signals, so nox is interrupted only once.
    client = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        code = client.wait()
    except KeyboardInterrupt:
        _on_signals(signal.SIG_IGN)
        with suppress(subprocess.TimeoutExpired):
            client.communicate(timeout=_PATIENCE_S)
        subprocess.run([engine.program, "rm", "--force", name], capture_output=True)
        client.kill()
        raise
    if code in _NOT_STARTED or code < 0:
        raise StartError(
            f"{engine.program} could not run the container: see its output above. A GPU needs "
            "NVIDIA's Container Toolkit, and KERNELGATE_GPU=none runs without one."
        )
    return code


def _on_signals(handler: "signal._HANDLER") -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def _fail(code: int, message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return code


def main(words: Sequence[str]) -> int:
    if not words or words[0].startswith("-"):
        return _fail(_BAD_USAGE, "name a session: nox -s container -- SESSION [ARGS...]")
    session, *arguments = words
    if arguments[:1] == ["--"]:
        del arguments[0]
    gpu = os.environ.get("KERNELGATE_GPU") or "all"
    if not re.fullmatch(r"all|none|[0-9]+|GPU-[0-9a-f-]+", gpu):
        return _fail(_BAD_USAGE, f"KERNELGATE_GPU is all, none, an index or a UUID, not {gpu!r}")
    _on_signals(signal.default_int_handler)
    try:
        engine = find_engine()
        options = [*user_options(engine), *gpu_options(engine, gpu), *mount_options()]
        build(engine)
        return run(engine, options, ["--session", session, "--", *arguments])
    except (StartError, OSError) as error:
        return _fail(_MACHINE, error)
    except KeyboardInterrupt:
        return _fail(_INTERRUPTED, "the session was interrupted")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
