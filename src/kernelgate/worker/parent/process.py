"""Sends requests to a worker process, enforces time limits, and reports crashes."""

import logging
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, ClassVar, cast

from pydantic import ValidationError

from kernelgate.credentials import hint_on_withheld, redact, without_secrets
from kernelgate.errors import InputError, MachineError
from kernelgate.limits import Limits
from kernelgate.problem.tracebacks import format_frames, split_crash
from kernelgate.record import Finding, Status, VerdictError
from kernelgate.running_time import running_s
from kernelgate.torch_errors import is_gpu_fault
from kernelgate.worker.interface import Worker
from kernelgate.worker.launch import LaunchRequest, Sandbox
from kernelgate.worker.parent.launcher import Child
from kernelgate.worker.parent.sandbox import hint_on_refusal, take_file
from kernelgate.worker.protocol import Message, ReplyT, Request

_START_LIMIT_S = 600
_LIMITED_CALL_S = 10
_POLL_S = 0.2
_OUTPUT_KEPT_BYTES = 1 << 15  # holds a stack trace, and whole secrets so that they can be masked
_OUTPUT_SHOWN = 1024
_FLOOD_BYTES = 1 << 28  # the most that a worker may print in one call

_log = logging.getLogger("kernelgate")


class ProcessWorker(Worker):
    """A worker in its own process. The constructor does not wait for that process to start."""

    calls_begun: ClassVar[int] = 0  # by all workers; a watchdog reads it as a sign of progress

    def __init__(
        self,
        limits: Limits,
        wrapper: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        sandbox: Sandbox | None = None,
    ) -> None:
        super().__init__()
        self._limits, self._started, self._confined = limits, False, bool(sandbox)
        self._channel, theirs = Pipe()
        reading, writing = os.pipe()
        launch = LaunchRequest(
            Path.cwd(), without_secrets({**os.environ, **(environment or {})}), wrapper, sandbox
        )
        self._child = Child(launch, theirs.fileno(), writing)
        theirs.close()
        os.close(writing)
        self._printed_bytes = 0
        self._output: deque[int] = deque(maxlen=_OUTPUT_KEPT_BYTES)
        self._reader = threading.Thread(target=self._keep_last_output, args=[reading], daemon=True)
        self._reader.start()

    @property
    def alive(self) -> bool:
        return not self._channel.closed

    def call(self, stage: str, request: Request[ReplyT]) -> ReplyT:
        """Sends a request and returns the reply.

        Raises `VerdictError` if the candidate fails. Any failure ends the worker, except a Python
        exception in a trial that it may refuse: a new worker takes a second or more on a GPU.
        """
        ProcessWorker.calls_begun += 1
        conditions = request.trial_conditions()
        try:
            self._wait_until_started()
            self._printed_bytes = 0
            with self._through_scratch(request) as sent:
                with suppress(ConnectionError):  # a dead worker shows when its reply is missing
                    self._channel.send_bytes(pickle.dumps(sent))
                reply = self._receive_reply(stage, conditions.limited)
                return cast(ReplyT, request.reply.model_validate(reply))
        except VerdictError as error:
            first = error.verdict.findings[0]
            is_plain = first.code == "exception" and not is_gpu_fault(first.message)
            if not (conditions.may_refuse and is_plain):
                self.close()
            raise
        except ValidationError:
            self.close()
            message = f"the process sent an invalid reply in the {stage} stage"
            raise VerdictError.of(Status.CRASHED, "died", message) from None
        except BaseException:
            self.close()
            raise

    def close(self, patience_s: float = 0) -> None:
        """Ends the worker, after waiting up to `patience_s` for it to exit by itself."""
        if self.alive:
            self._channel.close()
            self._child.ended(patience_s)
            self._child.end()
            if _log.isEnabledFor(logging.DEBUG):  # log its last output before the verdict
                self._reader.join(timeout=1)

    def kill(self) -> None:
        """Kills the worker without waiting, so that several can free their memory in parallel."""
        if self.alive:
            self._child.send_signal(signal.SIGKILL)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspends the worker, so that its threads cannot use the CPU while another is timed."""
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    @contextmanager
    def _through_scratch(self, request: Any) -> Iterator[object]:
        """A confined worker cannot write a request's `file`, so it writes its own, to be moved."""
        if not (self._confined and getattr(request, "file", None)):
            yield request
            return
        written = self._child.scratch_file("outputs")
        yield replace(request, file=written)
        take_file(written, request.file)

    def _with_hints(self, failure: str, stage: str) -> str:
        # A build that cannot reach its package index does not name the variable that it lacked.
        withheld = hint_on_withheld(failure, urls=stage == "build" and "exit code" in failure)
        refused = hint_on_refusal(failure, self._child.scratch) if self._confined else ""
        return failure + withheld + refused

    def _wait_until_started(self) -> None:
        if not self._started:
            try:
                self._receive("start", _START_LIMIT_S, _START_LIMIT_S)
            except VerdictError as error:
                raise MachineError(f"a worker did not start: {error}") from None
            self._started = True

    def _receive_reply(self, stage: str, limited: bool) -> object:
        call_s = min(self._limits.call_s, _LIMITED_CALL_S) if limited else self._limits.call_s
        limits = {False: call_s, True: self._limits.build_s}
        left, compiling = dict(limits), False
        while True:
            began = running_s()
            now = "build" if compiling else stage
            message = self._receive(now, left[compiling], limits[compiling])
            left[compiling] -= running_s() - began
            compiling = message.kind == "compiling"
            self.used_tf32 |= message.tf32
            self.has_tuned |= message.tuned
            self.watched = message.watched or self.watched
            if message.build:
                self.builds.append(message.build)
            elif message.kind == "not_built":
                self.compile_errors.append(message.text)
            elif message.verdict:
                findings = [
                    one.model_copy(update={"message": self._with_hints(one.message, stage)})
                    for one in message.verdict.findings
                ]
                raise VerdictError(message.verdict.status, *findings)
            elif message.kind == "bad_input":
                raise InputError(self._with_hints(message.text, stage))
            elif message.kind == "machine_fault":
                raise MachineError(self._with_hints(message.text, stage))
            elif message.kind == "reply":
                return message.reply

    def _receive(self, stage: str, left_s: float, limit_s: float) -> Message:
        deadline = running_s() + left_s
        with suppress(EOFError, ConnectionError):
            while running_s() < deadline:
                if self._printed_bytes > _FLOOD_BYTES:
                    message = f"it printed more than {_FLOOD_BYTES >> 20} MiB in the {stage} stage"
                    raise VerdictError.of(Status.CRASHED, "output_flood", message)
                ended = self._child.ended()
                if self._channel.poll(0 if ended else _POLL_S):
                    return Message.model_validate_json(self._channel.recv_bytes())
                if ended:
                    raise EOFError
            message = f"the {stage} stage took more than its limit of {limit_s:g} s"
            raise VerdictError.of(Status.TIMEOUT, f"{stage}_timeout", message)
        raise self._crash_verdict(stage)

    def _crash_verdict(self, stage: str) -> VerdictError:
        self.close(patience_s=2)
        if self._child.excess:
            return VerdictError.of(Status.CRASHED, *self._child.excess)
        self._reader.join(timeout=1)
        self._output.extend(self._child.server_output())
        code = self._child.exit_code or 0
        how = f"on a signal ({signal.strsignal(-code)})" if code < 0 else f"with exit code {code}"
        output, stack = split_crash(redact(bytes(self._output).decode(errors="replace")))
        output = output.strip()[-_OUTPUT_SHOWN:]
        last_output = f". Its last output:\n{output}" if output else ""
        last_output += hint_on_refusal(f"{how} {output}") if self._confined else ""
        finding = Finding(
            code="died",
            message=f"the process ended {how} in the {stage} stage{last_output}",
            file=stack[-1].filename if stack else None,
            line=stack[-1].lineno if stack else None,
            traceback=format_frames(stack) or None,
            signal=-code if code < 0 else None,
        )
        return VerdictError(Status.CRASHED, finding)

    def _keep_last_output(self, descriptor: int) -> None:
        unlogged = b""
        while data := os.read(descriptor, 1 << 16):
            self._printed_bytes += len(data)
            self._output.extend(data[-_OUTPUT_KEPT_BYTES:])
            if _log.isEnabledFor(logging.DEBUG):  # whole lines, so that no secret is cut in two
                lines, _, unlogged = (unlogged[-_OUTPUT_KEPT_BYTES:] + data).rpartition(b"\n")
                _log_output(lines)
        _log_output(unlogged)
        os.close(descriptor)


def _log_output(data: bytes) -> None:
    if data:
        _log.debug("%s", redact(data.decode(errors="replace")))
