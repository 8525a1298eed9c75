"""Runs a command in a checkout's image, and ends the container when this process ends."""

import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from kernelgate.container.engine import Engine, chosen_gpu, find_engine
from kernelgate.container.image import PATIENCE_S, Image
from kernelgate.container.mounts import mount_options, variable_options
from kernelgate.errors import ExitCode, InputError, MachineError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOT_STARTED = (125, 126, 127)  # both engines reserve these exit codes for their own failures

# Runs the command until standard input closes, which it does however this process ends: a cancelled
# job may get SIGKILL, which no engine forwards. Like a terminal, it signals the whole process
# group, because nox expects that its child was interrupted too.
_SUPERVISOR = """\
exec 3>&2 2>/dev/null # or bash reports the job, if it ends at once
set -m
"$@" </dev/null 2>&3 3>&- &
job=$!
{ cat; kill -INT -- "-$job"; sleep 5; kill -KILL -- "-$job"; } >/dev/null 3>&- &
watcher=$!
set +m
trap 'kill -- "-$watcher"' EXIT
wait "$job"
"""


def launch(
    command: Sequence[str], checkout: Path, dockerfile: Path, build_arguments: Sequence[str] = ()
) -> int:
    """Builds the image and runs `command` in it. Prints any error, and returns the exit code."""
    handlers = {number: signal.signal(number, _interrupt) for number in _SIGNALS}
    try:
        if not command:
            raise InputError("give the command to run after --, as in `-- nox -s bench`")
        gpu, image = chosen_gpu(), Image(checkout, checkout / dockerfile, build_arguments)
        engine = find_engine()
        options = [*engine.user_options(), *engine.gpu_options(gpu)]
        options += [*mount_options(checkout), *variable_options()]
        image.build(engine)
        code = _run(engine, [*options, image.tag], command)
        if code in _NOT_STARTED or code < 0:
            raise MachineError(_why_not_started(engine, gpu, command[0]))
        return code
    except InputError as error:
        return _fail(ExitCode.BAD_INPUT, error)
    except (MachineError, OSError) as error:
        return _fail(ExitCode.MACHINE, error)
    except KeyboardInterrupt:
        return _fail(ExitCode.INTERRUPTED, "the command was interrupted")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run(engine: Engine, options: Sequence[str], command: Sequence[str]) -> int:
    name = f"kernelgate-{secrets.token_hex(6)}"
    words = [
        *(engine.program, "run", f"--name={name}", "--rm", "--init", "--interactive"),
        *("--pull=never", "--shm-size=16g", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        "--pids-limit=-1",  # Podman's default of 2048 counts every compiler and worker thread
        "--security-opt=label=disable",  # SELinux would refuse the mounts and the GPU
        *options,
        *("bash", "-c", _SUPERVISOR, "container", *command),
    ]
    # In a process session of its own, the client gets no signal from the terminal. So the command
    # is interrupted only once.
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True) as client:
        try:
            return client.wait()
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                client.communicate(timeout=PATIENCE_S)
            subprocess.run([engine.program, "rm", "--force", name], capture_output=True)
            client.kill()
            raise


def _why_not_started(engine: Engine, gpu: str, program: str) -> str:
    message = f"{engine.program} could not run `{program}` in the container: see its output above."
    if gpu != "none":
        if reason := engine.why_no_gpu(gpu):
            message += f" It was asked for a GPU, but {reason}"
        message += " KERNELGATE_GPU=none runs without a GPU."
    return message


def _interrupt(*_: object) -> NoReturn:
    for number in _SIGNALS:  # a second signal must not end the clean-up
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(code: int, message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return code
