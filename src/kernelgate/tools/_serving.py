"""Runs the MCP server's process: reserves its standard streams, and handles its exit."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Awaitable
from contextlib import suppress
from typing import NoReturn, TextIO

from kernelgate.errors import ExitCode, MachineError
from kernelgate.session.options import Options
from kernelgate.session.warm import shared
from kernelgate.tools._toolset import make_toolset


def serve(spec: str, options: Options) -> NoReturn:
    reading, writing = _take_standard_streams()
    shared.start()
    toolset = make_toolset(spec, options)
    try:
        from kernelgate.tools._server import run_server
    except ImportError as error:
        raise MachineError(
            f"the server needs the mcp package ({error}). "
            "Install it with `pip install 'mcp>=2.4,<3'`."
        ) from None
    asyncio.run(_run_then_exit(run_server(toolset, reading, writing)))


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Returns private copies of stdin and stdout, and redirects the originals permanently.

    The problem's code runs in this process, and C code may flush its output at any later time.
    """
    reading = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    writing = os.fdopen(os.dup(1), "w", encoding="utf-8")
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return reading, writing


async def _run_then_exit(server: Awaitable[None]) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, _exit_now, 128 + number)
    code = ExitCode.PASSED
    try:
        await server
    except* ConnectionError:
        pass  # the client disconnected before its reply
    except* Exception:
        traceback.print_exc()
        code = ExitCode.MACHINE
    _exit_now(code)


def _exit_now(code: int) -> NoReturn:
    """Exits without waiting for a running call. Each worker's supervisor then kills that worker."""
    shared.stop()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)
